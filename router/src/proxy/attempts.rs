//! One request's attempts: stamp, send, verify the echo, and retry where that is safe.

use std::time::{Duration, Instant};

use http::{HeaderValue, StatusCode};
use quorate_api::headers::{BOOT, DIGEST, GENERATION, INSTANCE, REFUSED};
use quorate_policies::requests::{Attestation, Stamp};

use super::{Route, Rules, needs::Needs, origin::Origin, placement::Search};
use crate::{
    metrics::Event,
    relay::{Answer, Call, Edit, Failure, Refusal, ResponseHeader},
    table::Target,
    trace::{Record, TRACEPARENT},
};

pub struct RoutedRequest<'a> {
    pub call: &'a mut Call,
    pub rules: &'a Rules,
    pub route: &'a Route,
    pub origin: &'a Origin,
    pub needs: Needs<'a>,
    pub record: &'a mut Record,
    pub search: Search,
}

/// Why an attempt gave the client nothing.
enum AttemptFailure {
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
        let Target { served, holder } = target;
        let _in_flight = holder.instance.enter();
        if !self.record.attempts.is_empty() {
            self.route.selection.config.meter.count(Event::Retry);
        }
        let began = self.record.begin_attempt(target);
        let parent = self.record.traceparent();
        let mut edits = Vec::with_capacity(14);
        edits.extend([
            Edit::set(GENERATION, &served.stamp.generation),
            Edit::set(DIGEST, &served.stamp.digest),
            Edit::set(INSTANCE, &holder.instance.name_field),
            Edit::remove(BOOT),
            Edit::remove(REFUSED),
        ]);
        edits.extend(parent.as_ref().map(|parent| Edit::set(TRACEPARENT, parent)));
        self.origin.edits(&mut edits);
        let upstream = &holder.instance.upstream;
        let sent = self.call.send(upstream, &self.route.timeouts, &edits).await;
        drop(edits);
        let answer = sent.map_err(|failure| self.failed(target, began, &failure))?;
        let now = Instant::now();
        self.verify(target, &answer, now - began)?;
        served
            .meter
            .responded(answer.head().status, now - self.record.started);
        self.pass_on(target, answer).await;
        Ok(())
    }

    fn failed(&mut self, target: &Target, began: Instant, failure: &Failure) -> AttemptFailure {
        let instance = &target.holder.instance;
        self.record.end_attempt(failure.code());
        // Looking again for an instance that is known to be down is no new evidence.
        let known = matches!(failure, Failure::Unreached(_))
            && instance.is_down()
            && self.record.attempts.len() > 1;
        if failure.is_upstreams_fault() && !known {
            target.served.meter.attempted(began.elapsed());
            self.route.selection.judge(target, true);
        }
        match failure {
            Failure::Unreached(_) => {
                instance.mark_down(failure);
                AttemptFailure::Unexecuted
            }
            Failure::Broken(_) => AttemptFailure::Broken(failure.into()),
            Failure::TimedOut => {
                instance.mark_suspect();
                AttemptFailure::Final(failure.into())
            }
            _ => AttemptFailure::Final(failure.into()),
        }
    }

    /// Lets only an attested response through.
    fn verify(
        &mut self,
        target: &Target,
        answer: &Answer,
        latency: Duration,
    ) -> Result<(), AttemptFailure> {
        let Target { served, holder } = target;
        let (head, meter) = (answer.head(), &self.route.selection.config.meter);
        if head.status == StatusCode::MISDIRECTED_REQUEST && head.headers.contains_key(REFUSED) {
            holder.refused(&head.headers);
            meter.count(Event::FenceRefusal);
            self.record.end_attempt("fence_refusal");
            self.search.was_refused = true;
            return Err(AttemptFailure::Unexecuted);
        }
        served.meter.attempted(latency);
        let refusal = match attestation(&served.stamp, head) {
            Attestation::Attested => return Ok(()),
            Attestation::Unattested => {
                let status = Some(head.status).filter(|status| status.as_u16() >= 400);
                let detail = "the instance answered without the fence's echo";
                Refusal::new(
                    status.unwrap_or(StatusCode::BAD_GATEWAY),
                    "unattested",
                    detail,
                )
            }
            Attestation::Violation => {
                holder.instance.quarantine();
                meter.count(Event::Violation);
                let (name, generation) = (&holder.instance.name, served.generation);
                tracing::error!(
                    "{name} is quarantined: its echo differs from generation {generation}'s stamp"
                );
                let detail =
                    "the instance answered from another generation, so its response is withheld";
                Refusal::new(StatusCode::BAD_GATEWAY, "mixed_generation", detail)
            }
        };
        self.record.end_attempt(refusal.code);
        self.route
            .selection
            .judge(target, refusal.status.is_server_error());
        Err(AttemptFailure::Final(refusal))
    }
}

fn attestation(stamp: &Stamp<HeaderValue>, response: &ResponseHeader) -> Attestation {
    let stamp = Stamp {
        generation: &stamp.generation,
        digest: &stamp.digest,
    };
    stamp.verify(Stamp {
        generation: response.headers.get_all(GENERATION),
        digest: response.headers.get_all(DIGEST),
    })
}
