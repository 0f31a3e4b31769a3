//! Estimates how long a rollout will take, from its bakes and the config's recent traffic.

use super::{Config, rollout::Rollout};
use crate::values::{Span, Timestamp, Weight};

/// Past this age, the older half of the measurement is forgotten.
const WINDOW: Span = Span::from_secs(600);

/// The requests that routers have reported for all generations. It is not stored.
#[derive(Debug, Default)]
pub(super) struct RequestRate {
    since: Option<Timestamp>,
    requests: f64,
}

impl RequestRate {
    pub fn tick(&mut self, now: Timestamp) {
        let since = self.since.get_or_insert(now);
        let age = now - *since;
        if age > WINDOW {
            *since = *since + Span::from_millis(age.millis() / 2);
            self.requests /= 2.0;
        }
    }

    pub fn per_second(&self, now: Timestamp) -> f64 {
        let age = now - self.since.unwrap_or(now);
        self.requests / age.duration().as_secs_f64().max(1.0)
    }
}

/// What is left of a rollout before its promotion.
pub(super) struct Forecast {
    pub bakes: Span,
    /// The further wait for the minimum sample. Unset if no requests come.
    pub sample: Option<Span>,
}

impl Forecast {
    /// `stages` are the length and the weight of each stage to come. The last weight stays until
    /// the `missing` requests have come.
    pub fn new(
        stages: impl Iterator<Item = (Span, Weight)>,
        missing: u64,
        per_second: f64,
    ) -> Self {
        let (mut bakes, mut missing, mut flow) = (Span::ZERO, missing as f64, 0.0);
        for (lasts, weight) in stages {
            flow = per_second * weight.fraction();
            missing -= flow * lasts.duration().as_secs_f64();
            bakes = bakes + lasts;
        }
        let seconds = if missing > 0.0 { missing / flow } else { 0.0 };
        // A wait of over a year, or an endless one, says only that no requests come.
        let sample = (seconds < 365.0 * 86_400.0).then(|| Span::from_secs(seconds.ceil() as u64));
        Self { bakes, sample }
    }

    /// Rounded up to minutes where seconds would only pretend to be exact.
    pub fn total(&self) -> Option<Span> {
        let seconds = (self.bakes + self.sample?).millis().div_ceil(1000);
        let step = if seconds > 120 { 60 } else { 1 };
        Some(Span::from_secs(seconds.next_multiple_of(step)))
    }
}

impl Config {
    pub fn count_requests(&mut self, requests: u64) {
        self.request_rate.requests += requests as f64;
    }

    /// How long the rollout will take to promote, unless a person or a lack of traffic decides that.
    pub(super) fn estimate(&self, rollout: &Rollout, now: Timestamp) -> Option<Span> {
        let plan = rollout.plan();
        let ahead = plan.stages().get(rollout.stages_begun().len()..)?;
        let awaits_person = rollout.paused().is_some_and(|pause| !pause.for_traffic)
            || rollout.awaits_approval()
            || self.holding_lock().is_some()
            || rollout.is_manual()
            || ahead.iter().any(|one| one.manual);
        if awaits_person || rollout.is_promoted() {
            return None;
        }
        let bake = rollout.stage().map_or(Span::ZERO, |stage| stage.bake);
        let present = (rollout.remaining(now).unwrap_or(bake), rollout.effective());
        let window = plan.quorum.health_window;
        let ahead = ahead.iter().map(|one| (one.bake + window, one.weight));
        let missing = self
            .sample_doubt(rollout)
            .map_or(0, |doubt| doubt.need - doubt.have);
        let stages = [present].into_iter().chain(ahead);
        let forecast = Forecast::new(stages, missing, self.request_rate.per_second(now));
        forecast.total().filter(|total| *total > Span::ZERO)
    }
}
