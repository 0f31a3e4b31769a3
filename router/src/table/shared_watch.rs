//! One config's [`Watch`], as all threads share it.
//!
//! While a rollout is judged, every attempt is watched. Between rollouts only the first few after
//! each report are, which keeps a baseline ready and costs the others one load from memory.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use quorate_policies::{
    protocol::{Routing, Sample},
    requests::Watch,
    values::{Generation, Timestamp},
};

use super::clock;

/// The value of `attempts_left` while a rollout is judged.
const UNLIMITED: u32 = u32::MAX;
/// Between rollouts, one config is watched for at most this many attempts per report.
const WATCHED: usize = 16;
/// All configs share this many watched attempts per report, this many kept observations between rollouts, and
/// this many observations of each side in a report.
const ALL_WATCHED: usize = 256;
const ALL_KEPT: usize = 16_384;
const ALL_REPORTED: usize = 2048;
const LEAST_OBSERVATIONS: usize = 64;

/// One config's part of what a router spends on watching.
#[derive(Clone, Copy)]
pub struct WatchBudget {
    watched: u32,
    kept: usize,
    reported: usize,
}

impl WatchBudget {
    /// For a router with this many `configs`, of which `judged` are in a rollout.
    pub fn shared_among(configs: usize, judged: usize) -> Self {
        Self {
            watched: (ALL_WATCHED / configs.max(1)).clamp(1, WATCHED) as u32,
            kept: (ALL_KEPT / configs.max(1)).max(LEAST_OBSERVATIONS),
            reported: (ALL_REPORTED / judged.max(1)).max(1),
        }
    }
}

#[derive(Default)]
pub struct SharedWatch {
    watch: Mutex<Watch>,
    attempts_left: AtomicU32,
    is_breaker_open: AtomicBool,
}

impl SharedWatch {
    /// Whether to watch the attempt that begins now.
    pub fn watches_next(&self) -> bool {
        let spend = |left| (left != 0 && left != UNLIMITED).then(|| left - 1);
        self.attempts_left.try_update(Relaxed, Relaxed, spend) != Err(0)
    }

    pub fn is_breaker_open(&self) -> bool {
        self.is_breaker_open.load(Relaxed)
    }

    /// Lends the watch and the present time to `act`.
    pub fn with<T>(&self, act: impl FnOnce(&mut Watch, Timestamp) -> T) -> T {
        let now = clock::now();
        let mut watch = self.watch.lock();
        let result = act(&mut watch, now);
        if watch.is_breaker_open() != self.is_breaker_open() {
            self.is_breaker_open.store(watch.is_breaker_open(), Relaxed);
        }
        result
    }

    pub fn follow(&self, routing: &Routing) {
        self.with(|watch, _| watch.follow(routing));
        match routing.judged() {
            Some(_) => self.attempts_left.store(UNLIMITED, Relaxed),
            None => drop(self.attempts_left.fetch_min(WATCHED as u32, Relaxed)),
        }
    }

    /// Returns the sample for the next report, and the candidate if the breaker has cut it off.
    pub fn report(&self, budget: WatchBudget) -> (Option<Sample>, Option<Generation>) {
        self.with(|watch, now| {
            let sample = watch.sample(budget.reported, now);
            if sample.is_none() {
                watch.tidy(budget.kept, now);
                self.attempts_left.store(budget.watched, Relaxed);
            }
            (sample, watch.tripped(now))
        })
    }
}
