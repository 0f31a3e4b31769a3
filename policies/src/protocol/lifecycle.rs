//! The states that one generation passes through on one instance.

use serde::{Deserialize, Serialize};

use crate::{
    protocol::Exits,
    releases::Validator,
    values::{Digest, Generation, MembershipEpoch, RolloutEpoch},
};

/// What an instance says of one generation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GenerationStatus {
    /// The generation's number.
    pub generation: Generation,
    /// From `DOWNLOADED` on, the digest that the instance computed itself.
    pub digest: Digest,
    /// From `VALIDATED` on, what the instance validated it with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validator: Option<Validator>,
    /// How far it has come.
    #[serde(flatten)]
    pub state: Lifecycle,
    /// How often the application has exited on it.
    #[serde(flatten)]
    pub ends: Exits,
}

/// How far a generation has come on one instance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "state", rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Lifecycle {
    /// It is assigned, and its files have yet to arrive.
    Discovered,
    /// Every file has arrived and has the right hash.
    Downloaded,
    /// The bundle has passed its rules.
    Validated,
    /// It is ready to be applied.
    Staged,
    /// It serves requests, but is unhealthy or has not yet been healthy for the whole health
    /// window.
    Applied {
        /// Whether its last health check passed.
        healthy: bool,
    },
    /// It has been healthy for the whole window, and counts toward quorum.
    HealthyAcked {
        /// The evidence.
        ack: Ack,
    },
    /// It cannot run on this instance.
    Rejected {
        /// Why not.
        failure: Box<Failure>,
    },
    /// A newer target replaced it before it was applied.
    Stale,
}

impl Lifecycle {
    /// Whether the instance can execute requests on the generation.
    pub fn is_applied(&self) -> bool {
        matches!(self, Self::Applied { .. } | Self::HealthyAcked { .. })
    }

    /// Says whether it is applied and passes its health checks.
    pub fn is_healthy(&self) -> bool {
        matches!(
            self,
            Self::Applied { healthy: true } | Self::HealthyAcked { .. }
        )
    }

    /// Whether the bundle is verified, valid and ready to apply, or further on.
    pub fn is_staged(&self) -> bool {
        *self == Self::Staged || self.is_applied()
    }

    /// Returns the state's name as `quorate instances` shows it.
    pub fn name(&self) -> &'static str {
        self.into()
    }
}

/// An instance's word that it has stayed healthy on a generation for the whole health window.
///
/// An instance that has stayed healthy repeats it at once under new epochs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Ack {
    /// The assignment's, so that an ACK for an earlier membership does not count.
    pub membership_epoch: MembershipEpoch,
    /// The assignment's, so that an ACK for an earlier rollout does not count.
    pub rollout_epoch: RolloutEpoch,
    /// Counts this boot's applies from 1.
    pub apply_sequence: u64,
    /// The health window that the instance observed without a failure.
    pub healthy_ms: u64,
}

/// Why an update attempt failed. It holds no secret.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Failure {
    /// The id of the attempt that failed.
    #[serde(default)]
    pub attempt: String,
    /// Where it failed: `manifest`, `download`, `verify`, `validate`, `apply`, `commit`, `health`.
    pub stage: String,
    /// A stable code for programs to match on, such as `hash_mismatch` or `reload_failed`.
    pub code: String,
    /// What went wrong, for people.
    pub message: String,
    /// The chain of underlying errors, from the nearest cause to the root.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<String>,
    /// The file, and the record or field where known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// The hash that the release lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<Digest>,
    /// The hash that was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actual: Option<Digest>,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} at {}: {}", self.code, self.stage, self.message)?;
        self.causes
            .iter()
            .try_for_each(|cause| write!(f, ": {cause}"))?;
        if let Some(location) = &self.location {
            write!(f, " (in {location})")?;
        }
        if let (Some(expected), Some(actual)) = (self.expected, self.actual) {
            write!(f, " (expected {expected}, got {actual})")?;
        }
        Ok(())
    }
}
