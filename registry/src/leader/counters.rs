//! The metrics that a leader counts as things happen, because they cannot be read from its state.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use prometheus::{
    Histogram, HistogramOpts, HistogramTimer, IntCounter, IntCounterVec, Opts, core::Collector,
    proto::MetricFamily,
};
use quorate_policies::{
    control::Control,
    protocol::{Event, EventKind, RolloutState},
    values::{ConfigName, Timestamp},
};

const SECONDS: [f64; 12] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0,
];

pub struct Counters {
    is_available: AtomicBool,
    outages: IntCounter,
    commits: Histogram,
    promotions: IntCounterVec,
    unknown_promotions: IntCounterVec,
    rollbacks: IntCounterVec,
    ended: IntCounterVec,
}

impl Default for Counters {
    fn default() -> Self {
        const VALID: &str = "the names and buckets are valid";
        let opts = |name, help| Opts::new(name, help).namespace("quorate");
        let counters = |name, help, labels: &[&str]| {
            IntCounterVec::new(opts(name, help), labels).expect(VALID)
        };
        let by_config = |name, help| counters(name, help, &["config"]);
        let outages = opts("store_outages_total", "Commits that failed.");
        let commits = opts("store_commit_duration_seconds", "The time of a commit.");
        let commits = HistogramOpts::from(commits).buckets(SECONDS.into());
        Self {
            is_available: AtomicBool::new(false),
            outages: IntCounter::with_opts(outages).expect(VALID),
            commits: Histogram::with_opts(commits).expect(VALID),
            promotions: by_config("promotions_total", "Promotions that the store confirmed."),
            unknown_promotions: by_config(
                "unknown_promotions_total",
                "Promotions whose commit the store did not answer.",
            ),
            rollbacks: by_config("rollbacks_total", "Rollbacks, by a breach or by an order."),
            ended: counters(
                "rollouts_ended_total",
                "Rollouts by the state that they ended in.",
                &["config", "outcome"],
            ),
        }
    }
}

impl Counters {
    pub fn loaded(&self) {
        self.is_available.store(true, Relaxed);
    }

    /// Starts a timer that records its time when it is dropped.
    pub fn time_commit(&self) -> HistogramTimer {
        self.commits.start_timer()
    }

    pub fn committed(&self, event: &Event) {
        let config = event.config.as_str();
        match (event.kind, event.state) {
            (EventKind::Promoted, _) => self.promotions.with_label_values(&[config]).inc(),
            (EventKind::RolledBack, _) => self.rollbacks.with_label_values(&[config]).inc(),
            (EventKind::Ended, Some(state)) => self.ended_in(config, state).inc(),
            _ => {}
        }
    }

    /// Counts a failed commit. Call it after `control` has been told of the failure.
    pub fn commit_failed(&self, control: &Control, now: Timestamp) {
        self.is_available.store(false, Relaxed);
        self.outages.inc();
        for config in control.configs() {
            let rollout = control.status(config, now).ok().and_then(|it| it.rollout);
            if rollout.is_some_and(|rollout| rollout.state == RolloutState::PromotionUnknown) {
                let label = &[config.as_str()];
                self.unknown_promotions.with_label_values(label).inc();
            }
        }
    }

    fn ended_in(&self, config: &str, state: RolloutState) -> IntCounter {
        self.ended.with_label_values(&[config, &state.to_string()])
    }

    pub fn is_available(&self) -> bool {
        self.is_available.load(Relaxed)
    }

    /// Creates a config's series at 0, because Prometheus's `increase()` would miss the first count
    /// of a series that starts at 1.
    pub fn start_at_zero(&self, config: &ConfigName) {
        for series in [&self.promotions, &self.unknown_promotions, &self.rollbacks] {
            series.with_label_values(&[config.as_str()]);
        }
        for &state in RolloutState::ALL.iter().filter(|it| it.has_ended()) {
            self.ended_in(config.as_str(), state);
        }
    }

    pub fn gather(&self) -> impl Iterator<Item = MetricFamily> {
        let all: [&dyn Collector; 6] = [
            &self.outages,
            &self.commits,
            &self.promotions,
            &self.unknown_promotions,
            &self.rollbacks,
            &self.ended,
        ];
        let families = all.into_iter().flat_map(Collector::collect);
        families.filter(|family| !family.get_metric().is_empty())
    }
}
