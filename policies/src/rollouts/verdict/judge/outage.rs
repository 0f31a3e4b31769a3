//! Recognises, during the guard, an outage that would hit the predecessor just the same.
//!
//! The predecessor serves nobody then, so its only evidence is the second opinions on GETs. While it
//! fails those too, a dependency is down, and errors on endpoints that cannot be asked are excused.

use std::collections::BTreeMap;

use crate::{
    protocol::Opinion,
    requests::users::EndpointIndex,
    values::{Span, Timestamp},
};

/// What is left of the counts after each slot, which makes them cover about five seconds.
const DECAY: f64 = 0.95;
/// On a quiet endpoint they cover this many requests, however long ago those were.
const LEAST_KEPT: f64 = 8.0;
/// The share of an endpoint's requests that must fail on both sides, beyond twice what is usual.
const SHARED: f64 = 0.05;
const AGREEMENTS: f64 = 2.5;
/// An outage is taken to go on for this long after its last sign.
const LINGERS: Span = Span::from_secs(10);

#[derive(Debug, Clone, Copy, Default)]
struct Counts {
    seen: f64,
    errors: f64,
    asked: f64,
    agreed: f64,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Outage {
    endpoints: BTreeMap<EndpointIndex, Counts>,
    seen_at: Option<Timestamp>,
}

impl Outage {
    /// Counts an attempt on an endpoint whose error rate was `usual` on the baseline.
    pub fn add(
        &mut self,
        endpoint: EndpointIndex,
        is_error: bool,
        opinion: Option<Opinion>,
        usual: f64,
        now: Timestamp,
    ) {
        let counts = self.endpoints.entry(endpoint).or_default();
        let opinion = opinion.filter(|_| is_error);
        counts.seen += 1.0;
        counts.errors += f64::from(is_error);
        counts.asked += f64::from(opinion.is_some());
        counts.agreed += f64::from(opinion == Some(Opinion::Same));
        let shared = (counts.agreed / counts.asked.max(1.0)).min(counts.errors / counts.seen);
        if counts.agreed >= AGREEMENTS && shared >= SHARED + 2.0 * usual {
            self.seen_at = Some(now);
        }
    }

    pub fn close_slot(&mut self) {
        for counts in self.endpoints.values_mut() {
            if counts.seen > LEAST_KEPT {
                counts.seen *= DECAY;
                counts.errors *= DECAY;
                counts.asked *= DECAY;
                counts.agreed *= DECAY;
            }
        }
    }

    pub fn is_on(&self, now: Timestamp) -> bool {
        self.seen_at.is_some_and(|at| now - at <= LINGERS)
    }

    /// Whether an outage explains faults on `endpoint`. It does not where the predecessor has been
    /// asked and has nearly always done better.
    pub fn excuses(&self, endpoint: EndpointIndex, now: Timestamp) -> bool {
        let is_refuted = |one: &Counts| one.asked >= 10.0 && one.agreed < SHARED * one.asked;
        self.is_on(now) && !self.endpoints.get(&endpoint).is_some_and(is_refuted)
    }
}
