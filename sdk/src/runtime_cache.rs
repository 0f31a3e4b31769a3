//! The files that runtimes and linters write beside a config as they read it.

/// Tools create these folders for themselves, and no program takes its settings from them.
const CACHE_FOLDERS: [&str; 4] = [".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache"];

/// Whether a change at `path`, within a generation's folder, is no edit. `is_listed` says whether
/// the release has a file there.
pub(crate) fn is_exempt(path: &str, is_listed: bool) -> bool {
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
    // Python writes `a.pyc.123` and renames it. It also rewrites bytecode that was published with
    // its source, because the source's time differs on each host.
    let is_bytecode = folders.rsplit('/').next() == Some("__pycache__") && name.contains(".pyc");
    let is_in_cache = folders.split('/').any(|name| CACHE_FOLDERS.contains(&name));
    is_bytecode || is_in_cache && !is_listed
}
