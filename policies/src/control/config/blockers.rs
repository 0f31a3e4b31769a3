//! What stands between a rollout and its next step. The promoter takes that step when this list
//! is empty, so `status` can never disagree with it.

use super::{
    Config,
    rollout::{Phase, Rollout},
};
use crate::{
    control::env::Env,
    protocol::{
        Blocker,
        BlockerCode::{self, *},
    },
    values::Span,
};

pub(super) fn blocker(
    code: BlockerCode,
    message: impl Into<String>,
    remedy: Option<String>,
) -> Blocker {
    Blocker {
        code,
        message: message.into(),
        have: 0,
        need: 1,
        instances: Vec::new(),
        more: 0,
        remedy,
        try_first: None,
        progress: matches!(code, Baking | Converting),
    }
}

impl Blocker {
    /// Adds how far the rollout has come toward clearing it.
    pub(super) fn counting(self, have: u64, need: u64) -> Self {
        Self { have, need, ..self }
    }
}

impl Config {
    pub(super) fn command(&self, verb: &str) -> Option<String> {
        Some(format!("quorate {verb} {}", self.name))
    }

    /// The command that takes the rollout's generation out of service.
    pub(super) fn stop_command(&self, rollout: &Rollout) -> Option<String> {
        match rollout.is_promoted() {
            true => self.command("rollback"),
            false => self.command("abort"),
        }
    }

    /// Whether a pause or a lock keeps the rollout where it is.
    pub(super) fn is_held(&self, rollout: &Rollout) -> bool {
        rollout.paused().is_some() || self.holding_lock().is_some()
    }

    pub(super) fn blockers(&self, rollout: &Rollout, env: &Env) -> Vec<Blocker> {
        let mut blockers = Vec::new();
        if let Some(why) = &self.ledger.frozen {
            blockers.push(blocker(Frozen, why, self.command("confirm")));
        }
        blockers.extend(rollout.paused().map(|pause| match &pause.reason {
            why if pause.for_traffic => blocker(TooLittleTraffic, why, self.command("resume")),
            why if pause.after_breach => blocker(Breached, why, self.stop_command(rollout)),
            why => blocker(Paused, why, self.command("resume")),
        }));
        if let Some(lock) = self.holding_lock() {
            blockers.push(blocker(Locked, format!("the config is {lock}"), None));
        }
        blockers.extend(self.phase_blockers(rollout, env));
        self.advise(rollout, &mut blockers, env);
        blockers
    }

    /// What the present phase waits for, whether or not anything holds the rollout.
    pub(super) fn phase_blockers(&self, rollout: &Rollout, env: &Env) -> Vec<Blocker> {
        match *rollout.phase() {
            Phase::Pending => self.start_blockers(rollout, env),
            Phase::Stage { advanced, .. } => self.stage_blockers(rollout, advanced, env),
            Phase::Quorum => self.promotion_blockers(rollout, env),
            Phase::Guard { .. } => self.guard_blockers(rollout, env),
        }
    }

    fn start_blockers(&self, rollout: &Rollout, env: &Env) -> Vec<Blocker> {
        let (mut blockers, generation) = (Vec::new(), rollout.generation());
        if rollout.awaits_approval() {
            let message = format!("generation {generation} needs a second token's approval");
            blockers.push(blocker(AwaitingApproval, message, self.command("approve")));
        }
        if let Some((have, need)) = self.membership.shortage(rollout.plan(), &self.ledger) {
            let message = format!("{have} of the {need} instances needed have registered");
            let remedy = Some(format!("quorate agent {} --help", self.name));
            blockers.push(blocker(TooFewInstances, message, remedy).counting(have, need));
        }
        blockers.extend(self.unmet_dependencies(rollout, env));
        blockers
    }

    fn stage_blockers(&self, rollout: &Rollout, advanced: bool, env: &Env) -> Vec<Blocker> {
        if advanced && rollout.is_manual() {
            // `quorate advance` ends a manual stage at once. Promotion still waits for its own
            // quorum.
            return Vec::new();
        }
        let mut blockers = self.unready(rollout, env);
        if rollout.is_manual() {
            let (message, remedy) = ("this stage is manual", self.command("advance"));
            blockers.push(blocker(ManualStage, message, remedy));
        } else if blockers.is_empty() && !advanced {
            blockers.extend(self.baking(rollout, env));
        }
        blockers
    }

    fn promotion_blockers(&self, rollout: &Rollout, env: &Env) -> Vec<Blocker> {
        let count = self.promotion_count(rollout, env);
        let mut blockers = self.shortfalls(rollout, &count);
        if count.report.groups.is_empty() {
            let (message, remedy) = ("every member was retired", self.command("abort"));
            blockers.push(blocker(TooFewInstances, message, remedy));
        }
        blockers.extend(self.unmet_dependencies(rollout, env));
        blockers.extend(self.doubts(rollout, env));
        blockers.extend(self.sample_doubt(rollout));
        blockers
    }

    fn guard_blockers(&self, rollout: &Rollout, env: &Env) -> Vec<Blocker> {
        let mut blockers = Vec::from_iter(self.baking(rollout, env));
        if rollout.plan().guard > Span::ZERO {
            blockers.extend(self.doubts(rollout, env));
        }
        blockers
    }

    /// The blockers that keep a stage from starting its bake, and from ending once it has baked.
    pub(super) fn unready(&self, rollout: &Rollout, env: &Env) -> Vec<Blocker> {
        let mut blockers = self.shortfalls(rollout, &self.phase_count(rollout, env));
        if !rollout.is_shadow() {
            blockers.extend(self.doubts(rollout, env));
            if let waiting @ 1.. = self.unconverted {
                let message = format!("{waiting} in-place instances wait for their turn");
                blockers.push(blocker(Converting, message, None));
            }
        }
        blockers
    }

    fn baking(&self, rollout: &Rollout, env: &Env) -> Option<Blocker> {
        let (what, whole) = match rollout.stage() {
            Some(stage) => ("the stage bakes", stage.bake),
            None => ("budgets stay armed", rollout.plan().guard),
        };
        let left = rollout.remaining(env.now).unwrap_or(whole);
        let message = format!("{what} for another {}", left.whole_secs());
        let [have, need] = [whole - left, whole.whole_secs()].map(|span| span.duration().as_secs());
        (left > Span::ZERO).then(|| blocker(Baking, message, None).counting(have, need))
    }

    fn unmet_dependencies(&self, rollout: &Rollout, env: &Env) -> Vec<Blocker> {
        let content = self.ledger.content(rollout.generation());
        let mut blockers = Vec::new();
        for (config, need) in content.iter().flat_map(|content| &content.requires) {
            let have = env.pointers.get(config).copied().unwrap_or_default();
            if have < *need {
                let message = format!(
                    "it requires {config} at generation {need} or later, and {have} is active"
                );
                let remedy = Some(format!("quorate status {config}"));
                let unmet = blocker(DependencyNotActive, message, remedy);
                blockers.push(unmet.counting(have.get(), need.get()));
            }
        }
        blockers
    }
}
