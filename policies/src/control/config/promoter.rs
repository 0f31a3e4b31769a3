//! Drives a rollout from phase to phase, and ends it when it breaches.

use super::{
    Author, Config, PROMOTER,
    rollout::{Phase, Rollout},
    verdict::REPORT_FRESH,
};
use crate::{
    control::env::Env,
    protocol::{EventKind, RolloutState},
    rollouts::OnBreach,
    values::{Span, Weight},
};

/// How often a rollout is looked at while nobody reports a change.
const STEP_EVERY: Span = Span::from_millis(50);
/// A step reads the whole fleet, so steps are a millisecond further apart for each this many
/// instances. The promoter then takes the same small share of a core whatever the fleet's size.
const INSTANCES_PER_MILLISECOND: usize = 500;
/// While many reports come in, the next step waits until none has come for this long. It waits at
/// most `BUSY_SPACINGS` times the usual time between steps.
const LULL: Span = Span::from_millis(2);
const BUSY_SPACINGS: u64 = 8;
const WIDENING: Weight = Weight::percent(10);

impl Config {
    /// Expires leases, confirms drains, judges the latest traffic, and takes a step if one is due.
    pub fn tick(&mut self, env: &Env) {
        self.roster
            .expire_leases(&self.membership, &self.ledger, env);
        if self.ledger.frozen.is_some() {
            return;
        }
        self.roster.confirm_drains(&self.ledger, env);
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
        let news_at = self.roster.news_at();
        match self.ledger.frozen {
            None if self.needs_step || news_at.is_some() => {
                let latest = self.stepped_at + Span::from_millis(spacing.millis() * BUSY_SPACINGS);
                Some((news_at.unwrap_or_default() + LULL).clamp(self.stepped_at + spacing, latest))
            }
            None if is_under_way => Some(self.stepped_at + spacing + STEP_EVERY),
            _ => None,
        }
    }

    /// Takes the rollout as far as it can go right now.
    pub(super) fn step(&mut self, env: &Env) {
        self.stepped_at = env.now;
        self.ledger.release_lingering(env);
        self.expire_weight(env);
        self.discount_unwatched_time(env);
        self.enforce(env);
        self.widen(env);
        self.membership
            .follow_fleet(&self.roster, &mut self.ledger, env);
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
        self.roster.mark_read();
    }

    fn expire_weight(&mut self, env: &Env) {
        if let Some(rollout) = self.ledger.rollout_mut()
            && rollout.expire_weight(env.now)
        {
            let message = "the weight expired and is now 0%";
            self.ledger
                .log(EventKind::WeightSet, PROMOTER, message, env);
        }
    }

    /// A backend's few callers may all have their buckets above the last stage's weight. The verdict
    /// would then wait for ever, so the weight rises until one of them is inside it.
    fn widen(&mut self, env: &Env) {
        let may_widen = |rollout: &&Rollout| {
            *rollout.phase() == Phase::Quorum
                && rollout.paused().is_none()
                && rollout.has_default_stages()
                && (Weight::percent(1)..Weight::FULL).contains(&rollout.requested())
        };
        let rollout = self.ledger.rollout.as_ref().filter(may_widen);
        let weight = rollout.map(|one| Weight::from_ppm(one.requested().ppm() + WIDENING.ppm()));
        if self.analysis.is_passed_by(weight.is_some(), env.now)
            && let Some((weight, rollout)) = weight.zip(self.ledger.rollout_mut())
        {
            rollout.request(weight, None, env.now);
            let message =
                format!("no user has landed on the candidate, so its weight is now {weight}");
            self.ledger
                .log(EventKind::WeightSet, PROMOTER, &message, env);
        }
    }

    /// Makes a bake or the guard stand still for as long as figures do not reach the promoter.
    fn discount_unwatched_time(&mut self, env: &Env) {
        let Some(rollout) = &self.ledger.rollout else {
            return;
        };
        let has_figures = self.missing_reports(rollout, env).is_none();
        let watched = &mut self.analysis.watched;
        if let Some(rollout) = self.ledger.rollout_mut() {
            rollout.watch(watched, has_figures, REPORT_FRESH, env.now);
        }
    }

