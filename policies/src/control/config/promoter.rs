//! Drives a rollout from phase to phase, and ends it when it breaches.

use super::{
    Author, Config, Env, PROMOTER,
    analysis::Analysis,
    rollout::{Pause, Phase},
};
use crate::{
    protocol::{EventKind, RolloutState},
    rollouts::OnBreach,
    values::{Span, Weight},
};

/// How often a rollout is looked at while nobody reports a change.
const STEP_EVERY: Span = Span::from_millis(50);
/// A step reads the whole fleet, so steps are a millisecond further apart for each this many
/// instances. The promoter then takes the same small share of a core whatever the fleet's size.
const INSTANCES_PER_MILLISECOND: usize = 500;
/// While reports pour in, a step waits for a lull this long, or for `BUSY_SPACINGS` to pass.
const LULL: Span = Span::from_millis(2);
const BUSY_SPACINGS: u64 = 8;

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
    pub fn next_step(&self) -> Option<crate::values::Timestamp> {
        let spacing = Span::from_millis((self.roster.len() / INSTANCES_PER_MILLISECOND) as u64);
        let is_under_way = self.ledger.rollout.is_some()
            || !self.ledger.lingering.is_empty()
            || self.unconverted > 0;
        match self.ledger.frozen {
            None if self.needs_step => {
                let latest = self.stepped_at + Span::from_millis(spacing.millis() * BUSY_SPACINGS);
                Some((self.touched_at + LULL).clamp(self.stepped_at + spacing, latest))
            }
            None if is_under_way => Some(self.stepped_at + spacing + STEP_EVERY),
            _ => None,
        }
    }

    /// Takes the rollout as far as it can go right now.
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
            self.run_clock(env);
            if !self.progress(env) {
                break;
            }
        }
        self.wind_down_outgoing();
        self.needs_step = false;
    }

    fn expire_weight(&mut self, env: &Env) {
        if let Some(rollout) = &mut self.ledger.rollout
            && rollout.expires_at.is_some_and(|at| at <= env.now)
        {
            rollout.request(Weight::ZERO, None, env.now);
            let message = "the weight expired and is now 0%";
            self.log(EventKind::WeightSet, PROMOTER, message, env);
        }
    }

    /// Acts on rejections, a breach or the deadline.
    fn enforce(&mut self, env: &Env) {
        let Some(rollout) = &self.ledger.rollout else {
            return;
        };
        let is_promoted = rollout.is_promoted();
        let rejection = self.rejection(rollout);
        if let Some(reason) = rejection.as_ref().filter(|_| !is_promoted) {
            return self.abandon(RolloutState::Failed, PROMOTER.because(reason), env);
        }
        if rollout
            .pause
            .as_ref()
            .is_some_and(|pause| pause.after_breach)
        {
            return;
        }
        let is_late = !is_promoted && rollout.clock.read(env.now) >= rollout.deadline;
        let late =
            || is_late.then(|| format!("it missed its deadline of {}", rollout.plan.deadline));
        // Rejections in the guard are a breach, since requests that find no holder reach no verdict.
        let Some(reason) = rejection
            .or_else(|| self.breach(rollout, env))
            .or_else(late)
        else {
            return;
        };
        let author = PROMOTER.because(&reason);
        match (rollout.plan.on_breach, self.ledger.predecessor()) {
            (OnBreach::Rollback, _) if !is_promoted => {
                self.abandon(RolloutState::Failed, author, env)
            }
            (OnBreach::Rollback, Some(predecessor)) => self.roll_back(predecessor, author, env),
            _ => self.pause(author, true, env),
        }
    }

    pub(super) fn pause(&mut self, author: Author, after_breach: bool, env: &Env) {
        if let Some(rollout) = &mut self.ledger.rollout {
            let reason = match author.reason {
                Some(reason) => format!("paused by {}: {reason}", author.by),
                None => format!("paused by {}", author.by),
            };
            rollout.pause = Some(Pause {
                reason,
                after_breach,
            });
        }
        self.log(EventKind::Paused, author, "paused the rollout", env);
    }

    pub(super) fn resume(&mut self, author: Author, env: &Env) {
        if let Some(rollout) = &mut self.ledger.rollout
            && rollout.pause.take().is_some_and(|pause| pause.after_breach)
        {
            rollout.deadline = rollout.clock.read(env.now) + rollout.plan.deadline;
            self.analysis = Analysis::against(self.analysis.judge.baseline().clone());
        }
        self.log(EventKind::Resumed, author, "resumed the rollout", env);
    }

    /// Runs or stops the rollout's clock, and starts a stage's bake once its instances are ready.
    fn run_clock(&mut self, env: &Env) {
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
            Phase::Guard { .. } => self.complete(PROMOTER, env),
        }
        true
    }

    /// Enters the stage `index` or, past the last one, the wait for quorum at the last one's
    /// weight.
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
        self.log(EventKind::StageEntered, PROMOTER, &message, env);
    }
}
