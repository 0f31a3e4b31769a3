//! What one endpoint's answers are like on the baseline: their kind, their bodies and their speed.

use std::{collections::BTreeMap, time::Duration};

use super::fault::Fault;
use crate::protocol::{Body, Ending, Reply, Traffic, bucket_end};

/// The latencies forget half of themselves whenever there are more than this many.
const LATENCIES_KEPT: u64 = 10_000;

#[derive(Debug, Clone, Default)]
pub(super) struct Profile {
    answers: u32,
    successes: u32,
    redirects: u32,
    denials: u32,
    /// Of the successes whose body is known.
    bodies: BTreeMap<Body, u32>,
    latencies: Traffic,
    p99: Duration,
}

impl Profile {
    /// Only successes that did the endpoint's work are compared, which a 304 did not.
    pub fn is_timed(reply: Reply) -> bool {
        matches!(reply.ending, Ending::Status(200..300))
    }

    pub fn count_answer(&mut self, reply: Reply) {
        if reply.is_success() || reply.is_refusal() {
            self.answers = self.answers.saturating_add(1);
            self.successes = self.successes.saturating_add(reply.is_success().into());
            self.redirects = self.redirects.saturating_add(reply.is_redirect().into());
            self.denials = self.denials.saturating_add(reply.is_denial().into());
        }
        if let Some(body) = reply.body.filter(|_| reply.is_success()) {
            let count = self.bodies.entry(body).or_default();
            *count = count.saturating_add(1);
        }
    }

    pub fn count_latency(&mut self, reply: Reply) {
        if !Self::is_timed(reply) {
            return;
        }
        let latencies = &mut self.latencies;
        latencies.record(reply);
        if latencies.requests > LATENCIES_KEPT {
            *latencies = latencies.halved();
        }
        if latencies.requests < 100 || latencies.requests.is_multiple_of(16) {
            self.p99 = latencies.p99_bucket().map(bucket_end).unwrap_or_default();
        }
    }

    pub fn has_redirected(&self) -> bool {
        self.redirects > 0
    }

    pub fn has_succeeded(&self) -> bool {
        self.successes > 0
    }

    /// The most common body that is not empty.
    pub fn usual_body(&self) -> Option<Body> {
        let bodies = self.bodies.iter().filter(|(body, _)| **body != Body::Empty);
        Some(*bodies.max_by_key(|(_, count)| **count)?.0)
    }

    /// The share of users who get the answer that `change` takes away, on the low side while there
    /// have been few.
    pub fn share_before(&self, change: Fault) -> f64 {
        let count = |body| f64::from(*self.bodies.get(&body).unwrap_or(&0));
        let known: f64 = self.bodies.values().copied().map(f64::from).sum();
        let (answers, successes) = (f64::from(self.answers), f64::from(self.successes));
        let (part, whole) = match change {
            Fault::Refused => (successes, answers),
            Fault::Rejected => (f64::from(self.redirects), answers),
            Fault::Opened => (f64::from(self.denials), answers),
            Fault::Emptied => (known - count(Body::Empty), known),
            _ => (self.usual_body().map_or(0.0, count), known),
        };
        part / (whole + 2.0)
    }

    pub fn p99(&self) -> Duration {
        self.p99
    }

    /// The latency that counts as slow. Load shifts latency too, so the margin is wider against a
    /// baseline that was measured at another time, or on few requests.
    pub fn slow_after(&self, is_guard: bool) -> Option<Duration> {
        let (factor, margin) = match self.latencies.requests {
            ..10 => return None,
            100.. if !is_guard => (1.5, 5),
            _ => (2.0, 50),
        };
        Some(self.past_p99(factor, margin))
    }

    /// The latency that no warm-up explains.
    pub fn very_slow_after(&self) -> Option<Duration> {
        let limit = self.past_p99(8.0, 250).min(self.past_p99(3.0, 4000));
        (self.latencies.requests >= 3).then_some(limit)
    }

    fn past_p99(&self, factor: f64, margin_ms: u64) -> Duration {
        (self.p99.mul_f64(factor)).max(self.p99 + Duration::from_millis(margin_ms))
    }
}
