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
    lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| variable(line).map_err(|why| (number, why)))
        .collect()
}

fn variable(line: &str) -> Result<(String, String), &'static str> {
    let assignment = line.strip_prefix("export ").unwrap_or(line).split_once('=');
    let (name, value) = assignment
        .map(|(name, value)| (name.trim(), value.trim()))
        .unwrap_or_default();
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
    let value = match value.strip_prefix(['"', '\'']) {
        Some(rest) => rest
            .strip_suffix(&value[..1])
            .ok_or("end the line with the closing quote")?,
        None => value,
    };
    Ok((name.to_owned(), value.to_owned()))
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
    fn a_bad_line_is_named() {
        for line in [
            "A",
            "=1",
            "A B=1",
            "A=\"open",
            "PATH=/tmp",
            "LD_PRELOAD=x",
            "QUORATE_GENERATION=9",
        ] {
            assert_eq!(parse(&format!("OK=1\n{line}")).unwrap_err().0, 2, "{line}");
        }
    }
}
