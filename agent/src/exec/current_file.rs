//! Tells each process of the application whether its generation is the current one.
//!
//! The folder `current-generation` in the data folder holds one empty file, which is named after
//! the current generation. A switch renames that file, so two generations never have theirs at once.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use quorate_sdk::{Generation, Instance};

use crate::app::App;

/// The file that `$QUORATE_CURRENT_FILE` names.
#[derive(Clone)]
pub struct CurrentFile {
    folder: PathBuf,
}

impl CurrentFile {
    pub fn new(data_dir: &Path) -> io::Result<Self> {
        let folder = data_dir.canonicalize()?.join("current-generation");
        Ok(Self { folder })
    }

    /// The file that exists while `generation` is current.
    pub fn path(&self, generation: Generation) -> PathBuf {
        self.folder.join(generation.to_string())
    }

    /// Removes the file that an earlier agent left, and from then on renames the file whenever the
    /// current generation of `instance` changes.
    pub fn follow(self, instance: &Instance<App>) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        fs::set_permissions(&self.folder, Permissions::from_mode(0o755))?;
        for entry in fs::read_dir(&self.folder)? {
            fs::remove_file(entry?.path())?;
        }
        instance.subscribe("current file", move |change| {
            let new = self.path(change.new.generation());
            let moved = match change.old.map(|old| fs::rename(self.path(old), &new)) {
                Some(Ok(())) => Ok(()),
                _ => File::create(new).map(drop),
            };
            std::future::ready(moved.map_err(Into::into))
        });
        Ok(())
    }
}
