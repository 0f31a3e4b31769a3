//! Decides when a second opinion is worth its load.
//!
//! An opinion that saves a request costs the active generation no more than it carried before the
//! rollout. One that only agrees is waste, so asking slows down where both sides keep agreeing.

use std::collections::BTreeMap;

use crate::{
    protocol::{Opinion, UserId},
    requests::users::EndpointIndex,
    values::{Span, Timestamp},
};

/// After this many agreements in a row on an endpoint, it is asked about only now and then.
const ENDPOINT_AGREEMENTS: u32 = 16;
const ENDPOINT_PAUSE: Span = Span::from_millis(200);
/// Likewise for one user who repeats one request, so that a loop costs other users no opinion.
const REQUEST_AGREEMENTS: u32 = 2;
const REQUEST_PAUSE: Span = Span::from_secs(10);
const REQUESTS_KEPT: usize = 256;
/// An opinion in the guard saves nobody, so an endpoint gets at most one in this time.
const EVIDENCE_PAUSE: Span = Span::from_millis(50);

/// Whether to ask for a second opinion.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Asking {
    Ask,
    /// Both sides have kept agreeing, so the opinion is taken to be [`Opinion::Same`].
    Agreed,
    Skip,
}

/// What an opinion is asked about.
#[derive(Debug, Clone, Copy)]
pub(super) struct Subject {
    pub endpoint: EndpointIndex,
    /// Agreeing on what does not exist says nothing about errors, so they are counted apart.
    pub is_error: bool,
    /// The user together with the path and the query.
    pub request: UserId,
}

#[derive(Debug, Clone, Copy, Default)]
struct Agreements {
    in_a_row: u32,
    asked_at: Option<Timestamp>,
}

impl Agreements {
    fn was_asked_within(&self, pause: Span, now: Timestamp) -> bool {
        self.asked_at.is_some_and(|at| now - at < pause)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Opinions {
    endpoints: BTreeMap<(EndpointIndex, bool), Agreements>,
    requests: BTreeMap<(UserId, bool), Agreements>,
}

impl Opinions {
    pub fn asking(&mut self, subject: Subject, can_save: bool, now: Timestamp) -> Asking {
        let endpoint = self.endpoints.entry((subject.endpoint, subject.is_error));
        let endpoint = endpoint.or_default();
        let request = self.requests.get_mut(&(subject.request, subject.is_error));
        let is_settled = |one: &Agreements, agreements, pause| {
            one.in_a_row >= agreements && one.was_asked_within(pause, now)
        };
        if is_settled(endpoint, ENDPOINT_AGREEMENTS, ENDPOINT_PAUSE)
            || (request.as_deref())
                .is_some_and(|one| is_settled(one, REQUEST_AGREEMENTS, REQUEST_PAUSE))
        {
            return Asking::Agreed;
        }
        if !can_save && endpoint.was_asked_within(EVIDENCE_PAUSE, now) {
            return Asking::Skip;
        }
        for asked in request.into_iter().chain([endpoint]) {
            asked.asked_at = Some(now);
        }
        Asking::Ask
    }

    pub fn heard(&mut self, subject: Subject, opinion: Opinion, now: Timestamp) {
        let key = (subject.request, subject.is_error);
        let endpoint = self.endpoints.entry((subject.endpoint, subject.is_error));
        let endpoint = endpoint.or_default();
        if opinion == Opinion::Better {
            endpoint.in_a_row = 0;
            self.requests.remove(&key);
            return;
        }
        if self.requests.len() >= REQUESTS_KEPT {
            self.requests.clear();
        }
        let request = self.requests.entry(key).or_default();
        if request.in_a_row == 0 {
            endpoint.in_a_row = endpoint.in_a_row.saturating_add(1);
        }
        request.in_a_row = request.in_a_row.saturating_add(1);
        request.asked_at = Some(now);
    }
}
