//! What the parent and the child say to each other, as lines of JSON on the child's stdin and stdout.
//!
//! The parent begins with the bundle's listing. The child asks for one file after another, and ends
//! with its result.

use std::io::{self, BufRead, Write};

use quorate_policies::releases::FileEntry;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Checked, allowance::Allowance};

#[derive(Serialize, Deserialize)]
pub enum FromChild {
    Read(FileEntry),
    Done(Box<Checked>),
}

/// The parent's answer to [`FromChild::Read`].
#[derive(Serialize, Deserialize)]
pub enum FromParent {
    /// The file's bytes follow this line. The child first raises its limits to `allowance`.
    Content {
        length: usize,
        allowance: Allowance,
    },
    Unreadable(String),
}

pub fn send(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    pipe.write_all(&line)?;
    pipe.flush()
}

pub fn receive<T: DeserializeOwned>(pipe: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    pipe.read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
