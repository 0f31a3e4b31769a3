//! Decides whether a failure is the content's fault. Only such content is refused when it is
//! published again.

use super::{Config, roster::Instance, urgency::fails_on};
use crate::{
    protocol::Lifecycle,
    values::{Generation, Timestamp},
};

/// The failures that say something about a host, its keys or its program, and nothing about the files.
const HOST_FAULTS: [&str; 13] = [
    "commit_conflict",
    "disk_error",
    "disk_full",
    "download_failed",
    "hash_mismatch",
    "no_data_dir",
    "no_library",
    "no_middleware",
    "program_too_old",
    "secret_not_allowed",
    "secret_unreadable",
    "stray_process",
    "untrusted_signature",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Blame {
    Content,
    /// A newer release, the deadline, a restore or a host.
    Circumstances,
}

impl Blame {
    /// For an abort or a rollback. Taking back an urgent release is how a switch is flipped back,
    /// and that switch must work the next time too.
    pub fn for_withdrawing(is_urgent: bool) -> Self {
        if is_urgent {
            Self::Circumstances
        } else {
            Self::Content
        }
    }
}

impl Config {
    /// Whether the instance has rejected `generation` for a cause that lies in its host.
    pub(super) fn is_hosts_fault(&self, instance: &Instance, generation: Generation) -> bool {
        let Some(Lifecycle::Rejected { failure }) = instance.state_of(generation) else {
            return false;
        };
        // The active generation may fail everywhere, and then it says nothing about this host.
        let is_broken = self.ledger.active().is_some_and(|active| {
            instance.has_rejected(active) && self.roster.values().any(|other| other.serves(active))
        });
        is_broken || HOST_FAULTS.contains(&failure.code.as_str())
    }

    /// Whether something is proven against the candidate. The pause outlasts a restart, which the
    /// analysis does not.
    pub(super) fn has_breached(&self, now: Timestamp) -> bool {
        self.ledger.candidacy().is_some_and(|rollout| {
            let is_paused = rollout.paused().is_some_and(|pause| pause.after_breach);
            self.breach().is_some() || is_paused && !rollout.is_late(now)
        })
    }

    /// The content is at fault unless more instances run it healthily than reject it for a cause
    /// that could lie in it.
    pub(super) fn blame_for_rejections(&self, generation: Generation) -> Blame {
        let instances = || self.roster.values();
        let against = instances()
            .filter(|one| fails_on(one, generation) && !self.is_hosts_fault(one, generation))
            .count();
        let is_healthy =
            |one: &&Instance| one.state_of(generation).is_some_and(Lifecycle::is_healthy);
        match against > 0 && against >= instances().filter(is_healthy).count() {
            true => Blame::Content,
            false => Blame::Circumstances,
        }
    }
}
