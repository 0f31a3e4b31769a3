//! The API's errors: `application/problem+json` with a stable code.

use quorate_policies::{protocol::Refusal, values::BootId};
use serde::{Deserialize, Serialize};

/// The body of each error that the API returns.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[error("{detail}")]
pub struct Problem {
    /// The HTTP status.
    pub status: u16,
    /// The cause, for programs to match on.
    pub code: Code,
    /// The cause and the remedy.
    pub detail: String,
    /// With `boot_conflict` and `superseded`, the boot that holds the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<BootId>,
}

/// Names the kind of an error, for programs to match on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The call is malformed.
    BadRequest,
    /// The token is missing or unknown.
    Unauthenticated,
    /// The token does not allow this call.
    Forbidden,
    /// What the call names does not exist.
    NotFound,
    /// The path does not take this method.
    MethodNotAllowed,
    /// The body is over the call's limit.
    TooLarge,
    /// The request's body stalled, or came too slowly. A retry may succeed.
    TimedOut,
    /// The registry holds as many of these as it may.
    LimitReached,
    /// The bundle breaks its rules.
    InvalidBundle,
    /// The bundle has no files.
    EmptyBundle,
    /// Some of the bundle's files have not been uploaded.
    FilesMissing,
    /// This content has been revoked.
    RevokedContent,
    /// The plan cannot finish on this fleet.
    PlanCannotFinish,
    /// The config's policy forbids it.
    AgainstPolicy,
    /// The config is locked against releases.
    Locked,
    /// Another rollout is running.
    RolloutRunning,
    /// There is no rollout to give the order to.
    NoRollout,
    /// The rollout's state does not allow the order.
    WrongState,
    /// The config has changed since the caller looked.
    ExpectationFailed,
    /// The operation id was used for another call.
    OperationReused,
    /// The config is frozen until an operator confirms it.
    Frozen,
    /// Another boot has this instance's name.
    BootConflict,
    /// A newer boot has taken this instance's name.
    Superseded,
    /// The registry has no leader, because its nodes are electing one or cannot reach their store.
    NoLeader,
    /// The store refuses writes. A retry may succeed.
    Unavailable,
    /// The store did not say whether it wrote. Retry with the same operation id.
    OutcomeUnknown,
    /// A code that only a newer registry knows.
    #[serde(other)]
    Other,
}

impl Code {
    /// Returns the HTTP status that goes with the code.
    pub fn status(self) -> u16 {
        use Code::*;
        match self {
            BadRequest => 400,
            Unauthenticated => 401,
            Forbidden => 403,
            NotFound => 404,
            MethodNotAllowed => 405,
            AgainstPolicy | Locked | RevokedContent | RolloutRunning | NoRollout | WrongState
            | ExpectationFailed | OperationReused | Frozen | BootConflict | Superseded
            | FilesMissing => 409,
            TimedOut => 408,
            TooLarge => 413,
            InvalidBundle | EmptyBundle | PlanCannotFinish | LimitReached => 422,
            Other => 500,
            NoLeader | Unavailable | OutcomeUnknown => 503,
        }
    }
}

impl Problem {
    /// Makes a problem with the status that belongs to `code`.
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Self {
            status: code.status(),
            code,
            detail: detail.into(),
            boot: None,
        }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::UnknownConfig(_) => Code::NotFound,
            Refusal::Invalid(_) => Code::BadRequest,
            Refusal::EmptyBundle => Code::EmptyBundle,
            Refusal::RevokedContent(_) => Code::RevokedContent,
            Refusal::PlanCannotFinish(_) => Code::PlanCannotFinish,
            Refusal::RolloutRunning(_) => Code::RolloutRunning,
            Refusal::AgainstPolicy(_) => Code::AgainstPolicy,
            Refusal::Locked(_) => Code::Locked,
            Refusal::NoRollout => Code::NoRollout,
            Refusal::WrongState(_) => Code::WrongState,
            Refusal::OtherGeneration { .. } | Refusal::OtherRevision { .. } => {
                Code::ExpectationFailed
            }
            Refusal::OperationReused => Code::OperationReused,
            Refusal::Frozen(_) => Code::Frozen,
            Refusal::BootConflict(_) => Code::BootConflict,
            Refusal::Superseded(_) => Code::Superseded,
            Refusal::LimitReached(_) => Code::LimitReached,
        };
        let mut problem = Self::new(code, refusal.to_string());
        if let Refusal::BootConflict(boot) | Refusal::Superseded(boot) = refusal {
            problem.boot = Some(boot);
        }
        problem
    }
}
