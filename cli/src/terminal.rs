//! What reaches the terminal. Results go to stdout; progress, notes and errors go to stderr.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
};

use anyhow::{Context, Result};
use serde::Serialize;

/// Puts text from users or from the fleet on one line, and disarms any character that could steer
/// the terminal.
pub fn safe(text: impl Display) -> String {
    let reorders = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::new();
    for c in text.to_string().chars() {
        if (c.is_control() && c != '\t') || reorders(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Like [`safe`], for text whose line breaks are meant.
pub fn safe_lines(text: &str) -> String {
    text.split('\n').map(safe).collect::<Vec<_>>().join("\n")
}

/// A label and its text, for `view::columns`.
pub fn row(label: &str, text: impl Display) -> [String; 2] {
    [label.to_owned(), safe(text)]
}

/// Prints a line on stdout. A reader that has left, like `head`, is no reason to stop working.
pub fn print(line: impl Display) -> Result<()> {
    match io::stdout().write_all(format!("{line}\n").as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

/// Prints `value` as JSON if `json` is set, and otherwise as `text` shows it.
pub fn show<T: Serialize>(json: bool, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
    if json {
        print(serde_json::to_string_pretty(value)?)
    } else {
        print(text(value).trim_end())
    }
}

/// Prints a line on stderr.
pub fn note(line: impl Display) {
    quorate_router::stderr::write(format!("{line}\n").as_bytes());
}
