//! One attempt up to its response header: stamp the request, send it, and verify the echo.

use std::time::Instant;

use http::{HeaderValue, StatusCode};
use quorate_api::headers::{BOOT, DIGEST, GENERATION, INSTANCE, REFUSED};
use quorate_policies::{
    protocol::{Ending, Reply},
    requests::{Attestation, Stamp},
};

use super::attempts::{AttemptFailure, RoutedRequest};
use crate::{
    metrics::Event,
    relay::{Answer, Edit, Failure, OnOverdue, Refusal, ResponseHeader, Timeouts},
    table::Target,
    trace::TRACEPARENT,
};

pub(super) struct Exchange<'t> {
    /// Only an attested response gets here.
    pub answer: Result<Answer<'t>, AttemptFailure>,
    /// Unset if the exchange says nothing about the generation.
    pub reply: Option<Reply>,
    pub ended_at: Instant,
}

impl RoutedRequest<'_> {
    pub(super) async fn exchange<'t>(
        &mut self,
        target: &'t Target,
        timeouts: &Timeouts,
        mut on_overdue: OnOverdue<'_>,
    ) -> Exchange<'t> {
        let Target { served, holder } = target;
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
        let sent = self
            .call
            .send(upstream, timeouts, &edits, &mut on_overdue)
            .await;
        drop(edits);
        let ended_at = Instant::now();
        let (ending, answer) = match sent {
            Ok(answer) => match self.verify(target, answer.head()) {
                Ok(()) => (
                    Some(Ending::Status(answer.head().status.as_u16())),
                    Ok(answer),
                ),
                Err(AttemptFailure::Final(refusal)) => {
                    let ending = Ending::Status(refusal.status.as_u16());
                    (Some(ending), Err(AttemptFailure::Final(refusal)))
                }
                Err(failure) => (None, Err(failure)),
            },
            Err(failure) => (
                self.ending_of(target, &failure),
                Err(self.failed(target, &failure)),
            ),
        };
        let wait = self.call.waited(began, ended_at);
        Exchange {
            reply: ending.map(|ending| Reply::new(ending, None, wait)),
            answer,
            ended_at,
        }
    }

    fn ending_of(&self, target: &Target, failure: &Failure) -> Option<Ending> {
        // Looking again for an instance that is known to be down is no new evidence.
        let is_known = || target.holder.instance.is_down() && self.record.attempts.len() > 1;
        match failure {
            Failure::Unreached(_) if is_known() => None,
            Failure::Unreached(_) | Failure::Broken(_) => Some(Ending::Dropped),
            Failure::TimedOut => Some(Ending::TimedOut),
            Failure::ClientGone if self.call.has_uploaded() => Some(Ending::Abandoned),
            _ => None,
        }
    }

    fn failed(&mut self, target: &Target, failure: &Failure) -> AttemptFailure {
        let instance = &target.holder.instance;
        self.record.end_attempt(failure.code());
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
    fn verify(&mut self, target: &Target, head: &ResponseHeader) -> Result<(), AttemptFailure> {
        let (Target { served, holder }, meter) = (target, &self.route.selection.config.meter);
        self.record.note_status(head.status);
        if head.status == StatusCode::MISDIRECTED_REQUEST && head.headers.contains_key(REFUSED) {
            holder.refused(&head.headers);
            meter.count(Event::FenceRefusal);
            self.record.end_attempt("fence_refusal");
            self.search.was_refused = true;
            return Err(AttemptFailure::Unexecuted);
        }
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
