//! What people are told about a rollout's blockers: which are mere progress, what to do about the
//! others, and when the rollout needs somebody.

use super::{Config, PROMOTER, rollout::Rollout};
use crate::{
    control::env::Env,
    protocol::{Blocker, BlockerCode, EventKind},
    rollouts::NoEvidence,
    values::{Span, Timestamp, Weight},
};

/// Trouble is announced after this many leases, a minute by default, so that a restart is not.
const TROUBLE_LEASES: u64 = 6;
/// Progress whose count has not moved for this many leases is stuck after all.
const PROGRESS_LEASES: u64 = 30;

/// A blocker's code, with its count if it is progress, and since when it has been the same.
pub(super) type Standstill = ((BlockerCode, Option<u64>), Timestamp);

/// Whether the blocker is a sign that the candidate is bad.
fn is_against_candidate(blocker: &Blocker) -> bool {
    use BlockerCode::{Breached, GateOutOfBounds, VerdictPending};
    let mut reasons = blocker.instances.iter().map(|concern| concern.reason);
    matches!(blocker.code, Breached | GateOutOfBounds | VerdictPending)
        || reasons.any(|why| matches!(why, NoEvidence::Rejected | NoEvidence::Unhealthy))
}

impl Config {
    /// A few users are too few for a verdict, but enough not to advise giving the candidate more.
    fn fails_most_requests(&self) -> bool {
        let (candidate, baseline) = self.analysis.figures();
        let half = Weight::percent(50);
        candidate.errors > 1 && candidate.error_rate > half && baseline.error_rate < half
    }

    /// Adds what only the whole list of blockers can tell.
    pub(super) fn advise(&self, rollout: &Rollout, blockers: &mut [Blocker], env: &Env) {
        use BlockerCode::*;
        let is_failing = self.analysis.suspicion().is_some() && !rollout.is_waived()
            || self.fails_most_requests() && !rollout.is_urgent()
            || blockers.iter().any(is_against_candidate);
        for blocker in blockers {
            if blocker.code == SampleTooSmall {
                let estimate = self.estimate(rollout, env.now);
                blocker.progress = estimate.is_some() && estimate <= rollout.deadline_in(env.now);
                blocker.remedy.take_if(|_| blocker.progress);
                blocker.try_first = (!blocker.progress).then(|| "send it requests".to_owned());
            }
            blocker.progress &= !rollout.has_announced(blocker.code);
            let would_push_on = matches!(
                blocker.code,
                Paused
                    | ManualStage
                    | SampleTooSmall
                    | TooLittleTraffic
                    | VerdictPending
                    | GateOutOfBounds
            );
            if is_failing && would_push_on {
                (blocker.try_first, blocker.remedy) = (None, self.stop_command(rollout));
            }
        }
    }

    /// Logs, once in each phase, that the rollout waits for a person or is stuck.
    pub(super) fn announce(&mut self, blockers: &[Blocker], env: &Env) {
        use BlockerCode::*;
        let Some(rollout) = &self.ledger.rollout else {
            return self.standstill = None;
        };
        // A pause and a lock have events of their own.
        let is_telling = |one: &&Blocker| match one.code {
            Baking | Converting => false,
            ManualStage if rollout.has_announced(ManualStage) => false,
            _ => !self.is_held(rollout),
        };
        let telling = blockers.iter().filter(is_telling);
        let Some(blocker) = telling.min_by_key(|one| one.progress) else {
            return self.standstill = None;
        };
        let sign = (blocker.code, blocker.progress.then_some(blocker.have));
        let same = self.standstill.filter(|(before, _)| *before == sign);
        let (_, since) = *self.standstill.insert(same.unwrap_or((sign, env.now)));
        let leases = |count: u64| Span::from_millis(env.settings.lease.millis() * count);
        let health_window = rollout.plan().quorum.health_window;
        let (kind, patience) = match blocker.code {
            AwaitingApproval | ManualStage => (EventKind::Waiting, Span::ZERO),
            _ if blocker.progress => (EventKind::Stuck, leases(PROGRESS_LEASES) + health_window),
            _ => (EventKind::Stuck, leases(TROUBLE_LEASES)),
        };
        if env.now - since < patience || rollout.has_announced(blocker.code) {
            return;
        }
        let mut message = blocker.message.clone();
        let concern = blocker.instances.first();
        message.extend(concern.map(|one| format!(" ({} is {})", one.name, one.reason)));
        if let Some(advice) = blocker.advice() {
            message += &format!("; to clear it: {advice}");
        }
        if let Some(rollout) = self.ledger.rollout_mut() {
            rollout.mark_announced(blocker.code);
        }
        self.ledger.log(kind, PROMOTER, &message, env);
    }
}
