//! Locks the data folder, checks its format, and watches the space left on its disk.

use std::{
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use nix::sys::statvfs::statvfs;

use crate::store::{FORMAT, StoreError, check_format};

const MARKER_FILE: &str = "store.format";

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
        .and_then(|()| open_private(&folder.join(MARKER_FILE)))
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

/// Refuses an upload of `bytes` to `file` that would leave too little of the disk for commits.
pub fn check_room(file: &Path, bytes: u64) -> Result<(), StoreError> {
    const RESERVE_BYTES: u64 = 64 << 20;
    // Some network file systems give no figures. There a write fails only once the disk is full.
    let Some(disk) = statvfs(file).ok().filter(|disk| disk.blocks() > 0) else {
        return Ok(());
    };
    let [size, free] = [disk.blocks(), disk.blocks_available()].map(|n| n * disk.fragment_size());
    if free >= bytes + RESERVE_BYTES.min(size / 4) {
        return Ok(());
    }
    Err(StoreError::NoRoom(format!(
        "the disk of {} has {} MiB left: free some space, or enlarge it",
        file.display(),
        free >> 20
    )))
}

/// Refuses a folder whose marker says that it had a store, while the `database` is empty or gone.
pub fn check_not_emptied(folder: &Path, database: &str) -> Result<(), StoreError> {
    let has_content = |name| std::fs::metadata(folder.join(name)).is_ok_and(|file| file.len() > 0);
    if has_content(MARKER_FILE) && !has_content(database) {
        // A store that is in use, or of a newer format, has its own message.
        claim(folder)?;
        return Err(StoreError::Damaged(format!(
            "{} is empty or gone; delete {MARKER_FILE} beside it if you mean to start afresh",
            folder.join(database).display()
        )));
    }
    Ok(())
}
