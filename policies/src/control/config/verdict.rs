//! Feeds a config's analysis, and turns what it concludes into blockers and a verdict.

use super::{
    Config, analysis::reported_exits, blockers::blocker, rollout::Rollout, roster::Instance,
};
use crate::{
    control::env::Env,
    protocol::{Blocker, BlockerCode, InstanceReport, Refusal, RolloutState, Sample, Traffic},
    rollouts::{
        Outcome, Verdict,
        judge::{Exposure, Setting},
    },
    values::{BootId, Generation, InstanceName, RouterName, Span},
};

/// A router's report is stale after this long.
pub(super) const REPORT_FRESH: Span = Span::from_secs(3);

const UNJUDGED: &str = "an urgent release is not judged";

impl Config {
    /// The generation that the running rollout judges, and the one that it is compared with.
    pub(super) fn sides(&self) -> [Option<Generation>; 2] {
        let rollout = self.ledger.rollout.as_ref();
        let baseline = match self.ledger.is_in_guard() {
            true => self.ledger.predecessor().map(|target| target.generation),
            false => self.ledger.active(),
        };
        [rollout.map(Rollout::generation), baseline]
    }

    /// Takes in one router's attempts on one generation since its last report.
    pub fn observe(&mut self, generation: Generation, traffic: &Traffic) {
        let is_judged = self.sides()[0] == Some(generation);
        if is_judged || self.ledger.active() == Some(generation) {
            self.analysis.add_traffic(traffic, is_judged);
        }
    }

    /// Takes in one router's observations, unless they are meant for an earlier rollout.
    pub fn observe_sample(&mut self, router: &RouterName, boot: &BootId, sample: &Sample) {
        if self.sides()[0] == Some(sample.generation) {
            self.analysis.add_sample(router, boot, sample);
        }
    }

    /// Passes an instance's report to the roster, and the exits that it tells of to the analysis.
    pub(super) fn record_report(
        &mut self,
        name: &InstanceName,
        report: InstanceReport,
        env: &Env,
    ) -> Result<(), Refusal> {
        let old = self.roster.get(name).map(|instance| &instance.record);
        let exits = old.map(|old| reported_exits(name, (old, &report), self.sides(), env.now));
        self.roster.hear(name, report, &mut self.ledger, env)?;
        self.analysis.add_exits(exits.unwrap_or_default());
        Ok(())
    }

    /// Judges what has come in since the last call.
    pub(super) fn analyse(&mut self, env: &Env) {
        self.analysis.watch_exits(env.now);
        let Some(rollout) = &self.ledger.rollout else {
            return;
        };
        let (generation, [_, Some(baseline)]) = (rollout.generation(), self.sides()) else {
            return;
        };
        let setting = Setting {
            budget: &rollout.plan().budget,
            baseline,
            weight: rollout.effective(),
            is_guard: rollout.is_promoted(),
            now: env.now,
        };
        let is_tripped = !setting.is_guard && env.routers.have_tripped(&self.name, generation);
        let serves = |one: &&Instance| one.serves(generation);
        let exposure = || Exposure {
            fleet: self.roster.len(),
            holders: self.roster.values().filter(serves).count(),
            started_at: rollout.started_at(),
            now: env.now,
        };
        let may_change = &rollout.plan().may_change;
        self.analysis
            .weigh(setting, is_tripped, may_change, exposure);
    }

    /// What is proven against the rollout, in words.
    pub(super) fn breach(&self) -> Option<String> {
        let proven = || Some(self.analysis.breach()?.reason.clone());
        self.analysis.gates.breach().or_else(proven)
    }

    /// What keeps the verdict from passing, apart from the size of the sample.
    pub(super) fn doubts(&self, rollout: &Rollout, env: &Env) -> Vec<Blocker> {
        let gates = rollout.plan().gate.iter();
        let gates = gates.filter_map(|gate| self.analysis.gates.doubt(gate, env.now));
        let doubts = [self.missing_reports(rollout, env), self.suspicion(rollout)];
        doubts.into_iter().flatten().chain(gates).collect()
    }

