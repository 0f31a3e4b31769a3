//! The changes that can be made to a running rollout.

use std::collections::BTreeMap;

use super::{Pause, Phase, Rollout};
use crate::{
    protocol::{Approval, BlockerCode, Refusal, Traffic},
    rollouts::Preview,
    values::{InstanceName, MembershipEpoch, Role, Span, Timestamp, Weight},
};

/// A registry that takes over repeats at most this much of a bake.
const STORE_PROGRESS_EVERY: Span = Span::from_secs(15);
/// While figures are missing, the end of a bake is moved in steps of this length.
const POSTPONE_EVERY: Span = Span::from_secs(1);

const MAX_PREVIEWS: usize = 100;

impl Rollout {
    pub fn approve(&mut self, by: &str, at: Timestamp) {
        let by = by.to_owned();
        self.approval = Some(Approval::Given { by, at });
    }

    /// Adds a preview, and drops those that have expired.
    pub fn add_preview(&mut self, preview: Preview, now: Timestamp) -> Result<(), Refusal> {
        self.previews.retain(|one| one.until > now);
        if self.previews.len() >= MAX_PREVIEWS {
            let generation = self.generation();
            let fault = format!("generation {generation} has reached the limit of 100 previews");
            return Err(Refusal::LimitReached(fault));
        }
        self.previews.push(preview);
        Ok(())
    }

    pub fn mark_announced(&mut self, code: BlockerCode) {
        self.announced.push(code);
    }

    /// Asks for a weight, for good or until it expires.
    pub fn request(&mut self, weight: Weight, expires_after: Option<Span>, now: Timestamp) {
        self.requested = weight;
        self.expires_after = expires_after.filter(|_| weight > Weight::ZERO);
        self.expires_at = self.expires_after.map(|after| now + after);
    }

    /// Sets the requested weight to 0 if it has expired, and returns whether it had.
    pub fn expire_weight(&mut self, now: Timestamp) -> bool {
        let has_expired = self.expires_at.is_some_and(|at| at <= now);
        if has_expired {
            self.request(Weight::ZERO, None, now);
        }
        has_expired
    }

    /// Sets the weight that routers use, with the fleet's capacity that it was worked out from.
    pub fn reweigh(&mut self, effective: Weight, capacity: BTreeMap<Role, u64>) {
        (self.effective, self.capacity) = (effective, capacity);
        self.live |= effective > Weight::ZERO;
    }

    pub fn pause(&mut self, reason: String, cause: BlockerCode) {
        self.pause = Some(Pause {
            reason,
            after_breach: cause == BlockerCode::Breached,
            for_traffic: cause == BlockerCode::TooLittleTraffic,
        });
    }

    /// Ends a pause, and returns whether it followed a breach. A pause that the promoter began also
    /// renews the deadline.
    pub fn resume(&mut self, now: Timestamp) -> bool {
        let Some(pause) = self.pause.take() else {
            return false;
        };
        if pause.after_breach || pause.for_traffic {
            self.deadline = self.clock.read(now) + self.plan.deadline;
        }
        pause.after_breach
    }

    pub fn waive(&mut self) {
        self.waived = true;
    }

    /// Lets the present stage end without its bake, and returns its index.
    pub fn advance(&mut self) -> Option<usize> {
        let Phase::Stage {
            index, advanced, ..
        } = &mut self.phase
        else {
            return None;
        };
        *advanced = true;
        Some(*index)
    }

    /// Runs or stops the clock. With `starts_bake`, the present stage begins to bake now.
    pub fn run_clock(&mut self, runs: bool, starts_bake: bool, now: Timestamp) {
        self.clock.run(runs, now);
        if let (true, Phase::Stage { baking_since, .. }) = (starts_bake, &mut self.phase) {
            *baking_since = Some(self.clock.read(now));
        }
    }

    /// Postpones the end of the bake or the guard by any time in which the promoter had no figures.
    /// `watched` is the clock's reading at this registry's last call. A longer pause between two
    /// calls than `longest_gap` means that the registry itself was away.
    pub fn watch(
        &mut self,
        watched: &mut Option<Span>,
        has_figures: bool,
        longest_gap: Span,
        now: Timestamp,
    ) {
        let reading = self.clock.read(now);
        let gap = reading - watched.unwrap_or(self.watched);
        let was_watched = has_figures && watched.is_some() && gap <= longest_gap;
        if !has_figures && gap < POSTPONE_EVERY {
            return;
        }
        *watched = Some(reading);
        let (time, latest) = match &mut self.phase {
            Phase::Stage {
                baking_since: Some(since),
                ..
            } => (since, reading),
            Phase::Guard { until, .. } => (until, reading + self.plan.guard),
            _ => return,
        };
        if !was_watched {
            *time = (*time + gap).min(latest);
        }
        if !was_watched || reading - self.watched >= STORE_PROGRESS_EVERY {
            self.watched = reading;
        }
    }

    /// Enters the next stage. Past the last stage it waits for quorum, and keeps that stage's
    /// weight. Returns a sentence for the audit log.
    pub fn enter_next(&mut self, now: Timestamp) -> String {
        self.announced.clear();
        let (index, count) = (self.stages_begun().len(), self.plan.stages().len());
        let Some(stage) = self.plan.stages().get(index).cloned() else {
            self.phase = Phase::Quorum;
            if self.is_urgent {
                self.request(Weight::FULL, None, now);
            }
            return "everyone applies the candidate; the pointer waits for quorum".to_owned();
        };
        self.phase = Phase::Stage {
            index,
            baking_since: None,
            advanced: false,
        };
        self.request(stage.weight, None, now);
        format!("stage {} of {count}: {stage}", index + 1)
    }

    /// Gives the promoted generation all traffic, to be judged against `baseline` for a while.
    pub fn enter_guard(&mut self, baseline: Traffic, now: Timestamp) {
        let until = self.clock.read(now) + self.plan.guard;
        self.phase = Phase::Guard { until, baseline };
        self.request(Weight::FULL, None, now);
        self.effective = Weight::FULL;
    }

    /// From here on only ACKs under `epoch` count, and the fleet's capacity is measured anew.
    pub fn enter_epoch(&mut self, epoch: MembershipEpoch) {
        self.expected.membership_epoch = epoch;
        self.capacity.clear();
    }

    pub fn retire(&mut self, names: impl IntoIterator<Item = InstanceName>) {
        self.retired.extend(names);
    }

    /// Adjusts a stored rollout to the registry that takes it over.
    pub fn take_over(&mut self, now: Timestamp, lease: Span) {
        // The earlier leader's wall clock may have been ahead. Times in the future would stop the
        // rollout's clock and keep a weight past its expiry.
        self.clock.running_since = self.clock.running_since.map(|since| since.min(now));
        if let (Some(at), Some(after)) = (&mut self.expires_at, self.expires_after) {
            *at = (*at).min(now + after);
        }
        if let Phase::Guard { until, .. } = &mut self.phase {
            // Nobody watched while the registry was away, so the guard goes on for a while.
            *until = (*until).max(self.clock.read(now) + self.plan.guard.min(lease));
        }
    }
}
