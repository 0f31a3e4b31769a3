//! One request's attempts: make one, count it, and retry where that is safe.

use http::StatusCode;
use quorate_policies::protocol::{Ending, Reply};

use super::{
    Route, Rules, needs::Needs, observing::Sender, origin::Origin, placement::Search,
    second_opinion::Purpose,
};
use crate::{
    metrics::Event,
    relay::{Call, OnOverdue, Refusal, RequestHeader},
    table::Target,
    trace::Record,
};

pub struct RoutedRequest<'a> {
    pub call: &'a mut Call,
    pub rules: &'a Rules,
    pub route: &'a Route,
    pub origin: &'a Origin,
    pub needs: Needs<'a>,
    pub record: &'a mut Record,
    pub search: Search,
    /// Set if the config's watch is to learn from the present attempt.
    pub watched: Option<Sender<'a>>,
    /// The client gets a second opinion in place of the candidate's answer.
    pub is_saved: bool,
}

/// Why an attempt gave the client nothing.
pub(super) enum AttemptFailure {
    /// Nothing executed, so any request may go elsewhere.
    Unexecuted,
    /// It may have executed.
    Broken(Refusal),
    Final(Refusal),
}

impl<'a> RoutedRequest<'a> {
    pub fn new(
        call: &'a mut Call,
        rules: &'a Rules,
        route: &'a Route,
        origin: &'a Origin,
        needs: Needs<'a>,
        record: &'a mut Record,
    ) -> Self {
        let search = Search::default();
        Self {
            call,
            rules,
            route,
            origin,
            needs,
            record,
            search,
            watched: None,
            is_saved: false,
        }
    }

    /// An error is what the client has yet to be told.
    pub async fn run(&mut self) -> Result<(), Refusal> {
        let (settings, mut replays) = (&self.route.settings, 0);
        loop {
            let admission = self.place().await?;
            (self.record.bucket, self.record.fallback) = (admission.bucket, admission.fallback);
            let target = admission.holder;
            let Err(failure) = self.attempt(&target).await else {
                return Ok(());
            };
            let in_time = self.record.started.elapsed() < settings.retry_deadline.duration();
            let unavailable =
                |code, detail| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, code, detail);
            match failure {
                AttemptFailure::Unexecuted if !self.call.can_replay() => {
                    let detail =
                        "nothing ran, but the body is too long to send again; repeat the request";
                    return Err(unavailable("body_not_replayable", detail));
                }
                AttemptFailure::Unexecuted if !in_time => {
                    let detail = "no instance took the request in time; nothing ran";
                    return Err(unavailable("retry_deadline", detail));
                }
                AttemptFailure::Unexecuted => {}
                AttemptFailure::Broken(refusal)
                    if in_time
                        && replays < settings.retries
                        && self.call.request().method.is_idempotent()
                        && self.call.can_replay()
                        && target.served.take_retry() =>
                {
                    replays += 1;
                    self.search.last_resort = Some(refusal);
                }
                AttemptFailure::Broken(refusal) | AttemptFailure::Final(refusal) => {
                    return Err(refusal);
                }
            }
            self.search.tried.push_back(target);
        }
    }

    async fn attempt(&mut self, target: &Target) -> Result<(), AttemptFailure> {
        let (route, config) = (self.route, &self.route.selection.config);
        let _in_flight = target.holder.instance.enter();
        if !self.record.attempts.is_empty() {
            config.meter.count(Event::Retry);
        }
        self.watched = config.watch.watches_next().then(|| self.sender());
        let purpose = self.opinion_purpose(target);
        if purpose == Some(Purpose::Saving) {
            self.call.withhold_informational();
        }
        let mut note_overdue = self.watched.map(|sender| {
            let mut is_noted = false;
            move |request: &RequestHeader| {
                if !std::mem::replace(&mut is_noted, true) {
                    let reply = Reply::new(Ending::Overdue, None, Reply::OVERDUE);
                    sender.note(request, target, reply, None, false);
                }
            }
        });

        let exchange = self.exchange(target, &route.timeouts, lend(&mut note_overdue));
        let mut exchange = exchange.await;
        let Some(mut reply) = exchange.reply else {
            return exchange.answer.map(drop);
        };
        target.served.meter.attempted(reply.wait());
        // A success is counted once its body has ended, and anything else at once.
        let is_open = matches!(reply.ending, Ending::Status(200..300));
        if !is_open {
            if self.watched.is_some() {
                self.mark_intended(target, &mut reply);
            }
            let has_run = !matches!(exchange.answer, Err(AttemptFailure::Unexecuted));
            reply.intended &= has_run;
            match purpose.filter(|_| has_run && reply.invites_opinion()) {
                Some(purpose) => {
                    match Box::pin(self.second_opinion(target, exchange, reply, purpose)).await {
                        Some(first) => exchange = first,
                        None => return Ok(()),
                    }
                }
                None => self.count(target, reply, None),
            }
        }
        let answer = exchange.answer.map_err(|failure| match failure {
            AttemptFailure::Broken(refusal) if reply.intended => AttemptFailure::Final(refusal),
            failure => failure,
        })?;
        let uncounted = is_open.then(|| (reply, lend(&mut note_overdue)));
        self.pass_on(target, answer, exchange.ended_at, uncounted)
            .await;
        Ok(())
    }
}

fn lend(on_overdue: &mut Option<impl FnMut(&RequestHeader)>) -> OnOverdue<'_> {
    on_overdue.as_mut().map(|on_overdue| on_overdue as _)
}
