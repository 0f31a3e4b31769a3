//! An HTTP/1 connection: one request after another, each header within its limits.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::BytesMut;
use http::{HeaderMap, StatusCode, Version, header};
use pingora_core::protocols::{Stream, http::v1};
use quorate_api::headers::REQUEST_ID;
use tokio::{
    io::AsyncWriteExt,
    task::coop::has_budget_remaining,
    time::{Instant, timeout},
};

use super::{
    Call, Edit, Handler, Refusal,
    client::{ClientSession, write_http1_head},
    connection::{Connection, DRAIN_IDLE, boxed, malformed},
    edit::{Fields, Source},
    refusal::new_request_id,
    socket::{BufferedSocket, at_once},
    timer::Timer,
};

/// How long to read what a refused client is still sending. Closing on unread bytes resets the
/// connection, which can destroy the response.
const LINGER: Duration = Duration::from_secs(2);

/// What becomes of a connection after a request.
enum Sequel {
    /// It takes another request, whose start may have been read already.
    Reuse(Stream, Option<BytesMut>),
    /// It is closed in good order. If `unread`, the client may still be sending.
    Close {
        unread: bool,
    },
    Cut,
}

impl<H: Handler> Connection<H> {
    pub(super) async fn serve_http1(&self, socket: BufferedSocket) {
        let mut timer = Timer::default();
        // This future is polled once, so that the start of a drain wakes the task. Each request
        // then only has to read a flag.
        let mut draining = pin!(self.worker.draining());
        let _ = futures::poll!(&mut draining);
        let (mut stream, mut pipelined) = (socket.gathering(), None);
        let unread = loop {
            let idle_since = Instant::now();
            let has_begun = poll_fn(|cx| match socket.poll_ahead(cx) {
                Poll::Pending => self.poll_idle(cx, &mut timer, idle_since).map(|()| false),
                ready => ready,
            });
            if pipelined.is_none() && !has_begun.await {
                break false;
            }
            // Boxed, so that an idle connection holds none of a request's memory.
            match boxed(|| self.serve_request(stream, pipelined, &socket, &mut timer)).await {
                Sequel::Reuse(kept, read) => (stream, pipelined) = (kept, read),
                Sequel::Close { unread } => break unread,
                Sequel::Cut => return,
            }
        };
        let _ = Box::pin(timeout(LINGER, close(socket, unread))).await;
    }

    /// Ready once a client that has been silent `since` then has had its time.
    fn poll_idle(&self, cx: &mut Context, timer: &mut Timer, since: Instant) -> Poll<()> {
        let patience = match self.worker.is_draining() {
            true => DRAIN_IDLE,
            false => self.worker.limits().idle_time.duration(),
        };
        timer.poll_at(cx, since + patience)
    }

    async fn serve_request(
        &self,
        stream: Stream,
        pipelined: Option<BytesMut>,
        socket: &BufferedSocket,
        timer: &mut Timer,
    ) -> Sequel {
        let mut session = Box::new(v1::server::HttpSession::new(stream));
        // `dispatch` checks it, for both protocols.
        session.set_validate_host_value(false);
        session.set_read_timeout(None);
        session.set_pipelining_enabled(true);
        session.set_close_on_response_before_downstream_finish(false);
        match self.read_head(&mut session, pipelined, socket, timer).await {
            Ok(true) => {}
            Ok(false) => return Sequel::Close { unread: false },
            Err(refusal) => {
                let _ = self.refuse_unparsed(&mut session, socket, &refusal);
                return Sequel::Close { unread: true };
            }
        }
        let unframed = session.req_header().version != Version::HTTP_11;
        let client = ClientSession::Http1 {
            session,
            socket: socket.clone(),
        };
        let (peer, worker) = (self.peer.clone(), self.worker.clone());
        let mut call = Call::new(client, std::mem::take(timer), peer, worker);
        self.dispatch(&mut call).await;
        *timer = call.timer;
        let ClientSession::Http1 { mut session, .. } = call.client else {
            return Sequel::Cut;
        };
        if !call.complete {
            let _ = poll_fn(|cx| Poll::Ready(socket.poll_flush(cx))).await;
            if unframed {
                socket.reset_on_close();
            }
            return Sequel::Cut;
        }
        if !session.will_keepalive() {
            let unread = !session.is_body_done() || !socket.take_ahead().is_empty();
            return Sequel::Close { unread };
        }
        match session.reuse().await {
            Ok(Some(reusable)) => {
                let (stream, pipelined) = reusable.into_parts();
                Sequel::Reuse(stream, pipelined)
            }
            _ => Sequel::Close { unread: false },
        }
    }

