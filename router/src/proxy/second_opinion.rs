//! Asks the generation before the judged one about a request that the judged one has failed.
//!
//! In a canary, a good second answer goes to the client in place of the first. In the guard it is
//! evidence only, since the predecessor is no longer what the client should get.

use std::sync::Arc;

use http::Method;
use quorate_policies::{
    protocol::{Opinion, Reply},
    requests::Asking,
    values::Span,
};

use super::{
    attempts::{AttemptFailure, RoutedRequest},
    exchange::Exchange,
};
use crate::{
    metrics::Event,
    relay::Timeouts,
    table::{GenerationHolder, Target},
    trace::SET_ASIDE,
};

/// How long the client waits for a second opinion that may save it, and for one that cannot.
const WAIT_TO_SAVE: Span = Span::from_secs(10);
const WAIT_FOR_EVIDENCE: Span = Span::from_secs(2);
/// How many holders are tried, for as long as none has executed the request.
const HOLDERS_TRIED: usize = 3;

/// What a second opinion about an attempt would be for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Saving,
    Evidence,
}

impl RoutedRequest<'_> {
    /// Whether this request may be repeated on another generation than `target`'s, and what for.
    pub(super) fn opinion_purpose(&self, target: &Target) -> Option<Purpose> {
        let settings = &self.route.settings;
        let is_repeatable = self.watched.is_some()
            && matches!(self.call.request().method, Method::GET | Method::HEAD)
            && !self.call.has_body()
            && self.needs.requirement.is_none()
            && settings.second_opinion
            && settings.fallback;
        let view = is_repeatable.then(|| self.route.selection.view.load())?;
        let generation = target.served.generation;
        match view.routing.judged() == Some(generation) {
            true if view.routing.predecessor_in_guard.is_some() => Some(Purpose::Evidence),
            true => Some(Purpose::Saving),
            // The candidate may have been stopped while this request was under way.
            false => view
                .routing
                .revoked
                .contains(&generation)
                .then_some(Purpose::Saving),
        }
    }

    /// Counts the `first` exchange, which ended in `reply`, together with a second opinion on it.
    /// Gives it back, unless the client has had the second answer in its place.
    pub(super) async fn second_opinion<'t>(
        &mut self,
        target: &Target,
        first: Exchange<'t>,
        reply: Reply,
        purpose: Purpose,
    ) -> Option<Exchange<'t>> {
        let (route, sender) = (self.route, self.sender());
        let (watch, meter) = (&route.selection.config.watch, &route.selection.config.meter);
        let asking =
            watch.with(|watch, now| watch.asking(&sender.asked(self.call.request()), reply, now));
        let mut opinion = (asking == Asking::Agreed).then_some(Opinion::Same);
        let limit = match purpose {
            Purpose::Saving => WAIT_TO_SAVE,
            Purpose::Evidence => WAIT_FOR_EVIDENCE,
        };
        let timeouts = Timeouts {
            response: route.timeouts.response.min(limit),
            ..route.timeouts
        };
        let mut tried = Vec::new();
        while asking == Asking::Ask
            && tried.len() < HOLDERS_TRIED
            && let Some(other) = self.baseline_holder(target, purpose, &tried)
        {
            if first.answer.is_ok() {
                self.record.end_attempt("replaced");
            }
            self.call.withhold_informational();
            tried.push(other.holder.clone());
            let _in_flight = other.holder.instance.enter();
            let second = self.exchange(&other, &timeouts, None).await;
            if matches!(second.answer, Err(AttemptFailure::Unexecuted)) {
                self.record.end_attempt(SET_ASIDE);
                continue;
            }
            meter.count(Event::SecondOpinion);
            let attested = second
                .reply
                .filter(|reply| second.answer.is_ok() || reply.is_error());
            opinion = attested.and_then(|second| {
                let asked = sender.asked(self.call.request());
                watch.with(|watch, now| watch.compare(&asked, reply, second, now))
            });
            if let (Ok(answer), Some(Opinion::Better), Purpose::Saving) =
                (second.answer, opinion, purpose)
            {
                drop(first);
                self.count(target, reply, opinion);
                meter.count(Event::Saved);
                (self.record.fallback, self.is_saved) = (true, true);
                self.pass_on(&other, answer, second.ended_at, None).await;
                return None;
            }
            self.record.end_attempt(SET_ASIDE);
            break;
        }
        self.count(target, reply, opinion);
        Some(first)
    }

    /// A holder of the generation that `first`'s is compared with. As evidence, the same instance
    /// says most, since it shares the trouble of its host.
    fn baseline_holder(
        &self,
        first: &Target,
        purpose: Purpose,
        tried: &[Arc<GenerationHolder>],
    ) -> Option<Target> {
        let view = self.route.selection.view.load();
        let generation = match purpose {
            Purpose::Saving => view.routing.active,
            Purpose::Evidence => view.routing.predecessor_in_guard,
        };
        let generation = generation.filter(|one| *one != first.served.generation)?;
        let holders = view.holders.get(&generation)?;
        let is_usable = |holder: &Arc<GenerationHolder>| {
            !holder.is_doubtful()
                && !holder.instance.is_quarantined()
                && !tried.iter().any(|one| Arc::ptr_eq(one, holder))
        };
        let is_beside = |holder: &Arc<GenerationHolder>| {
            Arc::ptr_eq(&holder.instance, &first.holder.instance) && is_usable(holder)
        };
        let beside = (purpose == Purpose::Evidence).then(|| holders.pick(is_beside));
        Some(Target {
            holder: beside
                .flatten()
                .or_else(|| holders.pick(is_usable))?
                .clone(),
            served: view.served.get(&generation)?.clone(),
        })
    }
}
