//! What a bundle does wrong, and where.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// Failures beyond this many are counted and not listed.
const MAX_LISTED: usize = 1000;
/// Messages quote values, and a value can be as long as its file.
const MAX_TEXT_CHARS: usize = 400;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ViolationCode {
    BadRules,
    Unreadable,
    MissingFile,
    Syntax,
    BadSchema,
    SchemaMismatch,
    BadField,
    DuplicateKey,
    DanglingReference,
    Cycle,
    /// The check reached its limit of memory or time.
    TooCostly,
}

crate::values::text::display_as_serialized!(ViolationCode);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    pub code: ViolationCode,
    pub file: String,
    /// The record's key, or its place in the file when it has none.
    pub record: Option<String>,
    pub field: Option<String>,
    pub message: String,
}

fn clipped(text: impl Display) -> String {
    let mut text = text.to_string();
    if let Some((end, _)) = text.char_indices().nth(MAX_TEXT_CHARS) {
        text = format!("{}…", &text[..end]);
    }
    text
}

impl Violation {
    pub fn new(code: ViolationCode, file: impl Display, message: impl Display) -> Self {
        Self {
            code,
            file: file.to_string(),
            record: None,
            field: None,
            message: clipped(message),
        }
    }

    /// An empty `record` or `field` stands for none.
    pub(super) fn at(self, record: impl Display, field: impl Display) -> Self {
        let named = |text: String| Some(text).filter(|text| !text.is_empty());
        Self {
            record: named(clipped(record)),
            field: named(clipped(field)),
            ..self
        }
    }

    /// The file, with the record and the field where known.
    pub fn location(&self) -> String {
        let record = self
            .record
            .iter()
            .map(|record| format!(", record {record}"));
        let field = self.field.iter().map(|field| format!(", field {field}"));
        format!("{}{}", self.file, record.chain(field).collect::<String>())
    }
}

impl Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.location(), self.message)
    }
}

/// Everything that is wrong with a bundle. As an error it is never empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violations {
    pub listed: Vec<Violation>,
    /// How many more were found after the list was full.
    pub more: u64,
}

impl Violations {
    pub(super) fn add(&mut self, violation: Violation) {
        if self.listed.len() < MAX_LISTED {
            self.listed.push(violation);
        } else {
            self.more += 1;
        }
    }

    pub(super) fn into_result(self) -> Result<(), Self> {
        if self.listed.is_empty() {
            Ok(())
        } else {
            Err(self)
        }
    }
}

impl From<Violation> for Violations {
    fn from(violation: Violation) -> Self {
        Self {
            listed: vec![violation],
            more: 0,
        }
    }
}

impl Display for Violations {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the bundle breaks its rules:")?;
        for violation in &self.listed {
            // A line break in a quoted value must not pass for another violation.
            write!(f, "\n{}", violation.to_string().replace('\n', "\\n"))?;
        }
        match self.more {
            0 => Ok(()),
            more => write!(f, "\nand {more} more"),
        }
    }
}

impl std::error::Error for Violations {}
