//! Gathers what routers and gates say of a rollout into its verdict.

use super::{Config, blockers::blocker, gates::Gates, rollout::Rollout};
use crate::{
    control::env::Env,
    protocol::{Blocker, BlockerCode, Traffic},
    rollouts::{Judge, Outcome, Verdict},
    values::{Generation, Span, Timestamp},
};

/// A router's report is stale after this long.
const REPORT_FRESH: Span = Span::from_secs(3);
/// A breaker that stays open this long is a breach, though it let too little through for proof.
const TRIPPED_TOO_LONG: Span = Span::from_secs(5);

/// None of it is stored: a registry that takes over gathers its own sample.
#[derive(Debug, Default)]
pub(super) struct Analysis {
    pub judge: Judge,
    pub gates: Gates,
    tripped_since: Option<Timestamp>,
}

impl Analysis {
    pub fn against(baseline: Traffic) -> Self {
        Self {
            judge: Judge::against(baseline),
            ..Self::default()
        }
    }
}

impl Config {
    /// Takes in what one router saw of one generation since its last report.
    pub fn observe(&mut self, generation: Generation, traffic: &Traffic) {
        let judged = self
            .ledger
            .rollout
            .as_ref()
            .map(|rollout| rollout.generation());
        if judged == Some(generation) {
            self.analysis.judge.observe_candidate(traffic);
        } else if self.ledger.active() == Some(generation) {
            self.analysis.judge.observe_baseline(traffic);
        }
    }

    /// Judges the traffic since the last call.
    pub(super) fn analyse(&mut self, env: &Env) {
        let rollout = self.ledger.rollout.as_ref();
        let budget = rollout
            .map(|rollout| rollout.plan().budget.clone())
            .unwrap_or_default();
        self.analysis.judge.tick(&budget, env.now);
        let is_tripped = self
            .ledger
            .candidate()
            .is_some_and(|candidate| env.routers.have_tripped(&self.name, candidate));
        let since = &mut self.analysis.tripped_since;
        *since = is_tripped.then(|| since.unwrap_or(env.now));
    }

    /// The proven breach, if there is one, with its figures.
    pub(super) fn breach(&self, rollout: &Rollout, env: &Env) -> Option<String> {
        let analysis = &self.analysis;
        if let Some(breach) = analysis.gates.breach() {
            return Some(breach);
        }
        let is_cut_off =
            |since| analysis.judge.doubts_errors() || env.now - since >= TRIPPED_TOO_LONG;
        let charge = match analysis.judge.finding(&rollout.plan().budget) {
            (Outcome::Fail, charge) => charge?,
            _ if analysis.tripped_since.is_some_and(is_cut_off) => "a router's breaker cut it off",
            _ => return None,
        };
        let (candidate, baseline) = analysis.judge.figures();
        Some(format!("{charge}: {candidate}, against {baseline}"))
    }

    /// Whether the plan wants the candidate judged on live traffic before it is promoted.
    fn is_canaried(&self, rollout: &Rollout) -> bool {
        !rollout.plan().stages().is_empty() && self.membership.takes_traffic()
    }

    /// What keeps the verdict from passing, apart from the size of the sample.
    pub(super) fn doubts(&self, rollout: &Rollout, env: &Env) -> Vec<Blocker> {
        let gates = rollout.plan().gate.iter();
        let gates = gates.filter_map(|gate| self.analysis.gates.doubt(gate, env.now));
        let doubts = [self.missing_reports(rollout, env), self.suspicion(rollout)];
        doubts.into_iter().flatten().chain(gates).collect()
    }

    fn missing_reports(&self, rollout: &Rollout, env: &Env) -> Option<Blocker> {
        let is_canaried = self.is_canaried(rollout);
        let is_guarded = rollout.is_promoted() && rollout.plan().guard > Span::ZERO;
        let (fresh, stale): (Vec<_>, Vec<_>) = env
            .routers
            .of(&self.name)
            .partition(|(_, router)| router.was_heard_within(REPORT_FRESH, env.now));
        let message = match stale.first() {
            Some((name, _)) if is_canaried || is_guarded => {
                format!("router {name} has not reported for over {REPORT_FRESH}")
            }
            None if is_canaried && fresh.is_empty() => {
                format!("no live router routes {}", self.name)
            }
            _ => return None,
        };
        Some(Blocker {
            have: fresh.len() as u64,
            need: (fresh.len() + stale.len()).max(1) as u64,
            ..blocker(BlockerCode::ReportsMissing, message, None)
        })
    }

    /// A charge against the candidate that is neither proven nor cleared.
    fn suspicion(&self, rollout: &Rollout) -> Option<Blocker> {
        let charge = match self.analysis.tripped_since {
            Some(_) => "a router's breaker has cut it off",
            // Without further traffic a charge could never clear, so a waiver lifts it.
            None if rollout.is_waived() => return None,
            None => self.analysis.judge.finding(&rollout.plan().budget).1?,
        };
        let message = format!("more traffic must show whether {charge}");
        Some(blocker(
            BlockerCode::VerdictPending,
            message,
            self.waive_command(),
        ))
    }

    fn waive_command(&self) -> Option<String> {
        Some(format!("quorate waive {} --reason \"…\"", self.name))
    }

    pub(super) fn sample_doubt(&self, rollout: &Rollout) -> Option<Blocker> {
        let (have, need) = (
            self.analysis.judge.candidate().requests,
            rollout.plan().budget.min_requests,
        );
        let is_needed = self.is_canaried(rollout) && !rollout.is_waived() && !rollout.is_promoted();
        let message =
            format!("the candidate has served {have} of the {need} requests that a verdict needs");
        (is_needed && have < need).then(|| Blocker {
            have,
            need,
            ..blocker(BlockerCode::SampleTooSmall, message, self.waive_command())
        })
    }

    pub(super) fn verdict(&self, rollout: &Rollout, env: &Env) -> Verdict {
        let doubt = || {
            self.doubts(rollout, env)
                .into_iter()
                .chain(self.sample_doubt(rollout))
                .next()
        };
        let (outcome, reason) = match (self.breach(rollout, env), doubt()) {
            (Some(breach), _) => (Outcome::Fail, Some(breach)),
            (None, Some(doubt)) => (Outcome::Pending, Some(doubt.message)),
            (None, None) => (Outcome::Pass, None),
        };
        let (candidate, baseline) = self.analysis.judge.figures();
        let gates = self.analysis.gates.readings();
        Verdict {
            outcome,
            reason,
            candidate,
            baseline,
            gates,
        }
    }
}
