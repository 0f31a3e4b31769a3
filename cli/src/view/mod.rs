//! The registry's answers as text for people. Text from users passes through `terminal::safe`.

mod rollout;
pub mod status;
mod trouble;

use std::{fmt::Display, time::SystemTime};

use console::{Alignment, measure_text_width, pad_str, style};
use indicatif::HumanBytes;
use quorate_policies::{
    protocol::Exits,
    values::{Span, Timestamp},
};
pub use rollout::*;
pub use trouble::*;

use crate::terminal::safe;

const GIST_CHARS: usize = 200;

/// Aligns cells in columns. The last cell of a row may be of any length.
pub fn columns<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| {
        rows.iter()
            .map(|row| measure_text_width(&row[column]))
            .max()
    };
    let widths: Vec<_> = (0..N - 1).filter_map(width).chain([0]).collect();
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(&widths);
        let cells: Vec<_> = cells
            .map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None))
            .collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let header = header.map(|title| style(title).bold().to_string());
    columns(&[header].into_iter().chain(rows).collect::<Vec<_>>())
}

/// Lists the first `most` items, and says how many more there are.
pub fn few(items: impl Iterator<Item = impl Display>, most: usize) -> String {
    let mut items = items.fuse();
    let shown: Vec<_> = items
        .by_ref()
        .take(most)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Puts both counters in words, such as `2 exits, 1 worker replaced`.
pub fn exits(ends: &Exits) -> String {
    let crashes = (ends.exits > 0).then(|| count(ends.exits, "exit"));
    let replaced = format!("{} replaced", count(ends.worker_exits, "worker"));
    let parts = crashes
        .into_iter()
        .chain((ends.worker_exits > 0).then_some(replaced));
    parts.collect::<Vec<_>>().join(", ")
}

pub fn size(files: usize, bytes: u64) -> String {
    format!("{}, {}", count(files as u64, "file"), HumanBytes(bytes))
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), safe)
}

/// Shortens an error to one line that keeps its start and its end, since a crash names its cause
/// last.
pub fn gist(error: impl Display) -> String {
    const HALF: usize = GIST_CHARS / 2;
    let words: Vec<_> = error.to_string().split_whitespace().map(safe).collect();
    let chars: Vec<_> = words.join(" ").chars().collect();
    if chars.len() <= GIST_CHARS {
        return String::from_iter(chars);
    }
    String::from_iter(
        [
            &chars[..HALF],
            &[' ', '…', ' '],
            &chars[chars.len() - HALF..],
        ]
        .concat(),
    )
}

pub fn ago(then: Timestamp) -> String {
    ago_by(Timestamp::from(SystemTime::now()) - then)
}

pub fn ago_by(age: Span) -> String {
    let exact = Span::from_secs(age.millis() / 1000).to_string();
    let largest_units: Vec<_> = exact.split(' ').take(2).collect();
    format!("{} ago", largest_units.join(" "))
}
