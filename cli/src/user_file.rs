//! Reads the small files that users write: plans, settings, tokens and keys.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

/// The largest file that is read. A receipt for the largest fleet, the biggest of these files, has
/// a few megabytes.
const MAX_BYTES: u64 = 32 << 20;

/// The file's text, without a byte order mark.
pub fn text(path: &Path) -> Result<String> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "{name} is larger than 32 MiB: check the path"
    );
    let text = str::from_utf8(&bytes)
        .ok()
        .with_context(|| format!("{name} is not UTF-8 text: save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Parses a TOML file. Errors name the file, the line and the key. `T` should have
/// `deny_unknown_fields`, so that a misspelt key is an error.
pub fn toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    quorate_policies::values::from_toml(text(path)?.as_bytes())
        .with_context(|| path.display().to_string())
}
