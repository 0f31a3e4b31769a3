//! An attempt from its response header on: both bodies stream until the response ends.

use std::{
    future::poll_fn,
    task::{Context, Poll},
};

use http::{HeaderValue, StatusCode};

use super::{
    Answer, Call, Edit, Failure, OnOverdue,
    call::gone,
    edit::{Fields, Source},
    fields,
    refusal::GRPC_STATUS,
    upstream_session::{BodyPiece, UpstreamSession},
};

struct Download {
    /// Of the stated length.
    left: Option<u64>,
    grpc_status: Option<u8>,
    ended: bool,
}

impl Call {
    /// Streams both ways until the response ends, and returns its gRPC status if it has one.
    pub async fn forward(
        &mut self,
        mut answer: Answer<'_>,
        edits: &[Edit<'_>],
        on_overdue: &mut OnOverdue<'_>,
    ) -> Result<Option<u8>, Failure> {
        let last = answer.session.is_response_done();
        let response = answer.head();
        let length = fields::length(&response.headers);
        let mut download = Download {
            left: length.as_ref().and_then(number),
            grpc_status: None,
            ended: last,
        };
        if last && response.version == http::Version::HTTP_2 {
            download.grpc_status = response.headers.get(GRPC_STATUS).and_then(number);
        }
        let (status, source) = (response.status, Source::Response(response));
        self.write_head(status, length, Fields { source, edits }, last)?;
        let tunnel = status == StatusCode::SWITCHING_PROTOCOLS;
        self.upload.commit(tunnel);
        let session = &mut answer.session;
        self.timer.restart();
        poll_fn(|cx| {
            self.upload.advance(cx, &mut self.client, session)?;
            let blocked = self.download(cx, session, &mut download)?;
            if download.ended || tunnel && self.upload.is_delivered() {
                return Poll::Ready(Ok(()));
            }
            self.watch_client(cx, session)?;
            if self
                .client
                .output()
                .poll_flush(cx)
                .map_err(gone)?
                .is_pending()
                || blocked
            {
                let limit = self.worker.limits().idle_time.duration();
                let silence = self.timer.poll_silence(cx, limit);
                return silence.map(|()| Err(Failure::ClientStalled));
            }
            if self.has_uploaded() {
                self.pauses.begin();
            }
            let limit = answer.timeouts.stream.duration();
            let silence = self.poll_upstream_silence(cx, limit, on_overdue);
            silence.map(|()| Err(Failure::TimedOut))
        })
        .await?;
        if let Some(socket) = answer
            .session
            .into_idle()
            .filter(|_| self.upload.is_delivered())
        {
            self.worker
                .pool
                .put_http1(answer.upstream, answer.epoch, socket);
        }
        self.finish().await.map(|()| download.grpc_status)
    }

    /// Moves what has arrived to the client. True if it stopped because the client has no room.
    fn download(
        &mut self,
        cx: &mut Context,
        session: &mut UpstreamSession,
        state: &mut Download,
    ) -> Result<bool, Failure> {
        while !state.ended {
            if self
                .client
                .output()
                .poll_room(cx)
                .map_err(gone)?
                .is_pending()
            {
                return Ok(true);
            }
            let written = session.poll_body(cx, state.left, |piece| match piece {
                BodyPiece::Data(data, last) => {
                    self.sent += data.len() as u64;
                    state.left = state
                        .left
                        .map(|left| left.saturating_sub(data.len() as u64));
                    state.ended = last;
                    self.client.write_body(data, last)
                }
                BodyPiece::Trailers(trailers) => {
                    state.grpc_status = trailers.get(GRPC_STATUS).and_then(number);
                    state.ended = true;
                    self.client.write_trailers(trailers)
                }
            });
            match written.map_err(Failure::Broken)? {
                Poll::Ready(written) => {
                    self.pauses.end();
                    written.map_err(gone)?;
                }
                Poll::Pending => break,
            }
        }
        Ok(false)
    }
}

fn number<T: std::str::FromStr>(value: &HeaderValue) -> Option<T> {
    value.to_str().ok()?.parse().ok()
}
