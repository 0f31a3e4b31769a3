//! Compares two files line by line, for `quorate diff` and for the dashboard.

use std::time::Duration;

/// How long to search for the shortest patch. After that, a correct but longer one will do.
const SEARCH_TIME: Duration = Duration::from_millis(500);

/// A unified diff, or none if either file is binary.
pub fn patch(old: &[u8], new: &[u8]) -> Option<String> {
    let text = |bytes| str::from_utf8(bytes).ok().filter(|it| !it.contains('\0'));
    let lines = similar::TextDiff::configure()
        .timeout(SEARCH_TIME)
        .diff_lines(text(old)?, text(new)?);
    Some(lines.unified_diff().to_string())
}
