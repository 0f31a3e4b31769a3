//! Passes an attested response to the client, and judges how it ended.

use http::{StatusCode, header};
use quorate_api::headers::{BOOT, DIGEST, GENERATION, INSTANCE, REFUSED, REQUEST_ID};

use super::{attempts::RoutedRequest, caching};
use crate::{
    metrics::Event,
    relay::{Answer, Edit},
    table::Target,
    trace::CUT,
};

/// Unknown, deadline exceeded, unimplemented, internal, unavailable and data loss.
const GRPC_SERVER_ERRORS: [u8; 6] = [2, 4, 12, 13, 14, 15];

impl RoutedRequest<'_> {
    pub(super) async fn pass_on(&mut self, target: &Target, answer: Answer<'_>) {
        let Target { served, holder } = target;
        let (selection, head) = (&self.route.selection, answer.head());
        let status = head.status;
        let (split, active) = {
            let routing = &selection.view.load().routing;
            (routing.is_split(), routing.active)
        };
        let pin = (!status.is_server_error() && !self.record.fallback).then_some(served.generation);
        let cookies = self.needs.cookies(self.route, pin, self.origin.secure);
        let own_vary = self.route.sources.vary[usize::from(split)].as_ref();
        let merged_vary = caching::merged_vary(&head.headers, own_vary);
        let shareable = active == Some(served.generation) && cookies.is_empty();
        let private = (!shareable)
            .then(|| caching::private(&head.headers))
            .flatten();
        let if_trusted = |value| self.origin.trusted.then_some(value);

        self.record.conclude(status, Some(CUT));
        let mut edits = Vec::with_capacity(12);
        edits.extend([
            Edit::set(GENERATION, &served.stamp.generation),
            Edit::set(DIGEST, if_trusted(&served.stamp.digest)),
            Edit::set(INSTANCE, if_trusted(&holder.instance.name_field)),
            Edit::set(BOOT, if_trusted(&holder.instance.boot_field)),
            Edit::remove(REFUSED),
            Edit::set(REQUEST_ID, &self.origin.request_id),
            Edit::set(header::VARY, merged_vary.as_ref().or(own_vary)),
        ]);
        edits.extend(
            cookies
                .iter()
                .map(|cookie| Edit::append(header::SET_COOKIE, cookie)),
        );
        if let Some(private) = &private {
            edits.push(Edit::set(header::CACHE_CONTROL, private));
            edits.extend(caching::OVERRIDES.map(Edit::remove));
        }
        if self.record.fallback {
            selection.config.meter.count(Event::Fallback);
        }
        if status.is_server_error() {
            selection.judge(target, true);
        }

        let ending = tokio::select! {
            biased;
            ending = self.call.forward(answer, &edits) => Some(ending),
            () = served.ended.cancelled() => None,
        };
        drop(edits);
        let (code, failed) = match ending {
            Some(Ok(Some(grpc))) if GRPC_SERVER_ERRORS.contains(&grpc) => {
                (Some("grpc_error"), true)
            }
            Some(Ok(_)) => (None, false),
            // Tunnels often end with a reset, and that says nothing about the generation.
            Some(Err(failure)) => (
                Some(failure.code()),
                failure.is_upstreams_fault() && status != StatusCode::SWITCHING_PROTOCOLS,
            ),
            None => {
                selection.config.meter.count(Event::CutStream);
                (Some(CUT), false)
            }
        };
        if !status.is_server_error() {
            selection.judge(target, failed);
        }
        self.record.code = code;
        self.record.end_attempt(code.unwrap_or("served"));
    }
}
