//! Reads `NAME=value` lines. Values are literal: the dotenv libraries expand `$NAME` from the
//! agent's own environment, which would hand its token to whoever publishes.

use quorate_sdk::{Bundle, Fault, Stage};

pub fn read(bundle: &Bundle, path: &str) -> Result<Vec<(String, String)>, Fault> {
    parse(&bundle.text(path)?).map_err(|(line, why)| {
        Fault::new(Stage::Validate, "invalid_env_file", why).at(format!("{path}, line {line}"))
    })
}

fn parse(text: &str) -> Result<Vec<(String, String)>, (usize, &'static str)> {
    let lines = (1..).zip(text.lines().map(str::trim));
    if let Some((number, _)) = lines.clone().find(|(_, line)| line.contains('\r')) {
        return Err((number, "end each line with LF or CRLF, not with CR alone"));
    }
    lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| variable(line).map_err(|why| (number, why)))
        .collect()
}

fn variable(line: &str) -> Result<(String, String), &'static str> {
    let assignment = line.strip_prefix("export ").unwrap_or(line).split_once('=');
    let (name, value) = assignment.unwrap_or_default();
    let name = name.trim();
    if name.is_empty()
        || value.contains('\0')
        || !name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        return Err("write NAME=value, with letters, digits and '_' in the name");
    }
    if ["PATH", "ENV", "BASH_ENV"].contains(&name)
        || name.starts_with("LD_")
        || name.starts_with("QUORATE_")
    {
        return Err("a release may not set PATH, ENV, BASH_ENV, LD_* or QUORATE_*");
    }
    Ok((name.to_owned(), unquoted(value)?.to_owned()))
}

/// The value without its quotes, and without a comment after it.
fn unquoted(text: &str) -> Result<&str, &'static str> {
    let trimmed = text.trim_start();
    if let Some(rest) = trimmed.strip_prefix(['"', '\'']) {
        let is_end = |after: &str| {
            after.is_empty()
                || after.starts_with([' ', '\t']) && after.trim_start().starts_with('#')
        };
        let mut quotes = rest.match_indices(&trimmed[..1]).map(|(at, _)| at);
        let end = quotes.find(|at| is_end(&rest[at + 1..]));
        return Ok(&rest[..end.ok_or("end the value with its closing quote")?]);
    }
    let mut hashes = text.match_indices('#').map(|(at, _)| text.split_at(at));
    match hashes.find(|(before, _)| before.ends_with(char::is_whitespace)) {
        None => Ok(trimmed),
        Some((value, comment)) if comment.split_whitespace().next() == Some("#") => {
            Ok(value.trim())
        }
        // `COLOUR = #fff` is a value to some readers and a comment to others.
        Some(_) => {
            Err("quote the value if '#' is part of it, or put a space after the '#' of a comment")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_literal_whatever_the_quotes_and_line_ends() {
        let parsed = parse("# note\r\n\r\nA=1=2\r\nexport B = \" $HOME \"\nC='#'\nD=\n").unwrap();
        let expected = [("A", "1=2"), ("B", " $HOME "), ("C", "#"), ("D", "")];
        assert_eq!(
            parsed,
            expected.map(|(name, value)| (name.to_owned(), value.to_owned()))
        );
    }

    #[test]
    fn a_comment_is_no_part_of_a_value() {
        for (line, value) in [
            ("A=30 # seconds", "30"),
            ("A= # unset", ""),
            ("A='a # b'\t# it's 'quoted'", "a # b"),
            ("A=#fff", "#fff"),
            ("A=page#top", "page#top"),
        ] {
            assert_eq!(parse(line).unwrap()[0].1, value, "{line}");
        }
    }

    #[test]
    fn a_bad_line_is_named() {
        for line in [
            "A",
            "=1",
            "A B=1",
            "A=\"open",
            "A = #fff",
            "A=1\rB=2",
            "# note\rA=1",
            "PATH=/tmp",
            "LD_PRELOAD=x",
            "QUORATE_GENERATION=9",
        ] {
            assert_eq!(parse(&format!("OK=1\n{line}")).unwrap_err().0, 2, "{line}");
        }
    }
}
