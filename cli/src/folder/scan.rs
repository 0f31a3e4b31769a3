//! Decides which files of a folder belong to the bundle, without reading any of them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use quorate_policies::releases::{
    BundlePath, ListingError, MAX_BUNDLE_BYTES, MAX_FILE_BYTES, MAX_FILES,
};
use walkdir::WalkDir;

/// A scan stops after this many entries. Folders and skipped files count too, because links between
/// folders can multiply them.
const MAX_ENTRIES: usize = 10 * MAX_FILES;
/// In a mounted ConfigMap, the link to its present content. The visible files are links through it.
const CONFIG_MAP_LINK: &str = "..data";

#[derive(Default)]
pub struct Scan {
    /// The path and the length of each file.
    pub files: Vec<(BundlePath, u64)>,
    pub skipped: Vec<String>,
    bytes: u64,
    /// Each ConfigMap's link, and where it led before its files were listed.
    config_maps: Vec<(PathBuf, PathBuf)>,
}

/// Lists the files under `root`, whose own path must hold no symbolic link. It stops at the first
/// file that passes a limit.
pub fn scan(root: &Path) -> Result<Scan> {
    let mut scan = Scan::default();
    let walk = WalkDir::new(root).min_depth(1).follow_links(true);
    let mut entries = walk.sort_by_file_name().into_iter();
    for _ in 0..MAX_ENTRIES {
        let Some(entry) = entries.next() else {
            return Ok(scan);
        };
        let path = entry
            .as_ref()
            .map_or_else(|e| e.path().unwrap_or(root), |e| e.path());
        let relative = path.strip_prefix(root)?;
        let name = relative
            .to_str()
            .with_context(|| format!("the name {relative:?} is not UTF-8: rename it"))?;
        if path != root && scan.skips(path, name) {
            if entry.is_ok_and(|entry| entry.file_type().is_dir()) {
                entries.skip_current_dir();
            }
            continue;
        }
        match &entry {
            Ok(entry) => scan.add(root, name, entry)?,
            Err(error) => match error.io_error() {
                Some(cause) if path.is_symlink() => {
                    bail!("the link {name} cannot be followed ({cause}): mend or remove it")
                }
                Some(cause) => bail!("cannot read ./{name}: {cause}"),
                None => bail!("the link {name} leads to a folder above it: remove it"),
            },
        }
    }
    bail!("it has more than the limit of 100,000 files and folders together")
}

impl Scan {
    fn skips(&mut self, path: &Path, relative: &str) -> bool {
        let name = relative.rsplit('/').next().unwrap_or(relative);
        if name.starts_with("..") {
            let link = path.with_file_name(CONFIG_MAP_LINK);
            if let Ok(target) = link.read_link() {
                self.config_maps.push((link, target));
                return true;
            }
        }
        let leftover = is_leftover(name);
        self.skipped.extend(leftover.then(|| relative.to_owned()));
        leftover
    }

    fn add(&mut self, root: &Path, name: &str, entry: &walkdir::DirEntry) -> Result<()> {
        let path: BundlePath = name.parse()?;
        if entry.path_is_symlink() {
            let target = entry.path().canonicalize()?;
            ensure!(
                target.starts_with(root),
                "the link {path} leaves the bundle for {target:?}: copy its target in, or remove it"
            );
        }
        if entry.file_type().is_dir() {
            return Ok(());
        }
        ensure!(
            entry.file_type().is_file(),
            "{path} is a pipe, socket or device: remove it"
        );
        let length = entry.metadata()?.len();
        ensure!(length <= MAX_FILE_BYTES, ListingError::FileTooLarge(path));
        self.bytes += length;
        ensure!(self.bytes <= MAX_BUNDLE_BYTES, ListingError::BundleTooLarge);
        ensure!(self.files.len() < MAX_FILES, ListingError::TooManyFiles);
        self.files.push((path, length));
        Ok(())
    }

    /// Fails if Kubernetes has replaced a ConfigMap's files since the scan, because what was read
    /// may then be a mix of old and new.
    pub fn check_unswapped(&self) -> Result<()> {
        for (link, target) in &self.config_maps {
            ensure!(
                link.read_link().is_ok_and(|now| now == *target),
                "the ConfigMap was updated while it was read: try again"
            );
        }
        Ok(())
    }
}

/// Says whether `name` is something that version control, an editor, a file manager or Python has
/// left in the folder.
fn is_leftover(name: &str) -> bool {
    let vim_swap = name.starts_with('.')
        && [".swp", ".swo", ".swn", ".swx"]
            .iter()
            .any(|end| name.ends_with(end));
    let emacs = name.starts_with(".#") || (name.starts_with('#') && name.ends_with('#'));
    let named = matches!(
        name,
        ".git"
            | ".hg"
            | ".svn"
            | ".jj"
            | ".idea"
            | ".vscode"
            | ".DS_Store"
            | "Thumbs.db"
            | "__pycache__"
    );
    named || vim_swap || emacs || name.ends_with('~')
}
