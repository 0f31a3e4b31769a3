//! What can go wrong: with one attempt, and with the instance as a whole.

use std::{io, path::PathBuf};

use quorate_api::ClientError;
use quorate_policies::{protocol::Failure, values::Digest};

use crate::Secrets;

/// Each text in a report is cut to this many bytes, however much an application says.
const LONGEST_TEXT: usize = 4096;

/// Why an instance did not start, or stopped by itself.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A setting is not valid. The text says which.
    #[error("{0}")]
    Settings(String),
    /// The data folder cannot be created or written to.
    #[error(
        "cannot use the data folder {path}: check that it is a folder that this user may write"
    )]
    DataDir {
        /// The folder, as the settings name it.
        path: PathBuf,
        /// What the operating system answered.
        source: io::Error,
    },
    /// Another running instance has locked this data folder.
    #[error("another instance is using the data folder {0}: give each one its own")]
    DataDirInUse(PathBuf),
    /// The registry refused the instance for good, such as for a wrong token, or because another
    /// boot has taken its name.
    #[error(transparent)]
    Registry(#[from] ClientError),
    /// The active generation failed, and [`OnFailure::Exit`](crate::OnFailure::Exit) is set.
    #[error("the active generation does not load: {0}")]
    ActiveFailed(Box<Failure>),
}

/// The stages of an attempt, in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Fetching the release, and checking its digest and signature.
    Manifest,
    /// Fetching the files that the instance lacks.
    Download,
    /// Comparing each file with its hash.
    Verify,
    /// Checking the bundle's rules, reading its secrets and loading it.
    Validate,
    /// Bringing the generation up.
    Apply,
    /// Checking that the generation works.
    Health,
    /// Letting the fence admit requests to the generation.
    Commit,
}

impl Stage {
    /// Returns the stage's name as `quorate status` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Manifest => "manifest",
            Self::Download => "download",
            Self::Verify => "verify",
            Self::Validate => "validate",
            Self::Apply => "apply",
            Self::Health => "health",
            Self::Commit => "commit",
        }
    }
}

/// Why an attempt fails. It becomes the [`Failure`] that `quorate status` shows.
///
/// A load function may return any error, which is reported under the code `load_failed`. With a
/// `Fault` it chooses the code and names the place:
///
/// ```
/// use quorate_sdk::{Fault, Stage};
///
/// let fault = Fault::new(Stage::Validate, "negative_price", "apples cost -3").at("prices.json");
/// let shown = fault.to_string();
/// assert!(shown.contains("negative_price") && shown.contains("prices.json"), "{shown}");
/// ```
#[derive(Debug, thiserror::Error)]
#[error("{failure}")]
pub struct Fault {
    failure: Box<Failure>,
    pub(crate) is_crash: bool,
}

impl Fault {
    /// Describes a failure. Programs match on `code`, so keep it stable; `message` is for people.
    pub fn new(stage: Stage, code: &str, message: impl ToString) -> Self {
        let failure = Failure {
            stage: stage.name().to_owned(),
            code: code.to_owned(),
            message: message.to_string(),
            ..Failure::default()
        };
        Self {
            failure: Box::new(failure),
            is_crash: false,
        }
    }

    /// Takes its message from `error`, and its causes from that error's sources.
    pub fn of(stage: Stage, code: &str, error: &dyn std::error::Error) -> Self {
        let mut fault = Self::new(stage, code, error);
        let sources = std::iter::successors(error.source(), |source| source.source());
        fault.failure.causes = sources.map(ToString::to_string).collect();
        fault
    }

    /// Describes a failure of this host's disk, under the code `disk_full` or `disk_error`.
    pub fn disk(stage: Stage, error: &io::Error) -> Self {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        let is_full = matches!(error.kind(), StorageFull | QuotaExceeded);
        Self::of(
            stage,
            if is_full { "disk_full" } else { "disk_error" },
            error,
        )
    }

    /// Names where the fault lies, such as a file and a line.
    #[must_use]
    pub fn at(mut self, location: impl ToString) -> Self {
        self.failure.location = Some(location.to_string());
        self
    }

    /// Adds the hash that the release lists and the one that was found.
    #[must_use]
    pub fn hashes(mut self, expected: Digest, actual: Digest) -> Self {
        self.failure.expected = Some(expected);
        self.failure.actual = Some(actual);
        self
    }

    /// Marks the fault as one that a restart may cure. The generation is then rejected only if it
    /// keeps happening.
    #[must_use]
    pub fn crash(mut self) -> Self {
        self.is_crash = true;
        self
    }

    /// Makes the report for the registry, with long texts cut and secrets blanked out.
    pub(crate) fn into_failure(self, secrets: &Secrets) -> Box<Failure> {
        let mut failure = self.failure;
        let texts = failure.causes.iter_mut().chain(&mut failure.location);
        for text in texts.chain([&mut failure.message]) {
            *text = reportable(text, secrets);
        }
        failure
    }
}

pub(crate) fn reportable(text: &str, secrets: &Secrets) -> String {
    let mut text = secrets.redact(text);
    text.truncate(text.floor_char_boundary(LONGEST_TEXT));
    text
}

#[cfg(test)]
mod tests {
    use std::{fs::File, io::Write};

    use super::*;

    #[test]
    fn a_disk_without_room_is_told_from_one_that_fails_otherwise() {
        let code = |mut file: File| {
            let error = file.write_all(b"x").unwrap_err();
            Fault::disk(Stage::Download, &error).failure.code
        };
        assert_eq!(
            code(File::options().write(true).open("/dev/full").unwrap()),
            "disk_full"
        );
        assert_eq!(code(File::open("/dev/full").unwrap()), "disk_error");
    }
}
