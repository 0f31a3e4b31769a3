//! Reads TOML that users write, with errors that name the line and the key.

use serde::de::DeserializeOwned;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TomlError {
    #[error("it is not UTF-8 text: save it as UTF-8")]
    NotUtf8,
    #[error("line {line}: {message}")]
    Syntax { line: usize, message: String },
    #[error("line {line}, key {key}: {message}")]
    Value {
        line: usize,
        key: String,
        message: String,
    },
}

/// An error beyond this column names it, since the line alone would not be enough.
const LONG_LINE: usize = 120;

/// A byte order mark and CRLF read like a clean file. `T` decides about unknown keys.
pub fn from_toml<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, TomlError> {
    let text = str::from_utf8(bytes).map_err(|_| TomlError::NotUtf8)?;
    let line = |error: &toml::de::Error| {
        let before = bytes.iter().take(error.span().map_or(0, |span| span.start));
        before.filter(|byte| **byte == b'\n').count() + 1
    };
    let syntax = |error: &toml::de::Error| {
        let (line, mut message) = (line(error), error.message().to_owned());
        // Text pasted from a web page has spaces and quotes that only look right.
        let mut chars = text.lines().nth(line - 1).unwrap_or_default().chars();
        let odd = chars.find(|c| !c.is_ascii() && (c.is_whitespace() || "“”‘’".contains(*c)));
        message.extend(odd.map(|odd| format!("; retype {odd:?} in plain ASCII")));
        let before = text.get(..error.span().map_or(0, |span| span.start));
        let on_line = before.and_then(|before| before.rsplit('\n').next());
        let column = on_line.unwrap_or_default().chars().count() + 1;
        message.extend((column > LONG_LINE).then(|| format!(", at column {column}")));
        TomlError::Syntax { line, message }
    };
    let document = toml::Deserializer::parse(text).map_err(|error| syntax(&error))?;
    serde_path_to_error::deserialize(document).map_err(|error| {
        if error.path().iter().len() == 0 {
            return syntax(error.inner());
        }
        TomlError::Value {
            line: line(error.inner()),
            key: error.path().to_string(),
            message: error.inner().message().to_owned(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollouts::Plan;

    #[test]
    fn an_error_far_into_a_line_names_its_column() {
        let text = format!("a = 1\nb = [{}1.]", "'é', ".repeat(100));
        let error = from_toml::<toml::Table>(text.as_bytes()).unwrap_err();
        let error = error.to_string();
        assert!(
            error.starts_with("line 2: ") && error.ends_with("at column 508"),
            "{error}"
        );
    }

    #[test]
    fn a_bom_and_crlf_read_like_a_clean_file() {
        let clean = "guard = \"5m\"\n\n[[stage]]\nweight = \"1%\"\n";
        let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let plan: Plan = from_toml(clean.as_bytes()).unwrap();
        assert_eq!(from_toml(saved.as_bytes()), Ok(plan));
    }

    #[test]
    fn an_error_names_the_line_and_the_key() {
        let error = from_toml::<Plan>(b"[[stage]]\n[[stage]]\nweight = \"101%\"\n").unwrap_err();
        let message = error.to_string();
        assert!(
            message.starts_with("line 3, key stage[1].weight: "),
            "{message}"
        );
    }
}
