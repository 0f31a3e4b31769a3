//! Takes hold of a data folder.

use std::{
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use crate::store::{FORMAT, StoreError, check_format};

/// Locks the folder and checks its format. The marker is a file of its own because opening a redb
/// file writes to it, and a newer store must stay untouched.
pub fn claim(folder: &Path) -> Result<File, StoreError> {
    let unusable = |error: io::Error| {
        StoreError::Unavailable(format!(
            "cannot keep a store in {} ({error}): choose a --data-dir that you can write to",
            folder.display()
        ))
    };
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let mut file = made
        .and_then(|()| open_private(&folder.join("store.format")))
        .map_err(unusable)?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => StoreError::InUse(folder.to_owned()),
        TryLockError::Error(error) => unusable(error),
    })?;
    let marker = io::read_to_string(&file).map_err(unusable)?;
    if marker.is_empty() {
        writeln!(file, "{FORMAT}")
            .and_then(|()| file.sync_all())
            .map_err(unusable)?;
    } else {
        check_format(&format!("the store in {}", folder.display()), &marker)?;
    }
    Ok(file)
}

pub fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options.open(path)
}
