//! What the recording applications have in common: their answers and their journal.
//!
//! Each reads `app.json` from its bundle: `{"marker": "v2"}`, and optionally `"fail_every": N`
//! for a 500 on every Nth request and `"delay_ms"`. It answers any path with an [`Execution`].
//! Only requests with an `X-Exchange` number are recorded, delayed or failed; probes are not.

use std::{fs, path::PathBuf};

use serde::{Deserialize, Serialize};

pub(super) const PYTHON_SOURCE: &str = include_str!("app.py");

/// The interpreter that `make tools` sets up, with the tests' packages.
pub fn python() -> String {
    concat!(env!("CARGO_MANIFEST_DIR"), "/../target/venv/bin/python").to_owned()
}

/// An application's own account of one request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Execution {
    pub exchange: u64,
    pub instance: String,
    /// The generation that it ran on, or 0 if the application is not told its generation.
    pub generation: u64,
    /// The marker in the bundle that it really read.
    pub marker: String,
}

/// A file to which applications append a line of JSON before they answer.
#[derive(Debug, Clone)]
pub struct ExecutionJournal(PathBuf);

impl ExecutionJournal {
    pub fn new(path: PathBuf) -> Self {
        fs::write(&path, "").expect("the journal is made");
        Self(path)
    }

    pub fn path(&self) -> &str {
        self.0.to_str().expect("a path in UTF-8")
    }

    pub fn read(&self) -> Vec<Execution> {
        let text = fs::read_to_string(&self.0).expect("the journal is readable");
        let lines = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        lines
            .map(|line| serde_json::from_str(line).expect("an execution"))
            .collect()
    }
}
