//! A command's error as people and scripts get it: text on stderr and, with `--json`, a code.

use console::style;
use quorate_api::ClientError;
use quorate_policies::{releases::rules::Violations, values::OperationId};
use serde_json::{Value, json};

use crate::terminal;

/// A command that ended before its work did.
#[derive(Debug, thiserror::Error)]
pub enum Unfinished {
    #[error("interrupted")]
    Interrupted,
    /// The registry may have carried the operation out, but its answer never came.
    #[error("it may or may not have happened (to be sure, repeat it with --operation {0})")]
    OutcomeUnknown(OperationId),
}

/// Prints an error with its chain of causes on stderr.
pub fn report(error: &anyhow::Error) {
    let text = terminal::safe_lines(&detail(error)).replace('\n', "\n  ");
    let label = style("error:").for_stderr().red().bold();
    terminal::note(format_args!("{label} {text}"));
}

pub fn to_json(error: &anyhow::Error) -> Value {
    json!({ "code": code(error), "detail": detail(error) })
}

fn detail(error: &anyhow::Error) -> String {
    format!("{error:#}").trim_end().to_owned()
}

fn code(error: &anyhow::Error) -> Value {
    let code = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(Unfinished::Interrupted), _) => "interrupted",
        (Some(Unfinished::OutcomeUnknown(_)), _) => "outcome_unknown",
        (None, Some(ClientError::Refused(problem))) => return json!(problem.code),
        (None, Some(cause)) if cause.is_transient() => "unreachable",
        _ if error.is::<Violations>() => "invalid_bundle",
        _ => "other",
    };
    code.into()
}