    /// Reads the next request's header. Returns false if the client closed the connection or left
    /// it idle.
    async fn read_head(
        &self,
        session: &mut v1::server::HttpSession,
        pipelined: Option<BytesMut>,
        socket: &BufferedSocket,
        timer: &mut Timer,
    ) -> Result<bool, Refusal> {
        let limits = self.worker.limits();
        let too_large = || {
            let detail = format!("keep the header under {} bytes", limits.header_bytes);
            let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
            Refusal::new(status, "header_too_large", detail)
        };
        // What came behind the last request may be no more than a stray line break, so it does not
        // start the header's time.
        let (mut idle_since, mut begun, mut received) = (None, None, 0);
        session.set_pipelined_prefix(pipelined.unwrap_or_else(|| {
            let start = socket.take_ahead();
            received = start.len();
            start
        }));
        let mut read = pin!(session.read_request());
        socket.take_received();
        poll_fn(|cx| {
            let parsed = read.as_mut().poll(cx);
            match parsed {
                Poll::Ready(Ok(Some(size))) if size > limits.header_bytes => Err(too_large())?,
                Poll::Ready(Ok(size)) => return Poll::Ready(Ok(size.is_some())),
                _ => received += socket.take_received(),
            }
            // The session may have yielded before it looked at what was read, which can include a body.
            if received > limits.header_bytes && (parsed.is_ready() || has_budget_remaining()) {
                Err(too_large())?;
            } else if parsed.is_ready() {
                Err(malformed("the request is not valid HTTP"))?;
            } else if received > 0 {
                let begun = *begun.get_or_insert_with(Instant::now);
                ready!(timer.poll_at(cx, begun + limits.header_time.duration()));
                let detail = format!("send the header within {}", limits.header_time);
                Err(Refusal::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "header_timeout",
                    detail,
                ))?;
            }
            let since = *idle_since.get_or_insert_with(Instant::now);
            self.poll_idle(cx, timer, since).map(|()| Ok(false))
        })
        .await
    }

    fn refuse_unparsed(
        &self,
        session: &mut v1::server::HttpSession,
        socket: &BufferedSocket,
        refusal: &Refusal,
    ) -> io::Result<()> {
        let id = new_request_id();
        self.handler.turned_away(&self.peer, &id, refusal);
        let rendered = refusal.render(false);
        let edits: Vec<_> = rendered
            .edits()
            .chain([Edit::set(REQUEST_ID, &id)])
            .collect();
        let fields = Fields {
            source: Source::Nothing,
            edits: &edits,
        };
        let framing = HeaderMap::from_iter([(header::CONTENT_LENGTH, rendered.body.len().into())]);
        session.set_server_keepalive(None);
        write_http1_head(session, socket, rendered.status, framing, fields)?;
        at_once(session.write_body(&rendered.body)).map(drop)
    }
}

async fn close(socket: BufferedSocket, unread: bool) -> io::Result<()> {
    poll_fn(|cx| socket.poll_flush(cx)).await?;
    let mut stream = socket.direct();
    AsyncWriteExt::shutdown(&mut stream).await?;
    if unread {
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    }
    Ok(())
}