    /// Fails, rolls back or pauses the rollout if it was rejected, has breached or has missed its
    /// deadline.
    fn enforce(&mut self, env: &Env) {
        let Some(rollout) = &self.ledger.rollout else {
            return;
        };
        let is_promoted = rollout.is_promoted();
        let rejection = self.rejection(rollout);
        if let Some(reason) = rejection.as_ref().filter(|_| !is_promoted) {
            return self.abandon(RolloutState::Failed, PROMOTER.because(reason), env);
        }
        if rollout.paused().is_some_and(|pause| pause.after_breach) {
            return;
        }
        let is_late = rollout.deadline_in(env.now) == Some(Span::ZERO);
        let late =
            || is_late.then(|| format!("it missed its deadline of {}", rollout.plan().deadline));
        // Rejections after the promotion count as a breach. The verdict would miss them, because it
        // sees only requests that reach an instance.
        let Some(reason) = rejection.or_else(|| self.breach()).or_else(late) else {
            return;
        };
        let author = PROMOTER.because(&reason);
        match (rollout.plan().on_breach, self.ledger.predecessor()) {
            (OnBreach::Rollback, _) if !is_promoted => {
                self.abandon(RolloutState::Failed, author, env)
            }
            (OnBreach::Rollback, Some(predecessor)) => self.roll_back(predecessor, author, env),
            _ => self.pause(author, true, env),
        }
    }

    pub(super) fn pause(&mut self, author: Author, after_breach: bool, env: &Env) {
        if let Some(rollout) = self.ledger.rollout_mut() {
            let reason = match author.reason {
                Some(reason) => format!("paused by {}: {reason}", author.by),
                None => format!("paused by {}", author.by),
            };
            rollout.pause(reason, after_breach);
        }
        self.ledger
            .log(EventKind::Paused, author, "paused the rollout", env);
    }

    pub(super) fn resume(&mut self, author: Author, env: &Env) {
        if let Some(rollout) = self.ledger.rollout_mut()
            && rollout.resume(env.now)
        {
            self.analysis.judge_afresh();
        }
        self.ledger
            .log(EventKind::Resumed, author, "resumed the rollout", env);
    }

    /// Runs or stops the rollout's clock, and starts a stage's bake once its instances are ready.
    fn run_clock(&mut self, env: &Env) {
        let Some(rollout) = &self.ledger.rollout else {
            return;
        };
        let awaits_fleet = self.ledger.active.is_none() && *rollout.phase() == Phase::Pending;
        let runs = rollout.paused().is_none() && !rollout.is_manual() && !awaits_fleet;
        let starts_bake =
            runs && matches!(
                rollout.phase(),
                Phase::Stage {
                    baking_since: None,
                    ..
                }
            ) && self.unready(rollout, env).is_empty();
        if let Some(rollout) = self.ledger.rollout_mut() {
            rollout.run_clock(runs, starts_bake, env.now);
        }
    }

    /// Takes the rollout's next step if nothing blocks it.
    fn progress(&mut self, env: &Env) -> bool {
        let rollout = self.ledger.rollout.as_ref();
        let Some(rollout) = rollout.filter(|rollout| self.blockers(rollout, env).is_empty()) else {
            return false;
        };
        match *rollout.phase() {
            Phase::Pending => self.enter(0, env),
            Phase::Stage { index, .. } => self.enter(index + 1, env),
            Phase::Quorum => self.promote(env),
            Phase::Guard { .. } => self.complete(PROMOTER, env),
        }
        true
    }

    fn enter(&mut self, index: usize, env: &Env) {
        if let Some(rollout) = self.ledger.rollout_mut() {
            let message = rollout.enter(index, env.now);
            self.ledger
                .log(EventKind::StageEntered, PROMOTER, &message, env);
        }
    }
}
