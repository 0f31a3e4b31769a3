//! Measures how long an upstream keeps the client waiting. The client's own upload does not count.

use std::{
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use pingora_http::RequestHeader;
use quorate_policies::protocol::Reply;

use super::Call;

/// Is taken and called once the upstream has been silent for [`Reply::OVERDUE`].
pub type OnOverdue<'a> = Option<&'a mut dyn FnMut(&RequestHeader)>;

/// The pauses within a response body that were the upstream's doing.
#[derive(Default)]
pub struct Pauses {
    since: Option<Instant>,
    longest: Duration,
}

impl Pauses {
    pub fn begin(&mut self) {
        self.since.get_or_insert_with(Instant::now);
    }

    pub fn end(&mut self) {
        if let Some(since) = self.since.take() {
            self.longest = self.longest.max(since.elapsed());
        }
    }
}

impl Call {
    /// Whether the client has sent all of its request.
    pub fn has_uploaded(&self) -> bool {
        self.upload.has_ended()
    }

    /// The part of the time from `began` to `now` in which the client had nothing left to send.
    pub fn waited(&self, began: Instant, now: Instant) -> Duration {
        let uploaded_at = self.upload.ended_at().unwrap_or(began);
        let since = if self.has_uploaded() {
            uploaded_at.max(began)
        } else {
            now
        };
        now - since
    }

    /// The pause that the response body is in, and the longest that it has had.
    pub fn body_pauses(&self) -> (Duration, Duration) {
        let present = self
            .pauses
            .since
            .map(|since| since.elapsed())
            .unwrap_or_default();
        (present, self.pauses.longest.max(present))
    }

    /// Ready once the upstream has been silent for `limit`.
    pub(super) fn poll_upstream_silence(
        &mut self,
        cx: &mut Context,
        limit: Duration,
        on_overdue: &mut OnOverdue,
    ) -> Poll<()> {
        if on_overdue.is_some() && self.has_uploaded() && Reply::OVERDUE < limit {
            ready!(self.timer.poll_silence(cx, Reply::OVERDUE));
            if let Some(on_overdue) = on_overdue.take() {
                on_overdue(self.client.request());
            }
        }
        self.timer.poll_silence(cx, limit)
    }
}
