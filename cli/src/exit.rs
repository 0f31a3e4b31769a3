//! The exit codes by which scripts tell outcomes apart. Any other error exits with 1, and bad usage
//! with 2.

use std::process::{ExitCode, Termination};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failed = 3,
    Aborted = 4,
    Superseded = 5,
    RolledBack = 6,
    TimedOut = 7,
    PausedOnBreach = 8,
    Differs = 9,
}

impl Termination for Exit {
    fn report(self) -> ExitCode {
        ExitCode::from(self as u8)
    }
}
