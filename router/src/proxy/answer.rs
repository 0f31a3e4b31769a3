//! Passes an attested response to the client, and works out how it ended.

use std::time::Instant;

use http::{HeaderValue, Method, StatusCode, header};
use quorate_api::headers::{BOOT, DIGEST, GENERATION, INSTANCE, REFUSED, REQUEST_ID};
use quorate_policies::protocol::{Body, Ending, Reply};

use super::{attempts::RoutedRequest, caching};
use crate::{
    metrics::Event,
    relay::{Answer, Edit, Failure, OnOverdue, ResponseHeader},
    table::Target,
    trace::CUT,
};

/// What a success's header says of its body.
#[derive(Clone, Copy)]
struct Content {
    family: Body,
    /// Pauses are natural to it, as they are to an event stream.
    is_stream: bool,
}

impl Content {
    fn of(head: &ResponseHeader) -> Self {
        let media_type = head.headers.get(header::CONTENT_TYPE);
        let media_type = media_type.map_or(&[][..], HeaderValue::as_bytes);
        let streams = [
            &b"text/event-stream"[..],
            b"application/grpc",
            b"application/x-ndjson",
        ];
        Self {
            family: Body::of(media_type),
            is_stream: streams.iter().any(|stream| media_type.starts_with(stream)),
        }
    }
}

impl RoutedRequest<'_> {
    /// `uncounted` is the reply as far as its header, if it is to be counted when the body ends.
    pub(super) async fn pass_on(
        &mut self,
        target: &Target,
        answer: Answer<'_>,
        arrived_at: Instant,
        uncounted: Option<(Reply, OnOverdue<'_>)>,
    ) {
        let Target { served, holder } = target;
        let (selection, head) = (&self.route.selection, answer.head());
        let status = head.status;
        served
            .meter
            .responded(status, arrived_at - self.record.started);
        let content = self.watched.map(|_| Content::of(head));
        let (reply, on_overdue) = uncounted.unzip();
        let has_pauses = content.is_some_and(|content| content.is_stream);
        let mut on_overdue = on_overdue.flatten().filter(|_| !has_pauses);
        let (split, active) = {
            let routing = &selection.view.load().routing;
            (routing.is_split(), routing.active)
        };
        let pin = (!status.is_server_error() && !self.record.fallback).then_some(served.generation);
        let cookies = self.needs.cookies(self.route, pin, self.origin.secure);
        let own_vary = self.route.sources.vary[usize::from(split)].as_ref();
        let merged_vary = caching::merged_vary(&head.headers, own_vary);
        let shareable = active == Some(served.generation) && cookies.is_empty();
        let private = match self.is_saved {
            true => Some(HeaderValue::from_static("no-store")),
            false => (!shareable)
                .then(|| caching::private(&head.headers))
                .flatten(),
        };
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

        let ending = tokio::select! {
            biased;
            ending = self.call.forward(answer, &edits, &mut on_overdue) => Some(ending),
            () = served.ended.cancelled() => None,
        };
        drop(edits);
        let code = match &ending {
            Some(Ok(grpc)) => {
                let is_error = |grpc: &u8| matches!(Ending::of_grpc(*grpc), Ending::Status(500..));
                grpc.filter(is_error).map(|_| "grpc_error")
            }
            Some(Err(failure)) => Some(failure.code()),
            None => {
                selection.config.meter.count(Event::CutStream);
                Some(CUT)
            }
        };
        self.record.code = code;
        self.record.end_attempt(code.unwrap_or("served"));
        if let Some((mut reply, ending)) = reply.zip(ending) {
            reply.ending = match &ending {
                Ok(Some(grpc)) => Ending::of_grpc(*grpc),
                Err(Failure::Broken(_)) => Ending::Dropped,
                Err(Failure::TimedOut) => Ending::TimedOut,
                _ => reply.ending,
            };
            if let Some(content) = content {
                reply = self.with_body(reply, content, ending.err());
                self.mark_intended(target, &mut reply);
            }
            self.count(target, reply, None);
        }
    }

    /// Adds to `reply` what its body was like, and how long it kept the client waiting.
    fn with_body(&self, reply: Reply, content: Content, failure: Option<Failure>) -> Reply {
        let (pause, longest_pause) = match content.is_stream {
            true => Default::default(),
            false => self.call.body_pauses(),
        };
        let is_whole = self.call.request().method != Method::HEAD
            && self.record.status != Some(StatusCode::PARTIAL_CONTENT);
        let (ending, body) = match (failure, self.call.body_bytes().1) {
            (Some(Failure::ClientGone), _) if pause >= Reply::PATIENT => {
                (Ending::Abandoned, Some(content.family))
            }
            // A stream with no message in it has not lost its body.
            (None, 0) if is_whole && !content.is_stream => (reply.ending, Some(Body::Empty)),
            (_, 1..) if is_whole => (reply.ending, Some(content.family)),
            _ => (reply.ending, None),
        };
        Reply::new(ending, body, reply.wait().max(longest_pause))
    }
}
