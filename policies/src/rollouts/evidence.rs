//! Decides whether an instance's acknowledgement of a generation, its ACK, counts toward quorum.

use serde::{Deserialize, Serialize};

use crate::{
    protocol::{Ack, GenerationStatus, Lifecycle},
    releases::Validator,
    values::{BootId, Digest, Generation, InstanceName, MembershipEpoch, RolloutEpoch, Span},
};

/// What an ACK must say in order to count.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Expected {
    pub generation: Generation,
    pub digest: Digest,
    pub validator: Validator,
    pub membership_epoch: MembershipEpoch,
    pub rollout_epoch: RolloutEpoch,
    pub health_window: Span,
}

/// One member's ACK, as a receipt keeps it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Evidence {
    pub instance: InstanceName,
    pub boot: BootId,
    pub program_version: Option<String>,
    pub program_artifact: Option<String>,
    pub status: GenerationStatus,
}

/// Why a member does not count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum NoEvidence {
    /// Its lease expired, so whatever it acknowledged came from a dead boot.
    DeadBoot,
    /// It has not reported since this registry took over, or came out of a stall.
    NotHeardFrom,
    Departed,
    /// It came back in another zone or role.
    Moved,
    NotStaged,
    NotApplied,
    Rejected,
    WrongDigest,
    WrongValidator,
    Unhealthy,
    InHealthWindow,
    OldEpoch,
}

crate::values::text::display_as_serialized!(NoEvidence);

impl NoEvidence {
    /// Whether this reason goes away by itself in a healthy rollout.
    pub fn passes_with_time(self) -> bool {
        use NoEvidence::{InHealthWindow, NotApplied, NotHeardFrom, NotStaged, OldEpoch};
        matches!(
            self,
            NotHeardFrom | NotStaged | NotApplied | InHealthWindow | OldEpoch
        )
    }
}

impl Expected {
    /// Checks that `status` shows the right bundle, verified and validated.
    pub fn staged(&self, status: Option<&GenerationStatus>) -> Result<(), NoEvidence> {
        let status = status.filter(|status| status.generation == self.generation);
        let status = status.ok_or(NoEvidence::NotStaged)?;
        if matches!(status.state, Lifecycle::Rejected { .. }) {
            Err(NoEvidence::Rejected)
        } else if !status.state.is_staged() {
            Err(NoEvidence::NotStaged)
        } else if status.digest != self.digest {
            Err(NoEvidence::WrongDigest)
        } else if status.validator.as_ref() != Some(&self.validator) {
            Err(NoEvidence::WrongValidator)
        } else {
            Ok(())
        }
    }

    /// Checks that `status` is an ACK for exactly this generation and content, under the present
    /// epochs.
    pub fn acknowledged(&self, status: Option<&GenerationStatus>) -> Result<(), NoEvidence> {
        self.staged(status)?;
        match status.map(|status| &status.state) {
            Some(Lifecycle::HealthyAcked { ack }) => self.check(ack),
            Some(Lifecycle::Applied { healthy: true }) => Err(NoEvidence::InHealthWindow),
            Some(Lifecycle::Applied { healthy: false }) => Err(NoEvidence::Unhealthy),
            _ => Err(NoEvidence::NotApplied),
        }
    }

    fn check(&self, ack: &Ack) -> Result<(), NoEvidence> {
        if (ack.membership_epoch, ack.rollout_epoch) != (self.membership_epoch, self.rollout_epoch)
        {
            Err(NoEvidence::OldEpoch)
        } else if ack.healthy_ms < self.health_window.millis() {
            Err(NoEvidence::InHealthWindow)
        } else {
            Ok(())
        }
    }
}
