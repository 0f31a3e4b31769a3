//! The data folder: the last assignment, and each generation's release and files. Nothing read
//! from it is trusted until it has been verified again.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

use quorate_policies::{
    protocol::Assignment,
    releases::Release,
    values::{ConfigName, Generation},
};
use serde::{Serialize, de::DeserializeOwned};
use tempfile::TempDir;

use crate::Error;

/// The name of the folder, inside a generation's folder, where its host may write files of its own.
pub const EXTRAS: &str = ".quorate";

pub(crate) struct Cache {
    /// Holds `<generation>/` and `<generation>.json`.
    generations: PathBuf,
    /// Holds files and folders that are still being written or deleted.
    scratch: PathBuf,
    assignment: PathBuf,
    lock: File,
}

impl Cache {
    /// Frees the folder for another instance. Closing the file is not enough: a child process that
    /// is just starting shares it, and a cancelled attempt may hold the cache for a moment.
    pub fn unlock(&self) {
        let _ = self.lock.unlock();
    }

    pub fn open(folder: &Path, config: &ConfigName) -> Result<Self, Error> {
        let unusable = |source| Error::DataDir {
            path: folder.to_owned(),
            source,
        };
        fs::create_dir_all(folder).map_err(unusable)?;
        let root = fs::canonicalize(folder).map_err(unusable)?;
        let lock = File::create(root.join("instance.lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::DataDirInUse(folder.to_owned()),
            TryLockError::Error(error) => unusable(error),
        })?;
        let cache = Self {
            generations: root.join("generations"),
            scratch: root.join("attempts"),
            assignment: root.join(format!("{config}.assignment.json")),
            lock,
        };
        if cache.scratch.exists() {
            fs::remove_dir_all(&cache.scratch).map_err(unusable)?;
        }
        fs::create_dir(&cache.scratch).map_err(unusable)?;
        fs::create_dir_all(&cache.generations).map_err(unusable)?;
        Ok(cache)
    }

    pub fn assignment(&self) -> Option<Assignment> {
        load(&self.assignment)
    }

    pub fn save_assignment(&self, assignment: &Assignment) -> io::Result<()> {
        self.save(&self.assignment, assignment)
    }

    pub fn release(&self, generation: Generation) -> Option<Release> {
        load(&self.folder(generation).with_extension("json"))
    }

    pub fn save_release(&self, release: &Release) -> io::Result<()> {
        self.save(
            &self.folder(release.generation).with_extension("json"),
            release,
        )
    }

    pub fn folder(&self, generation: Generation) -> PathBuf {
        self.generations.join(generation.to_string())
    }

    /// Lists the generations whose release is saved here.
    pub fn generations(&self) -> Vec<Generation> {
        let entries = fs::read_dir(&self.generations)
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter_map(|entry| {
                entry
                    .file_name()
                    .to_str()?
                    .strip_suffix(".json")?
                    .parse()
                    .ok()
            })
            .collect()
    }

    /// Creates an empty folder, which is removed when the value is dropped.
    pub fn scratch(&self, prefix: &str) -> io::Result<TempDir> {
        TempDir::with_prefix_in(format!("{prefix}-"), &self.scratch)
    }

    /// Moves a generation's folder into `scratch`. That is atomic, whereas deleting the files may
    /// take a while.
    pub fn evict(&self, generation: Generation, scratch: &TempDir) -> io::Result<()> {
        match fs::rename(self.folder(generation), scratch.path().join("evicted")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    pub fn remove(&self, generation: Generation) -> io::Result<()> {
        let scratch = self.scratch("removed")?;
        self.evict(generation, &scratch)?;
        tokio::task::spawn_blocking(|| drop(scratch));
        fs::remove_file(self.folder(generation).with_extension("json"))
    }

    fn save(&self, path: &Path, value: &impl Serialize) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.scratch)?;
        file.write_all(&serde_json::to_vec(value)?)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    }
}

fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?)
        .inspect_err(
            |error| tracing::warn!(path = %path.display(), %error, "ignoring a damaged cache file"),
        )
        .ok()
}
