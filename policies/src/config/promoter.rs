//! Drives a rollout from phase to phase, and ends it when it breaches.

use super::{
    Config, Env, PROMOTER,
    analysis::Analysis,
    rollout::{Pause, Phase},
};
use crate::{EventKind, OnBreach, RolloutState, Span, Weight};

/// How often a rollout is looked at while nobody reports a change.
const STEP_EVERY: Span = Span::from_millis(50);
/// A step reads the whole fleet, so each this many instances space steps by a millisecond. The
/// promoter then takes the same small share of a core whatever the fleet's size.
const INSTANCES_PER_MILLISECOND: usize = 500;

impl Config {
    /// Does what time and the latest reports call for.
    pub fn tick(&mut self, env: &Env) {
        self.expire_leases(env);
        if self.ledger.frozen.is_some() {
            return;
        }
        self.confirm_drains(env);
        self.analyse(env);
        if self.next_step().is_some_and(|due| due <= env.now) {
            self.step(env);
        }
    }

    /// When the promoter has work next, if it has any.
    pub fn next_step(&self) -> Option<crate::Timestamp> {
        let spacing = Span::from_millis((self.roster.len() / INSTANCES_PER_MILLISECOND) as u64);
        let is_under_way = self.ledger.rollout.is_some()
            || !self.ledger.lingering.is_empty()
            || self.unconverted > 0;
        match self.ledger.frozen {
            None if self.is_stirred => Some(self.stepped_at + spacing),
            None if is_under_way => Some(self.stepped_at + spacing + STEP_EVERY),
            _ => None,
        }
    }

    pub(super) fn step(&mut self, env: &Env) {
        self.stepped_at = env.now;
        self.journal.is_touched = true;
        self.ledger
            .lingering
            .retain(|_, left_at| !env.routers_have(&self.name, *left_at));
        self.expire_weight(env);
        self.enforce(env);
        self.turn_over(env);
        loop {
            self.convert(env);
            self.reweigh();
            self.time(env);
            if !self.progress(env) {
                break;
            }
        }
        self.wind_down_outgoing();
        self.is_stirred = false;
    }

    fn expire_weight(&mut self, env: &Env) {
        let rollout = self.ledger.rollout.as_mut();
        if let Some(rollout) =
            rollout.filter(|rollout| rollout.expires_at.is_some_and(|at| at <= env.now))
        {
            rollout.request(Weight::ZERO, None, env.now);
            self.log(
                EventKind::WeightSet,
                PROMOTER,
                "the weight expired and is now 0%".to_owned(),
                None,
                env,
            );
        }
    }

    /// Acts on rejections, a breach or the deadline.
    fn enforce(&mut self, env: &Env) {
        let Some(rollout) = &self.ledger.rollout else {
            return;
        };
        // In the guard they are a breach: requests that find no holder count in no verdict.
        let rejection = self.rejection(rollout);
        if rejection.is_some() && !rollout.is_promoted() {
            return self.abandon(RolloutState::Failed, PROMOTER, rejection.as_deref(), env);
        }
        let is_late = !rollout.is_promoted() && rollout.clock.read(env.now) >= rollout.deadline;
        let late =
            || is_late.then(|| format!("it missed its deadline of {}", rollout.plan.deadline));
        let is_answered = rollout
            .pause
            .as_ref()
            .is_some_and(|pause| pause.after_breach);
        let Some(reason) = rejection
            .or_else(|| self.breach(rollout, env))
            .or_else(late)
            .filter(|_| !is_answered)
        else {
            return;
        };
        match (rollout.plan.on_breach, self.ledger.predecessor()) {
            (OnBreach::Rollback, _) if !rollout.is_promoted() => {
                self.abandon(RolloutState::Failed, PROMOTER, Some(&reason), env);
            }
            (OnBreach::Rollback, Some(predecessor)) => {
                self.roll_back(predecessor, PROMOTER, Some(&reason), env);
            }
            _ => self.pause(PROMOTER, Some(&reason), true, env),
        }
    }

    pub(super) fn pause(&mut self, by: &str, reason: Option<&str>, after_breach: bool, env: &Env) {
        if let Some(rollout) = &mut self.ledger.rollout {
            let reason = format!(
                "paused by {by}{}",
                reason.map_or(String::new(), |reason| format!(": {reason}"))
            );
            rollout.pause = Some(Pause {
                reason,
                after_breach,
            });
        }
        self.log(
            EventKind::Paused,
            by,
            "paused the rollout".to_owned(),
            reason,
            env,
        );
    }

    pub(super) fn resume(&mut self, by: &str, reason: Option<&str>, env: &Env) {
        if let Some(rollout) = &mut self.ledger.rollout
            && rollout.pause.take().is_some_and(|pause| pause.after_breach)
        {
            rollout.deadline = rollout.clock.read(env.now) + rollout.plan.deadline;
            self.analysis = Analysis::against(self.analysis.judge.baseline().clone());
        }
        self.log(
            EventKind::Resumed,
            by,
            "resumed the rollout".to_owned(),
            reason,
            env,
        );
    }

    /// Runs or stops the rollout's clock, and starts a stage's bake once its instances are ready.
    fn time(&mut self, env: &Env) {
        let Some(rollout) = &self.ledger.rollout else {
            return;
        };
        let awaits_fleet = self.ledger.active.is_none() && rollout.phase == Phase::Pending;
        let runs = rollout.pause.is_none() && !rollout.is_manual() && !awaits_fleet;
        let starts_bake =
            runs && matches!(
                rollout.phase,
                Phase::Stage {
                    baking_since: None,
                    ..
                }
            ) && self.unready(rollout, env).is_empty();
        if let Some(rollout) = &mut self.ledger.rollout {
            rollout.clock.run(runs, env.now);
            if let (true, Phase::Stage { baking_since, .. }) = (starts_bake, &mut rollout.phase) {
                *baking_since = Some(rollout.clock.read(env.now));
            }
        }
    }

    /// Takes the rollout's next step if nothing blocks it.
    fn progress(&mut self, env: &Env) -> bool {
        let rollout = self.ledger.rollout.as_ref();
        let Some(rollout) = rollout.filter(|rollout| self.blockers(rollout, env).is_empty()) else {
            return false;
        };
        match rollout.phase {
            Phase::Pending => self.enter(0, env),
            Phase::Stage { index, .. } => self.enter(index + 1, env),
            Phase::Quorum => self.promote(env),
            Phase::Guard { .. } => self.complete(PROMOTER, None, env),
        }
        true
    }

    /// Enters the stage `index` or, past the last one, the wait for quorum at the last one's weight.
    fn enter(&mut self, index: usize, env: &Env) {
        let Some(rollout) = &mut self.ledger.rollout else {
            return;
        };
        let count = rollout.plan.stages().len();
        let message = match rollout.plan.stages().get(index).cloned() {
            Some(stage) => {
                rollout.phase = Phase::Stage {
                    index,
                    baking_since: None,
                    advanced: false,
                };
                rollout.request(stage.weight, None, env.now);
                let what = if stage.shadow {
                    "shadow".to_owned()
                } else {
                    format!("{} on {}", stage.weight, stage.select)
                };
                format!("stage {} of {count}: {what}", index + 1)
            }
            None => {
                rollout.phase = Phase::Quorum;
                "everyone applies the candidate; the pointer waits for quorum".to_owned()
            }
        };
        self.log(EventKind::StageEntered, PROMOTER, message, None, env);
    }
}
