//! Cuts off a candidate that fails every request, without waiting for the registry.
//!
//! After [`STREAK`] failures in a row only single probes pass, ever more rarely and [`PROBES`] in
//! all. One success closes the breaker, so a burst costs the candidate a moment of traffic and no
//! more. While the active generation fails too, nothing is cut off.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::metrics::Tally;

const STREAK: u32 = 15;
const PROBES: u32 = 9;
/// Each later pause is three times the one before.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Attempts on the active generation that one judgement of it rests on.
const SAMPLE: u64 = 10;
/// The promoter hears of a cut only once it has outlasted a burst.
const REPORT_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Breaker {
    streak: AtomicU32,
    state: Mutex<State>,
}

/// Of the current streak.
#[derive(Default)]
struct State {
    /// The active generation's totals when it was last judged.
    baseline: Tally,
    /// Unknown while it has had no attempt.
    active_is_well: Option<bool>,
    cut_at: Option<Instant>,
    next_probe: Option<Instant>,
    probes: u32,
}

impl State {
    fn judge(&mut self, active: Tally) -> Option<bool> {
        let attempts = active.attempts.saturating_sub(self.baseline.attempts);
        let errors = active.errors.saturating_sub(self.baseline.errors);
        if attempts >= SAMPLE {
            self.baseline = active;
            self.active_is_well = Some(errors * 2 < attempts);
        }
        let so_far = (attempts > 0).then_some(errors * 2 < attempts);
        self.active_is_well.or(so_far)
    }
}

impl Breaker {
    pub fn succeeded(&self) {
        if self.streak.load(Relaxed) > 0 {
            self.streak.store(0, Relaxed);
        }
    }

    pub fn failed(&self, active: Tally) {
        let mut state = self.state.lock();
        if self.streak.fetch_add(1, Relaxed) == 0 {
            *state = State {
                baseline: active,
                ..State::default()
            };
        }
    }

    /// Whether one more request may go to the candidate. It may be using up a probe.
    pub fn admits(&self, active: impl FnOnce() -> Tally, now: impl FnOnce() -> Instant) -> bool {
        if self.streak.load(Relaxed) < STREAK {
            return true;
        }
        let mut state = self.state.lock();
        if state.judge(active()) == Some(false) {
            (state.cut_at, state.next_probe) = (None, None);
            return true;
        }
        let now = now();
        state.cut_at.get_or_insert(now);
        let due = *state.next_probe.get_or_insert(now + FIRST_PAUSE);
        let probe = now >= due && state.probes < PROBES;
        if probe {
            state.probes += 1;
            state.next_probe = Some(now + FIRST_PAUSE * 3u32.pow(state.probes));
        }
        probe
    }

    fn cut_at(&self) -> Option<Instant> {
        (self.streak.load(Relaxed) >= STREAK).then(|| self.state.lock().cut_at)?
    }

    pub fn is_open(&self) -> bool {
        self.cut_at().is_some()
    }

    /// Open for longer than a burst lasts, while the active generation is known to be well.
    pub fn is_tripped(&self, active: Tally, now: Instant) -> bool {
        self.cut_at().is_some_and(|at| now >= at + REPORT_AFTER)
            && self.state.lock().judge(active) == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Run {
        harmed: u32,
        ever_tripped: bool,
        open_at_end: bool,
    }

    /// A request each 10 ms for an hour, of which each `every`th has the candidate's bucket.
    fn run(
        every: u32,
        candidate_fails: impl Fn(u32) -> bool,
        active_fails: impl Fn(u32) -> bool,
    ) -> Run {
        let (breaker, start) = (Breaker::default(), Instant::now());
        let (mut active, mut harmed, mut ever_tripped) = (Tally::default(), 0, false);
        for step in 0..360_000 {
            let now = start + Duration::from_millis(10) * step;
            if step % every != 0 || !breaker.admits(|| active, || now) {
                active.attempts += 1;
                active.errors += u64::from(active_fails(step));
            } else if candidate_fails(step) {
                harmed += 1;
                breaker.failed(active);
            } else {
                breaker.succeeded();
            }
            ever_tripped |= breaker.is_tripped(active, now);
        }
        Run {
            harmed,
            ever_tripped,
            open_at_end: breaker.is_open(),
        }
    }

    #[test]
    fn a_candidate_that_always_fails_harms_at_most_25_requests_at_any_weight() {
        for every in [1, 2, 100] {
            let run = run(every, |_| true, |step| step % 19 == 7);
            assert!(run.harmed <= 25, "{} at 1/{every}", run.harmed);
            assert!(run.ever_tripped && run.open_at_end);
        }
    }

    #[test]
    fn an_outage_of_both_generations_trips_nothing() {
        let outage = |step| (1000..9000).contains(&step);
        for every in [1, 2, 100] {
            let run = run(every, outage, outage);
            assert!(!run.ever_tripped && !run.open_at_end, "1/{every}");
        }
    }

    #[test]
    fn bursts_trip_nothing() {
        let run = run(2, |step| step % 1000 < 50, |_| false);
        assert!(!run.ever_tripped && !run.open_at_end);
    }
}
