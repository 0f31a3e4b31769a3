//! Runs the promoter's own judge over made-up traffic, under a virtual clock.

use std::time::Duration;

use quorate_policies::{
    protocol::{Traffic, bucket_end},
    rollouts::{Budget, Judge, Outcome},
    values::{Span, Timestamp, Weight},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_distr::{Binomial, Distribution, LogNormal, Poisson};

const STEP_MS: u64 = 250;
const STEPS_PER_SECOND: f64 = 1000.0 / STEP_MS as f64;
/// The default plan on three zones, as the candidate's share and seconds. It opens with traffic from
/// before the publish and ends with the guard.
const TIMELINE: [(f64, u64); 7] = [
    (0.0, 30),
    (0.01, 30),
    (0.05, 30),
    (0.167, 30),
    (0.333, 30),
    (0.5, 30),
    (1.0, 60),
];
const INSTANCES: f64 = 6.0;
const SECONDS_BETWEEN_BURSTS: f64 = 60.0;

/// How the candidate differs from the baseline, and what hits both.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Case {
    Healthy,
    /// For 20 s of the canary, both generations fail 30% to 100% of their requests.
    SharedOutage,
    FivePercentErrors,
    ThreeTimesSlower,
}

/// A service, drawn from the seed.
struct Service {
    random: StdRng,
    per_second: f64,
    error_rate: f64,
    median_ms: f64,
    /// For the baseline and the candidate: steps left of a burst, and the share that it fails.
    bursts: [(u64, f64); 2],
}

impl Service {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        Self {
            per_second: 20.0 * 100f64.powf(random.random()),
            error_rate: [0.0, 0.001, 0.005][random.random_range(0..3)],
            median_ms: 2.0 * 100f64.powf(random.random()),
            bursts: Default::default(),
            random,
        }
    }

    /// About once a minute on each side, for up to a second, anything from one instance of six to
    /// all of that side's requests fail.
    fn burst(&mut self, side: usize) -> f64 {
        if self
            .random
            .random_bool(1.0 / (SECONDS_BETWEEN_BURSTS * STEPS_PER_SECOND))
        {
            self.bursts[side] = (
                self.random.random_range(1..=4),
                self.random.random_range(1.0 / INSTANCES..=1.0),
            );
        }
        let (left, share) = &mut self.bursts[side];
        left.checked_sub(1).map_or(0.0, |fewer| {
            *left = fewer;
            *share
        })
    }

    fn serve(&mut self, share: f64, failing: f64, slowdown: f64) -> Traffic {
        let arrivals = Poisson::new(self.per_second * share / STEPS_PER_SECOND);
        let requests = arrivals.map_or(0.0, |arrivals| arrivals.sample(&mut self.random)) as u64;
        let errors = Binomial::new(requests, failing.max(self.error_rate)).expect("a rate up to 1");
        let latency =
            LogNormal::new((self.median_ms * slowdown / 1000.0).ln(), 0.5).expect("a spread");
        let mut counts = [0; quorate_policies::protocol::LATENCY_BUCKETS];
        for seconds in latency
            .sample_iter(&mut self.random)
            .take(requests as usize)
        {
            counts[usize::from(quorate_policies::protocol::latency_bucket(
                Duration::from_secs_f64(seconds),
            ))] += 1;
        }
        let latency = (0..).zip(counts).filter(|(_, count)| *count > 0).collect();
        Traffic {
            requests,
            errors: errors.sample(&mut self.random),
            latency,
        }
    }
}

/// The candidate's requests up to its abort, or nothing if it was not aborted. Every other seed
/// states budgets: 1% errors, and twice the true p99.
pub fn roll_out(seed: u64, case: Case) -> Option<u64> {
    let mut service = Service::new(seed);
    let p99 = bucket_end(quorate_policies::protocol::latency_bucket(
        Duration::from_secs_f64(service.median_ms * 3.2 / 1000.0),
    ));
    let stated = Budget {
        error_rate: Some(Weight::percent(1)),
        p99: Some(Span::from(2 * p99)),
        ..Budget::default()
    };
    let budget = if seed.is_multiple_of(2) {
        stated
    } else {
        Budget::default()
    };
    let outage_at = service.random.random_range(30_000..160_000);
    let outage = service.random.random_range(0.3..=1.0);
    let (mut judge, mut now) = (Judge::default(), 0);
    for (share, seconds) in TIMELINE {
        if share == 1.0 {
            judge.retire_baseline();
        }
        for _ in 0..seconds * 1000 / STEP_MS {
            now += STEP_MS;
            let is_out =
                case == Case::SharedOutage && (outage_at..outage_at + 20_000).contains(&now);
            let [baseline, candidate] =
                [0, 1].map(|side| service.burst(side).max(if is_out { outage } else { 0.0 }));
            let failing = if case == Case::FivePercentErrors {
                candidate.max(0.05)
            } else {
                candidate
            };
            let slowdown = if case == Case::ThreeTimesSlower {
                3.0
            } else {
                1.0
            };
            judge.observe_baseline(&service.serve(1.0 - share, baseline, 1.0));
            judge.observe_candidate(&service.serve(share, failing, slowdown));
            judge.tick(&budget, Timestamp::from_millis(now));
            if judge.finding(&budget).0 == Outcome::Fail {
                return Some(judge.candidate().requests);
            }
        }
    }
    None
}

/// What came of many rollouts.
#[derive(Debug, serde::Serialize)]
pub struct Summary {
    pub rollouts: u64,
    pub aborted: u64,
    /// Canary requests up to the abort; a rollout that was never aborted counts as endless.
    pub median_requests: Option<u64>,
}

impl Summary {
    pub fn of(outcomes: impl IntoIterator<Item = Option<u64>>) -> Self {
        let outcomes: Vec<_> = outcomes.into_iter().collect();
        let mut aborts: Vec<_> = outcomes.iter().flatten().copied().collect();
        aborts.sort_unstable();
        Self {
            rollouts: outcomes.len() as u64,
            aborted: aborts.len() as u64,
            median_requests: aborts.get(outcomes.len() / 2).copied(),
        }
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} of {} aborted", self.aborted, self.rollouts)?;
        self.median_requests
            .iter()
            .try_for_each(|median| write!(f, ", after a median of {median} canary requests"))
    }
}
