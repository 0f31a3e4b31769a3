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

/// The start of a gist has room for an instance's name, the error's code and its first lines, where
/// a validator names the field or the line at fault.
const GIST_START: usize = 300;
const GIST_END: usize = 120;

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
/// last. It cuts between words where it can.
pub fn gist(error: impl Display) -> String {
    let words: Vec<_> = error.to_string().split_whitespace().map(safe).collect();
    let line = words.join(" ");
    if line.len() <= GIST_START + GIST_END {
        return line;
    }
    let start = &line[..line.floor_char_boundary(GIST_START)];
    let end = &line[line.ceil_char_boundary(line.len() - GIST_END)..];
    let start = start.rsplit_once(' ').map_or(start, |(words, _)| words);
    let end = end.split_once(' ').map_or(end, |(_, words)| words);
    format!("{start} … {end}")
}

pub fn ago(then: Timestamp) -> String {
    ago_by(Timestamp::from(SystemTime::now()) - then)
}

pub fn ago_by(age: Span) -> String {
    let exact = Span::from_secs(age.millis() / 1000).to_string();
    let largest_units: Vec<_> = exact.split(' ').take(2).collect();
    format!("{} ago", largest_units.join(" "))
}

#[cfg(test)]
mod tests {
    use super::gist;

    #[test]
    fn a_gist_keeps_the_field_at_fault_and_the_last_line_in_whole_words() {
        let field = |name| {
            format!(
                "{name}\n  Field required [type=missing, input_value={{}}, input_type=dict]\n    \
                 For further information visit https://errors.pydantic.dev/2.14/v/missing\n"
            )
        };
        let error = format!(
            "too many instances of zone eu-west-1a rejected it; payments-api-7d9f8c6b5-x7k2p: \
             load_failed at validate: ValidationError: 3 validation errors for Settings\n{} (in app.py:14)",
            ["greeting", "timeout", "pool"].map(field).concat()
        );
        let short = gist(&error);
        assert!(
            short.contains("Settings greeting Field required"),
            "{short}"
        );
        assert!(short.contains(" … ") && short.ends_with("(in app.py:14)"));
        let is_whole = |word| word == "…" || error.split_whitespace().any(|one| one == word);
        assert!(short.split(' ').all(is_whole), "{short}");
    }

    #[test]
    fn a_gist_cuts_one_long_word_between_characters() {
        let expected = format!("a{} … {}z", "é".repeat(149), "é".repeat(59));
        assert_eq!(gist(format!("a{}z", "é".repeat(1000))), expected);
    }
}
