//! Compares a candidate's errors and latency with the baseline's and with stated budgets.

use std::{collections::VecDeque, time::Duration};

use super::{Figures, Outcome, wager::Wager};
use crate::{
    protocol::{Traffic, bucket_end, latency_bucket},
    rollouts::Budget,
    values::{Span, Timestamp},
};

/// Reports are summed over all routers and judged in slots of this length.
const SLOT: Span = Span::from_millis(250);
/// The long-run baseline forgets half of itself whenever it grows past this many requests.
const BASELINE_MEMORY: u64 = 50_000;
/// What the baseline is going through right now is read from at least this many requests.
const BASELINE_NOW: u64 = 20;
/// The candidate's present standing against a budget is read from at least this many.
const CANDIDATE_NOW: u64 = 1000;
/// A baseline without a request for this long no longer shares the candidate's conditions.
const BASELINE_FRESH: Span = Span::from_secs(10);
/// A p99 leaves this share of requests above it.
const ABOVE_P99: f64 = 0.01;

/// The latest slots, as few as hold a given number of requests.
#[derive(Debug, Clone, Default)]
struct Recent(VecDeque<Traffic>);

impl Recent {
    fn push(&mut self, slot: &Traffic, least: u64) {
        if slot.requests > 0 {
            self.0.push_front(slot.clone());
        }
        let mut sum = 0u64;
        let enough = self.0.iter().position(|slot| {
            sum = sum.saturating_add(slot.requests);
            sum >= least
        });
        self.0
            .truncate(enough.map_or(usize::MAX, |index| index + 1));
    }

    fn sum(&self) -> Traffic {
        let mut sum = Traffic::default();
        self.0.iter().for_each(|slot| sum.add(slot));
        sum
    }
}

/// A way for a request to be bad.
#[derive(Clone, Copy)]
enum Fault {
    Error,
    /// In this latency bucket or above.
    Slow(u8),
}

impl Fault {
    fn slower_than(latency: Duration) -> Self {
        Self::Slow(latency_bucket(latency) + 1)
    }

    fn count(self, traffic: &Traffic) -> u64 {
        match self {
            Self::Error => traffic.errors,
            Self::Slow(bucket) => traffic.timed_from(bucket).min(traffic.requests),
        }
    }

    fn rate(self, traffic: &Traffic) -> f64 {
        self.count(traffic) as f64 / traffic.requests.max(1) as f64
    }
}

/// What each of the four tests looks for, in the order of [`Judge::wagers`].
const CHARGES: [&str; 4] = [
    "its error rate is above the baseline's",
    "its p99 is above the baseline's",
    "its error rate is above the budget",
    "its p99 is above the budget",
];

#[derive(Debug, Clone, Default)]
pub struct Judge {
    slot_opened: Timestamp,
    open_candidate: Traffic,
    open_baseline: Traffic,
    candidate: Traffic,
    candidate_now: Recent,
    baseline: Traffic,
    baseline_now: Recent,
    /// When the baseline last served, unless it has stopped for good.
    baseline_served: Option<Timestamp>,
    wagers: [Wager; CHARGES.len()],
}

impl Judge {
    /// Starts afresh against what is already known of the baseline.
    pub fn against(baseline: Traffic) -> Self {
        Self {
            baseline,
            ..Self::default()
        }
    }

    pub fn observe_candidate(&mut self, traffic: &Traffic) {
        self.open_candidate.add(traffic);
    }

    pub fn observe_baseline(&mut self, traffic: &Traffic) {
        self.open_baseline.add(traffic);
    }

    /// The promotion took the baseline's traffic away: from here on only its past is known.
    pub fn retire_baseline(&mut self) {
        self.baseline_served = None;
        self.baseline_now = Recent::default();
    }

    pub fn baseline(&self) -> &Traffic {
        &self.baseline
    }

    pub fn candidate(&self) -> &Traffic {
        &self.candidate
    }

