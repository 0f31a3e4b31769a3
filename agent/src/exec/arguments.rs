//! Fills the agent's variables, such as `$PORT`, into the application's arguments.
//!
//! No shell is involved, so a value stays within its argument whatever it contains. Secrets and a
//! release's env file are left out: any user of the host can read a command line, and a release
//! must not choose what runs.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
};

const SHELLS: [&str; 6] = ["sh", "ash", "bash", "dash", "ksh", "zsh"];

/// Replaces `$NAME` and `${NAME}` for each of `variables`. The script of `sh -c` stays as it is,
/// because that shell expands it under its own rules of quoting.
pub fn expand(
    program: &OsStr,
    arguments: &[OsString],
    variables: &[(String, OsString)],
) -> Vec<OsString> {
    let mut next_word = NextWord::Argument.after(program);
    let expand_next = |argument: &OsString| {
        let is_script = next_word == NextWord::Script;
        next_word = next_word.after(argument);
        match argument.to_str() {
            Some(text) if !is_script => expand_one(text, variables),
            _ => argument.clone(),
        }
    };
    arguments.iter().map(expand_next).collect()
}

/// What the next word of a command line is.
#[derive(Clone, Copy, PartialEq)]
enum NextWord {
    Argument,
    ShellOption,
    /// The name after a shell's `-o`, as in `-o pipefail`.
    OptionName,
    Script,
}

impl NextWord {
    /// Returns what follows `word`, given that `self` describes `word`.
    fn after(self, word: &OsStr) -> Self {
        let name = Path::new(word).file_name().unwrap_or_default();
        let flags = word.to_str().and_then(|word| word.strip_prefix('-'));
        match (self, flags) {
            (Self::OptionName, _) => Self::ShellOption,
            (Self::ShellOption | Self::Script, Some(flags)) => match flags {
                _ if flags.starts_with('-') => self,
                _ if flags.contains('c') => Self::Script,
                _ if flags.ends_with('o') => Self::OptionName,
                _ => self,
            },
            _ if SHELLS.iter().any(|shell| name == *shell) => Self::ShellOption,
            _ => Self::Argument,
        }
    }
}

fn expand_one(mut rest: &str, variables: &[(String, OsString)]) -> OsString {
    let mut expanded = OsString::new();
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push(before);
        let (name, following) = name_at(after);
        match variables.iter().find(|(known, _)| known == name) {
            Some((_, value)) => {
                expanded.push(value);
                rest = following;
            }
            None => {
                expanded.push("$");
                rest = after;
            }
        }
    }
    expanded.push(rest);
    expanded
}

/// Splits the text after a `$` into a variable's name and what follows it.
fn name_at(text: &str) -> (&str, &str) {
    let braced = text.strip_prefix('{').and_then(|rest| rest.split_once('}'));
    let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    braced.unwrap_or_else(|| text.split_at(end.unwrap_or(text.len())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(command: &[&str]) -> Vec<OsString> {
        let variables = [("PORT", "81"), ("QUORATE_ZONE", "a; $PORT")];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.into()));
        let arguments: Vec<_> = command[1..].iter().map(OsString::from).collect();
        expand(command[0].as_ref(), &arguments, &variables)
    }

    #[test]
    fn only_whole_names_of_the_agents_variables_are_replaced() {
        for (argument, expected) in [
            ("127.0.0.1:$PORT", "127.0.0.1:81"),
            ("${PORT}0 é $PORT/", "810 é 81/"),
            ("$QUORATE_ZONE", "a; $PORT"),
            ("$PORTS $HOME ${PORT $", "$PORTS $HOME ${PORT $"),
        ] {
            assert_eq!(expanded(&["app", argument]), [expected]);
        }
    }

    #[test]
    fn a_shells_script_is_left_to_that_shell() {
        for (command, last) in [
            (&["sh", "-c", "$PORT"][..], "$PORT"),
            (&["tini", "--", "/bin/bash", "-lc", "$PORT"], "$PORT"),
            (&["bash", "-eo", "pipefail", "-c", "--", "$PORT"], "$PORT"),
            (&["sh", "-c", "exec app $1", "sh", "$PORT"], "81"),
            (&["sh", "start.sh", "-c", "$PORT"], "81"),
            (&["gunicorn", "-c", "$PORT"], "81"),
        ] {
            assert_eq!(expanded(command).last().unwrap(), last, "{command:?}");
        }
    }
}
