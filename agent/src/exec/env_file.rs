//! Reads a bundle's file of `NAME=value` lines.
//!
//! Values are literal. The dotenv libraries expand `$NAME` from the agent's own environment, which
//! would hand the agent's token to whoever publishes.

use quorate_sdk::{Bundle, Fault, Stage};

use super::loader_variables::loads_code;

/// Reads the variables from the bundle's file at `path`. `allowed` names the variables that the
/// host lets a release set although they can load code.
pub fn read(bundle: &Bundle, path: &str, allowed: &[String]) -> Result<Vec<Variable>, Fault> {
    parse(&bundle.text(path)?, allowed).map_err(|(line, why)| {
        Fault::new(Stage::Validate, "invalid_env_file", why).at(format!("{path}, line {line}"))
    })
}

type Variable = (String, String);

/// Parses a whole file. An error comes with the number of the line on which its variable starts.
fn parse(text: &str, allowed: &[String]) -> Result<Vec<Variable>, (usize, String)> {
    let mut lines = (1..).zip(text.lines());
    if let Some((number, _)) = lines.clone().find(|(_, line)| line.trim().contains('\r')) {
        let why = "end each line with LF or CRLF, not with CR alone";
        return Err((number, why.to_owned()));
    }
    let mut variables = Vec::new();
    while let Some((number, line)) = lines.next() {
        let line = line.trim_start();
        if !line.is_empty() && !line.starts_with('#') {
            let following = lines.by_ref().map(|(_, line)| line);
            variables.push(variable(line, following, allowed).map_err(|why| (number, why))?);
        }
    }
    Ok(variables)
}

/// Parses one variable. It takes further lines from `following` if the value's quote is not closed
/// on `line`.
fn variable<'a>(
    line: &str,
    following: impl Iterator<Item = &'a str>,
    allowed: &[String],
) -> Result<Variable, String> {
    let assignment = line.strip_prefix("export ").unwrap_or(line).split_once('=');
    let (name, text) = assignment.unwrap_or_default();
    let name = name.trim();
    check_name(name, allowed)?;
    let value = match text.trim_start().split_at_checked(1) {
        Some((quote @ ("\"" | "'"), rest)) => quoted(quote, rest, following)?,
        _ => bare(text.trim_end())?.to_owned(),
    };
    if value.contains('\0') {
        return Err("a value cannot hold a NUL character".to_owned());
    }
    Ok((name.to_owned(), value))
}

fn check_name(name: &str, allowed: &[String]) -> Result<(), String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if name.is_empty() || !name.bytes().all(is_legal) {
        Err("write NAME=value, with letters, digits and '_' in the name".to_owned())
    } else if name.starts_with("QUORATE_") {
        Err(format!(
            "{name}: names that start with QUORATE_ are the agent's own"
        ))
    } else if loads_code(name) && !allowed.iter().any(|allowed| allowed == name) {
        Err(format!(
            "{name} can make the application load other code: remove it, or start the agent with \
             --allow-env {name}"
        ))
    } else {
        Ok(())
    }
}

/// Reads a value up to its closing `quote`. `first` is the rest of its first line.
fn quoted<'a>(
    quote: &str,
    first: &str,
    following: impl Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    const UNCLOSED: &str = "end the value with its closing quote, at the end of a line";
    let mut quotes = first.match_indices(quote).map(|(at, _)| at);
    if let Some(end) = quotes.find(|at| ends_line(&first[at + 1..])) {
        return Ok(first[..end].to_owned());
    }
    // In a value of several lines, the first quote without a backslash must be the closing one.
    // Otherwise a forgotten quote would swallow the variables up to the next quoted value's end.
    let bare_quote = |line: &str| {
        let mut quotes = line.match_indices(quote).map(|(at, _)| at);
        quotes.find(|at| !line[..*at].ends_with('\\'))
    };
    if bare_quote(first).is_some() {
        return Err(UNCLOSED);
    }
    let mut value = first.to_owned();
    for line in following {
        value.push('\n');
        match bare_quote(line) {
            None => value.push_str(line),
            Some(end) if ends_line(&line[end + 1..]) => return Ok(value + &line[..end]),
            Some(_) => break,
        }
    }
    Err(UNCLOSED)
}

/// Whether `rest` holds nothing but spaces and a comment.
fn ends_line(rest: &str) -> bool {
    rest.trim().is_empty() || rest.starts_with([' ', '\t']) && rest.trim_start().starts_with('#')
}

/// Reads a value that has no quotes, and drops a comment after it.
fn bare(text: &str) -> Result<&str, &'static str> {
    let mut hashes = text.match_indices('#').map(|(at, _)| text.split_at(at));
    match hashes.find(|(before, _)| before.ends_with(char::is_whitespace)) {
        None => Ok(text.trim_start()),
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
    fn parse(text: &str) -> Result<Vec<(String, String)>, (usize, String)> {
        super::parse(text, &["NODE_PATH".to_owned()])
    }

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
            "A=\"open\nB=\"closed\"",
            "A=\"one\" two\nthree\"",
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

    #[test]
    fn a_quoted_value_may_have_several_lines() {
        let text =
            "KEY=\"one \r\n\r\n  # two=\\\"2\\\"\r\n\" # a key\r\nJSON='{\n\"a\": 1}'\nLAST=1";
        let values: Vec<_> = parse(text)
            .unwrap()
            .into_iter()
            .map(|pair| pair.1)
            .collect();
        assert_eq!(values, ["one \n\n  # two=\\\"2\\\"\n", "{\n\"a\": 1}", "1"]);
        assert_eq!(parse(&format!("{text}\nbad")).unwrap_err().0, 8);
    }

    #[test]
    fn variables_that_load_code_need_the_hosts_permission() {
        let refused = "NODE_OPTIONS PYTHONPATH JAVA_TOOL_OPTIONS _JAVA_OPTIONS JDK_JAVA_OPTIONS \
                       CATALINA_OPTS RUBYOPT PERL5OPT npm_config_script_shell GUNICORN_CMD_ARGS HOME";
        for name in refused.split_whitespace() {
            let (_, why) = parse(&format!("{name}=x")).unwrap_err();
            assert!(why.ends_with(&format!("--allow-env {name}")), "{why}");
        }
        for name in [
            "NODE_PATH",
            "NODE_ENV",
            "PYTHONUNBUFFERED",
            "DB_PATH",
            "SORT_OPTIONS",
        ] {
            assert!(parse(&format!("{name}=x")).is_ok(), "{name}");
        }
    }
}
