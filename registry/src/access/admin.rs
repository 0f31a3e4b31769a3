//! The first token of a registry, and the way back when it is lost.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::Path,
};

use quorate_api::{Credential, TokenRole, new_secret};
use quorate_policies::values::TokenName;
use tempfile::NamedTempFile;

use super::{
    grant::{issue, unscoped},
    records,
};
use crate::store::{Batch, Commit, Store, StoreError};

/// The name of the file in the data folder that holds the admin token's secret.
pub const ADMIN_FILE: &str = "admin.token";
const SHORTEST_SECRET: usize = 16;
/// How often to try a commit that a running leader keeps getting ahead of.
const ATTEMPTS: usize = 100;

pub fn admin_name() -> TokenName {
    "admin".parse().expect("a valid name")
}

/// Reads the secret that an operator put in `file`. If there is no such file, writes a new secret to it.
pub fn admin_secret(file: &Path) -> io::Result<String> {
    match fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        text => {
            let secret = text?.trim_start_matches('\u{feff}').trim().to_owned();
            let sound =
                secret.len() >= SHORTEST_SECRET && secret.bytes().all(|b| b.is_ascii_graphic());
            let remedy = "put one word of 16 characters or more in it, or remove it";
            return sound
                .then_some(secret)
                .ok_or_else(|| io::Error::other(remedy));
        }
    }
    let secret = new_secret();
    write_admin_secret(file, &secret).map(|()| secret)
}

pub fn write_admin_secret(file: &Path, secret: &str) -> io::Result<()> {
    // A temporary file is readable by its owner alone.
    let mut draft = NamedTempFile::new_in(file.parent().unwrap_or(file))?;
    writeln!(draft, "{secret}")?;
    draft.as_file().sync_all()?;
    draft.persist(file)?;
    Ok(())
}

/// Makes `secret` the token named `admin`, in place of any that has this name. It commits on
/// condition of the store's revision, as a leader does, so a write that failed cannot land later
/// and undo a repeated one.
pub async fn set_admin(store: &dyn Store, secret: &str) -> Result<(), StoreError> {
    let grant = unscoped(Credential::of(secret), TokenRole::Admin);
    let token = issue(admin_name(), grant, "store access");
    let key = records::token_key(&token.name);
    for _ in 0..ATTEMPTS {
        let (expected, _) = store.load(&key).await?;
        let groups = vec![records::write(key.clone(), Some(&token))];
        match store.commit(Batch { expected, groups }).await {
            Commit::Applied => return Ok(()),
            Commit::Conflict => {}
            Commit::Refused(error) | Commit::Unknown(error) => return Err(error),
        }
    }
    let busy = "the store kept changing while the admin token was written: try again";
    Err(StoreError::Unavailable(busy.to_owned()))
}
