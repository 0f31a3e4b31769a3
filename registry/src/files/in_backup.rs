//! Finds the files in a backup that do not have their hash. The backup's own checksum cannot: it
//! covers the bytes as the store gave them, right or wrong.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    io::{self, Read, Seek, SeekFrom},
};

use quorate_policies::{
    control::keys::Archive,
    releases::{BundlePath, Release},
    values::{ConfigName, Digest, Generation, Hasher},
};
use serde::Serialize;

use super::layout::{Stored, chunks_in};
use crate::store::{CONTENT, Entry};

/// A file of which the backup holds no intact copy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct DamagedFile {
    pub config: ConfigName,
    pub hash: Digest,
    /// The newest generation that lists the file, and its path there.
    pub generation: Generation,
    pub path: BundlePath,
}

impl fmt::Display for DamagedFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (path, generation, config) = (&self.path, self.generation, &self.config);
        write!(f, "{path} in generation {generation} of {config}")
    }
}

/// Where a value lies in the backup.
#[derive(Clone, Copy)]
struct Place {
    end: u64,
    length: usize,
}

impl Place {
    fn read(self, backup: &mut (impl Read + Seek)) -> io::Result<Vec<u8>> {
        let mut value = vec![0; self.length];
        backup.seek(SeekFrom::Start(self.end - self.length as u64))?;
        backup.read_exact(&mut value).map(|()| value)
    }
}

/// Notes where chunks and releases lie while a backup is read, since chunks come out of order.
#[derive(Default)]
pub struct FileIndex {
    places: BTreeMap<String, Place>,
    copies: HashMap<(ConfigName, Digest), Vec<Stored>>,
}

impl FileIndex {
    /// `end` is the offset in the backup just after the entry's value.
    pub fn note(&mut self, entry: &Entry, end: u64) {
        let (key, length) = (&entry.0, entry.1.len());
        if key.starts_with(CONTENT) || key.starts_with("archive/release/") {
            self.places.insert(key.clone(), Place { end, length });
        } else if let Some(rest) = key.strip_prefix("files/")
            && let Some(Ok(config)) = rest.split('/').next().map(str::parse)
            && let Ok(copy) = Stored::parse(entry)
            && copy.length.is_some()
        {
            let copies = self.copies.entry((config, copy.hash));
            copies.or_default().push(copy);
        }
    }

    /// Leaves out files that no release lists, which nothing will ever read.
    pub fn damaged(&self, backup: &mut (impl Read + Seek)) -> io::Result<Vec<DamagedFile>> {
        let mut damaged = Vec::new();
        for ((config, hash), copies) in &self.copies {
            let mut is_intact = false;
            for copy in copies {
                is_intact = is_intact || self.hash_of(config, copy, backup)? == *hash;
            }
            if !is_intact {
                damaged.extend(self.newest_use(config, *hash, backup)?);
            }
        }
        damaged.sort_by_key(ToString::to_string);
        Ok(damaged)
    }

    fn hash_of(
        &self,
        config: &ConfigName,
        copy: &Stored,
        backup: &mut (impl Read + Seek),
    ) -> io::Result<Digest> {
        let mut hasher = Hasher::default();
        let indices = 0..copy.length.map_or(0, chunks_in);
        for place in indices.map_while(|index| self.places.get(&copy.chunk_key(config, index))) {
            hasher.update(&place.read(backup)?);
        }
        Ok(hasher.finish())
    }

    fn newest_use(
        &self,
        config: &ConfigName,
        hash: Digest,
        backup: &mut (impl Read + Seek),
    ) -> io::Result<Option<DamagedFile>> {
        let key = |number| Archive::Release.key(config, number);
        for (_, place) in self.places.range(key(0)..=key(u64::MAX)).rev() {
            let release: Release = serde_json::from_slice(&place.read(backup)?)?;
            if let Some(file) = release.files.files().iter().find(|file| file.hash == hash) {
                return Ok(Some(DamagedFile {
                    config: config.clone(),
                    hash,
                    generation: release.generation,
                    path: file.path.clone(),
                }));
            }
        }
        Ok(None)
    }
}
