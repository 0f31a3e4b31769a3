//! Drives a rollout from phase to phase, and ends it when it breaches.

use super::{
    Author, Config, PROMOTER,
    blame::Blame,
    rollout::{Phase, Rollout},
    verdict::REPORT_FRESH,
};
use crate::{
    control::env::Env,
    protocol::{Blocker, BlockerCode, EventKind, RolloutState},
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
        self.expire_lock(env);
        self.request_rate.tick(env.now);
        if self.ledger.urgent_candidate().is_none() {
            self.analyse(env);
        }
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
        let blockers = loop {
            self.convert(env);
            self.reweigh(env);
            self.run_clock(env);
            if let Err(blockers) = self.progress(env) {
                break blockers;
            }
        };
        self.announce(&blockers, env);
        self.ledger.set_outgoing(self.next_outgoing());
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
                && !self.is_held(rollout)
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
            let blame = self.blame_for_rejections(rollout.generation());
            return self.end(RolloutState::Failed, blame, PROMOTER.because(reason), env);
        }
        if rollout.is_urgent() || rollout.paused().is_some_and(|pause| pause.after_breach) {
            return;
        }
        // Rejections after the promotion count as a breach. The verdict would miss them, because it
        // sees only requests that reach an instance.
        match rejection.or_else(|| self.breach()) {
            Some(reason) => self.act_on_breach(&reason, Blame::Content, env),
            None => self.enforce_deadline(env),
        }
    }

    /// A quiet night is no fault of a release. So a rollout that lacks only requests pauses at its
    /// deadline, and goes on by itself once they have come or were waived.
    fn enforce_deadline(&mut self, env: &Env) {
        let is_late = |rollout: &&Rollout| rollout.is_late(env.now);
        let Some(rollout) = self.ledger.rollout.as_ref().filter(is_late) else {
            return;
        };
        let blockers = self.phase_blockers(rollout, env);
        let is_sample = |blocker: &Blocker| blocker.code == BlockerCode::SampleTooSmall;
        let missed = format!("it missed its deadline of {}", rollout.plan().deadline);
        match (rollout.paused(), &blockers[..]) {
            (Some(pause), _) if pause.for_traffic && !blockers.iter().any(is_sample) => {
                self.resume(PROMOTER.because("it no longer waits for requests"), env);
            }
            (Some(_), _) => {}
            (None, [only]) if is_sample(only) => {
                let name = &self.name;
                let reason = format!(
                    "{missed} for lack of traffic: send it requests, or run `quorate waive {name}`"
                );
                let author = PROMOTER.because(&reason);
                self.pause(author, BlockerCode::TooLittleTraffic, env);
            }
            (None, _) => self.act_on_breach(&missed, Blame::Circumstances, env),
        }
    }

    fn act_on_breach(&mut self, reason: &str, blame: Blame, env: &Env) {
        let Some(rollout) = &self.ledger.rollout else {
            return;
        };
        let author = PROMOTER.because(reason);
        match (rollout.plan().on_breach, self.ledger.predecessor()) {
            (OnBreach::Rollback, _) if !rollout.is_promoted() => {
                self.end(RolloutState::Failed, blame, author, env)
            }
            (OnBreach::Rollback, Some(predecessor)) => self.roll_back(predecessor, author, env),
            _ => self.pause(author, BlockerCode::Breached, env),
        }
    }

    /// `cause` is the blocker that the pause shows as.
    pub(super) fn pause(&mut self, author: Author, cause: BlockerCode, env: &Env) {
        let reason = match author.reason {
            Some(reason) => format!("paused by {}: {reason}", author.by),
            None => format!("paused by {}", author.by),
        };
        if let Some(rollout) = self.ledger.rollout_mut() {
            rollout.pause(reason, cause);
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
        let awaits_person =
            self.is_held(rollout) || rollout.awaits_approval() || rollout.is_manual();
        let runs = !awaits_person && !awaits_fleet;
        let is_unbaked = rollout.stage().is_some() && rollout.remaining(env.now).is_none();
        let starts_bake = runs && is_unbaked && self.unready(rollout, env).is_empty();
        if let Some(rollout) = self.ledger.rollout_mut() {
            rollout.run_clock(runs, starts_bake, env.now);
        }
    }

    /// Takes the rollout's next step, or returns what blocks it.
    fn progress(&mut self, env: &Env) -> Result<(), Vec<Blocker>> {
        let rollout = self.ledger.rollout.as_ref().ok_or_else(Vec::new)?;
        let blockers = self.blockers(rollout, env);
        if !blockers.is_empty() {
            return Err(blockers);
        }
        match *rollout.phase() {
            Phase::Pending | Phase::Stage { .. } => self.enter_next(env),
            Phase::Quorum => self.promote(env),
            Phase::Guard { .. } => {
                self.end(RolloutState::Complete, Blame::Circumstances, PROMOTER, env)
            }
        }
        Ok(())
    }

    fn enter_next(&mut self, env: &Env) {
        if let Some(rollout) = self.ledger.rollout_mut() {
            let message = rollout.enter_next(env.now);
            self.ledger
                .log(EventKind::StageEntered, PROMOTER, &message, env);
        }
    }
}