    pub(super) fn missing_reports(&self, rollout: &Rollout, env: &Env) -> Option<Blocker> {
        let is_canaried = rollout.plan().is_canaried(&self.membership);
        let is_guarded = rollout.is_promoted() && rollout.plan().guard > Span::ZERO;
        let (fresh, stale): (Vec<_>, Vec<_>) = env
            .routers
            .of(&self.name)
            .partition(|(_, router)| router.was_heard_within(REPORT_FRESH, env.now));
        let is_unobserved =
            self.analysis.totals().candidate().requests >= 100 && !self.analysis.has_observations();
        let message = match stale.first() {
            Some((name, _)) if is_canaried || is_guarded => {
                format!("router {name} has not reported for over {REPORT_FRESH}")
            }
            None if is_canaried && fresh.is_empty() => {
                format!("no live router routes {}", self.name)
            }
            None if (is_canaried || is_guarded) && is_unobserved => {
                "the routers send totals but no observations: upgrade them".to_owned()
            }
            _ => return None,
        };
        let (have, need) = (fresh.len() as u64, (fresh.len() + stale.len()) as u64);
        Some(blocker(BlockerCode::ReportsMissing, message, None).counting(have, need.max(1)))
    }

    /// A charge against the candidate that is neither proven nor cleared.
    fn suspicion(&self, rollout: &Rollout) -> Option<Blocker> {
        let pending = |message| blocker(BlockerCode::VerdictPending, message, self.waive_command());
        if self.analysis.is_tripped() {
            let generation = rollout.generation();
            return Some(pending(format!(
                "a router's breaker has stopped sending to generation {generation} after a run of failures"
            )));
        }
        // Without further traffic a charge could never clear, so a waiver lifts it.
        let suspicion = self.analysis.suspicion().filter(|_| !rollout.is_waived())?;
        let is_last_chance = match rollout.state() {
            RolloutState::AwaitingQuorum => rollout.plan().is_canaried(&self.membership),
            state => state == RolloutState::Guard,
        };
        let reason = &suspicion.reason;
        let message = format!("more evidence must confirm or clear this: {reason}");
        (is_last_chance || !suspicion.needs_traffic).then(|| pending(message))
    }

    fn waive_command(&self) -> Option<String> {
        Some(format!("quorate waive {} --reason \"…\"", self.name))
    }

    pub(super) fn sample_doubt(&self, rollout: &Rollout) -> Option<Blocker> {
        let have = self.analysis.totals().candidate().requests;
        let need = rollout.plan().sample_size(&self.membership);
        let is_needed = !rollout.is_waived() && !rollout.is_promoted();
        let message =
            format!("the candidate has served {have} of the {need} requests that a verdict needs");
        let doubt = blocker(BlockerCode::SampleTooSmall, message, self.waive_command());
        (is_needed && have < need).then(|| doubt.counting(have, need))
    }

    pub(super) fn verdict(&self, rollout: &Rollout, env: &Env) -> Verdict {
        let mut doubts = self.doubts(rollout, env).into_iter();
        let doubt = doubts.next().or_else(|| self.sample_doubt(rollout));
        let (outcome, reason) = match (self.breach(), doubt) {
            (Some(breach), _) => (Outcome::Fail, Some(breach)),
            // Released clients know no fourth outcome, and `pass` would vouch for it.
            _ if rollout.is_urgent() => (Outcome::Pending, Some(UNJUDGED.to_owned())),
            (None, Some(doubt)) => (Outcome::Pending, Some(doubt.message)),
            (None, None) => (Outcome::Pass, None),
        };
        let (candidate, baseline) = self.analysis.figures();
        Verdict {
            outcome,
            reason,
            candidate,
            baseline,
            gates: self.analysis.gates.readings(),
            findings: self.analysis.findings().to_vec(),
            unserved: self.analysis.unserved(),
        }
    }
}
