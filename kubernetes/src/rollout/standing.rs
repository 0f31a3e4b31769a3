//! Where a resource stands, in the words of its conditions.

use quorate_policies::{
    protocol::{RolloutState, RolloutStatus, Status},
    values::Digest,
};

use super::candidate_of;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    /// The content is active and past its guard.
    Ready,
    /// Time, or something else that is on its way, will move it on.
    Working,
    /// It stays as it is until a person changes something.
    Stalled,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Standing {
    pub phase: Phase,
    pub reason: &'static str,
    pub message: String,
}

impl Standing {
    pub fn ready(reason: &'static str, message: impl Into<String>) -> Self {
        let (phase, message) = (Phase::Ready, message.into());
        Self {
            phase,
            reason,
            message,
        }
    }

    pub fn working(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            phase: Phase::Working,
            ..Self::ready(reason, message)
        }
    }

    pub fn stalled(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            phase: Phase::Stalled,
            ..Self::ready(reason, message)
        }
    }

    /// The standing of content that is active or on its way. Any other has [`ended`](Self::ended).
    pub fn of(status: &Status, digest: Digest) -> Option<Self> {
        if let Some(why) = &status.frozen {
            let message = format!(
                "{why}: check the pointer, then run `quorate confirm {}`",
                status.config
            );
            return Some(Self::stalled("Frozen", message));
        }
        let running = status.rollout.as_ref().filter(|one| !one.state.has_ended());
        if let Some(rollout) = running.filter(|one| one.digest == digest) {
            let head = format!("generation {} is in {}", rollout.generation, rollout.state);
            let message = with_causes(head, rollout);
            return Some(match rollout.state {
                RolloutState::Paused => Self::stalled("Paused", message),
                RolloutState::Guard => Self::working("Guarding", message),
                _ => Self::working("RollingOut", message),
            });
        }
        let active = status
            .active
            .as_ref()
            .filter(|active| active.digest == digest)?;
        Some(match candidate_of(status) {
            None => Self::ready(
                "RolledOut",
                format!("generation {} is active", active.generation),
            ),
            Some(other) => Self::overridden(other.generation),
        })
    }

    /// The standing of content whose `rollout` is over, and which is not active.
    pub fn ended(status: &Status, rollout: &RolloutStatus) -> Self {
        let reason = match rollout.state {
            RolloutState::Failed => "Failed",
            RolloutState::RolledBack => "RolledBack",
            RolloutState::Aborted => "Aborted",
            _ => {
                let active = status.active.as_ref().map(|active| active.generation);
                let other = candidate_of(status).map(|other| other.generation);
                return Self::overridden(other.or(active).unwrap_or_default());
            }
        };
        let serving = match &status.active {
            Some(active) => format!("generation {} serves", active.generation),
            None => "nothing serves".to_owned(),
        };
        let head = format!(
            "the cluster differs from Git: {serving}, because the ConfigMaps' content ended as {} in generation {}",
            rollout.state, rollout.generation
        );
        let remedy = "Fix or revert the content, or set spec.release.retry to a new value";
        Self::stalled(reason, format!("{}. {remedy}", with_causes(head, rollout)))
    }

    fn overridden(by: impl std::fmt::Display) -> Self {
        let message = format!(
            "the cluster differs from Git: someone has put generation {by} in place of the \
             ConfigMaps' content. Change them, or set spec.release.retry to a new value"
        );
        Self::stalled("Overridden", message)
    }
}

/// Adds the rollout's reason and its first blockers. Those tend to share one instance's error, which
/// is given once.
fn with_causes(head: String, rollout: &RolloutStatus) -> String {
    let mut text = head;
    if let Some(reason) = &rollout.reason {
        // Nobody runs `quorate publish` here.
        let reason = reason.replace("publish again with", "add to spec.release.mayChange:");
        text += &format!("; {}", reason.replace(" --may-change", ""));
    }
    for blocker in rollout.blockers.iter().take(3) {
        text += &format!("; {}", blocker.message);
        let mut concerned = blocker.instances.iter();
        if let Some((name, error)) =
            concerned.find_map(|one| Some((&one.name, one.last_error.as_ref()?)))
        {
            let error = format!("{error:.300}");
            if !text.contains(&error) {
                text += &format!(" ({name}: {error})");
            }
        }
    }
    text
}
