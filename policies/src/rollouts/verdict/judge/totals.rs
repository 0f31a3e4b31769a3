//! Each side's attempts in all. They give a verdict's figures, and its standing against a budget.

use std::collections::VecDeque;

use super::{baseline::ABOVE_P99, fault::Fault};
use crate::{
    protocol::{Traffic, latency_bucket},
    rollouts::Budget,
};

/// The baseline forgets half of itself whenever it grows past this many requests.
const BASELINE_MEMORY: u64 = 50_000;
/// The candidate's present standing against a budget is read from at least this many.
pub(super) const PRESENT: u64 = 1000;

#[derive(Debug, Clone, Default)]
pub(crate) struct Totals {
    baseline: Traffic,
    candidate: Traffic,
    /// The candidate's latest reports, newest first, as few as hold [`PRESENT`] requests.
    latest: VecDeque<Traffic>,
}

/// The share of requests that may have `fault`, if it is one against a stated budget.
pub(super) fn limit(fault: Fault, budget: &Budget) -> Option<f64> {
    match fault {
        Fault::OverErrorBudget => Some(budget.error_rate?.fraction()),
        Fault::OverLatencyBudget => budget.p99.map(|_| ABOVE_P99),
        _ => None,
    }
}

impl Totals {
    pub fn against(baseline: Traffic) -> Self {
        Self {
            baseline,
            ..Self::default()
        }
    }

    pub fn baseline(&self) -> &Traffic {
        &self.baseline
    }

    pub fn candidate(&self) -> &Traffic {
        &self.candidate
    }

    pub fn add_baseline(&mut self, traffic: &Traffic) {
        self.baseline.add(traffic);
        if self.baseline.requests > BASELINE_MEMORY {
            self.baseline = self.baseline.halved();
        }
    }

    pub fn add_candidate(&mut self, traffic: &Traffic) {
        self.candidate.add(traffic);
        self.latest.push_front(traffic.clone());
        let mut sum = 0u64;
        let enough = self.latest.iter().position(|report| {
            sum = sum.saturating_add(report.requests);
            sum >= PRESENT
        });
        self.latest
            .truncate(enough.map_or(usize::MAX, |index| index + 1));
    }

    /// Whether the candidate's latest requests miss the budget that `fault` is about.
    pub(super) fn misses(&self, fault: Fault, budget: &Budget) -> bool {
        let Some(limit) = limit(fault, budget) else {
            return false;
        };
        let mut latest = Traffic::default();
        self.latest.iter().for_each(|report| latest.add(report));
        let bad = match budget.p99.filter(|_| fault == Fault::OverLatencyBudget) {
            Some(p99) => latest.timed_from(latency_bucket(p99.duration()) + 1),
            None => latest.errors,
        };
        bad as f64 > limit * latest.requests as f64
    }
}