    /// Judges the open slot if its time is up.
    pub fn tick(&mut self, budget: &Budget, now: Timestamp) {
        if now - self.slot_opened < SLOT {
            return;
        }
        self.slot_opened = now;
        let baseline = std::mem::take(&mut self.open_baseline);
        if baseline.requests > 0 {
            self.baseline_served = Some(now);
            self.baseline_now.push(&baseline, BASELINE_NOW);
            self.baseline.add(&baseline);
            if self.baseline.requests > BASELINE_MEMORY {
                self.baseline = self.baseline.halved();
            }
        }
        let slot = std::mem::take(&mut self.open_candidate);
        if slot.requests > 0 {
            self.candidate.add(&slot);
            self.candidate_now.push(&slot, CANDIDATE_NOW);
            self.settle(&slot, budget, now);
        }
    }

    fn settle(&mut self, slot: &Traffic, budget: &Budget, now: Timestamp) {
        let is_shared = self
            .baseline_served
            .is_some_and(|at| now - at <= BASELINE_FRESH);
        let baseline_now = self.baseline_now.sum();
        // What the baseline suffers at the same time is not the candidate's doing.
        let excused = |fault: Fault| 1.5 * fault.rate(&baseline_now);
        let relative = |fault: Fault| {
            let unsure = (1.0 / self.baseline.requests as f64).min(0.02);
            let usual = fault.rate(&self.baseline) + unsure;
            (1.5 * usual).max(usual + 0.003).max(excused(fault))
        };
        let slow = self.slow_for_baseline(is_shared);
        let [error_budget, p99_budget] = limits(budget);
        let stated = |(fault, limit): (Fault, f64)| (fault, limit.max(excused(fault)));
        let tests = [
            Some((Fault::Error, relative(Fault::Error))),
            slow.map(|fault| (fault, relative(fault).max(ABOVE_P99))),
            error_budget.map(stated),
            p99_budget.map(stated),
        ];
        for (wager, test) in self.wagers.iter_mut().zip(tests) {
            if let Some((fault, tolerated)) = test {
                wager.settle(fault.count(slot), slot.requests, tolerated);
            }
        }
    }

    /// The latency that counts as slow. Load shifts latency too, so the margin is wider against a
    /// baseline that was measured at another time.
    fn slow_for_baseline(&self, is_shared: bool) -> Option<Fault> {
        let p99 = bucket_end(
            self.baseline
                .p99_bucket()
                .filter(|_| self.baseline.requests >= 100)?,
        );
        let (factor, margin) = if is_shared { (1.25, 5) } else { (2.0, 50) };
        Some(Fault::slower_than(
            p99.mul_f64(factor).max(p99 + Duration::from_millis(margin)),
        ))
    }

    /// The outcome so far, whatever the size of the sample, and the charge unless it is a pass.
    pub fn finding(&self, budget: &Budget) -> (Outcome, Option<&'static str>) {
        let charge =
            |holds: fn(&Wager) -> bool| self.wagers.iter().position(holds).map(|i| CHARGES[i]);
        if let Some(charge) = charge(Wager::is_proven) {
            return (Outcome::Fail, Some(charge));
        }
        // Not being to blame for a missed budget is not the same as meeting it.
        let now = self.candidate_now.sum();
        let is_missed = |limit: &Option<(Fault, f64)>| {
            limit.is_some_and(|(fault, most)| fault.rate(&now) > most)
        };
        let missed = limits(budget)
            .iter()
            .position(is_missed)
            .map(|index| CHARGES[2 + index]);
        match charge(Wager::is_suspicious).or(missed) {
            Some(charge) => (Outcome::Pending, Some(charge)),
            None => (Outcome::Pass, None),
        }
    }

    /// Whether the candidate's errors give any ground for doubt.
    pub fn doubts_errors(&self) -> bool {
        self.wagers[0].is_suspicious()
    }

    /// The candidate's figures and the baseline's.
    pub fn figures(&self) -> (Figures, Figures) {
        ((&self.candidate).into(), (&self.baseline).into())
    }
}

/// The stated budgets for errors and for latency, each as a fault and its greatest rate.
fn limits(budget: &Budget) -> [Option<(Fault, f64)>; 2] {
    [
        budget
            .error_rate
            .map(|rate| (Fault::Error, rate.fraction())),
        budget
            .p99
            .map(|p99| (Fault::slower_than(p99.duration()), ABOVE_P99)),
    ]
}
