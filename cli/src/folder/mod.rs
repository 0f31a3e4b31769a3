//! A bundle as it lies in a folder on this machine.

mod scan;

use std::{
    fs::File,
    io::{self, Read},
    num::NonZero,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, ensure};
use quorate_policies::{
    releases::{BundlePath, FileEntry, Listing, MAX_FILE_BYTES, Terms, rules::Violations},
    values::{Digest, Hasher},
};

use crate::{progress, terminal, view};

pub struct Folder {
    /// The folder's path, with all symbolic links resolved.
    root: PathBuf,
    pub listing: Listing,
    pub skipped: Vec<String>,
}

impl Folder {
    /// Lists and hashes the files, and says what it skipped.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let root = path
            .canonicalize()
            .with_context(|| format!("cannot open the folder {name}"))?;
        ensure!(
            root.is_dir(),
            "{name} is a file: name the folder that holds the bundle"
        );
        let scan = scan::scan(&root).with_context(|| format!("cannot read {name} as a bundle"))?;
        let listing = hash_all(&root, &scan.files)?.try_into()?;
        scan.check_unswapped()?;
        if !scan.skipped.is_empty() {
            let skipped = view::few(scan.skipped.iter(), 10);
            terminal::note(format_args!("skipped {}", terminal::safe(skipped)));
        }
        Ok(Self {
            root,
            listing,
            skipped: scan.skipped,
        })
    }

    /// Checks the bundle against its rules. The outer error means that the check could not run.
    pub fn check(&self) -> io::Result<Result<Terms, Violations>> {
        let _spinner = progress::spinner("checking the rules");
        quorate_rule_check::check(&self.listing, |file| self.content(file))
    }

    pub fn path_of(&self, file: &FileEntry) -> PathBuf {
        self.root.join(file.path.as_str())
    }

    /// Reads a file, and fails if it has changed since it was hashed.
    pub fn content(&self, file: &FileEntry) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(file.length as usize);
        File::open(self.path_of(file))?
            .take(file.length + 1)
            .read_to_end(&mut bytes)?;
        if Digest::of(&bytes) != file.hash {
            return Err(io::Error::other("it changed while it was read: try again"));
        }
        Ok(bytes)
    }

    /// Whether the file at `path` is among the bundle's.
    pub fn holds(&self, path: &Path) -> bool {
        let path = path.canonicalize().unwrap_or_default();
        let inside = path.strip_prefix(&self.root).ok().and_then(Path::to_str);
        inside.is_some_and(|path| self.listing.get(path).is_some())
    }
}

fn hash_all(root: &Path, files: &[(BundlePath, u64)]) -> Result<Vec<FileEntry>> {
    let bar = progress::bytes("hashing", files.iter().map(|(_, length)| length).sum());
    let threads = thread::available_parallelism()
        .map_or(1, NonZero::get)
        .min(8);
    let share = |first: usize| -> Result<Vec<_>> {
        let mut buffer = vec![0; 128 << 10];
        let files = files.iter().skip(first).step_by(threads);
        files
            .map(|(path, length)| {
                let entry = hash(root, path, &mut buffer);
                bar.inc(*length);
                entry.with_context(|| format!("cannot read {path}"))
            })
            .collect()
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads)
            .map(|first| scope.spawn(move || share(first)))
            .collect();
        let mut entries = Vec::with_capacity(files.len());
        for worker in workers {
            entries.extend(
                worker
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
            );
        }
        Ok(entries)
    })
}

fn hash(root: &Path, path: &BundlePath, buffer: &mut [u8]) -> io::Result<FileEntry> {
    // The file may have grown since the scan; one byte past the limit is enough to refuse it.
    let mut file = File::open(root.join(path.as_str()))?.take(MAX_FILE_BYTES + 1);
    let (mut hasher, mut length) = (Hasher::default(), 0);
    while let count @ 1.. = file.read(buffer)? {
        hasher.update(&buffer[..count]);
        length += count as u64;
    }
    Ok(FileEntry {
        path: path.clone(),
        hash: hasher.finish(),
        length,
    })
}
