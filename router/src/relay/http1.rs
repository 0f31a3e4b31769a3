//! An HTTP/1 connection: one request after another, each header within its limits.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    task::{Poll, ready},
    time::Duration,
};

use http::{HeaderMap, StatusCode, Version, header};
use pingora_core::protocols::http::v1;
use quorate_api::headers::REQUEST_ID;
use tokio::{
    io::AsyncWriteExt,
    time::{Instant, timeout},
};

use super::{
    Call, Edit, Handler, Refusal,
    client::{ClientSession, write_http1_head},
    connection::{Connection, DRAIN_IDLE, malformed},
    edit::{Fields, Source},
    refusal::new_request_id,
    socket::{BufferedSocket, at_once},
    timer::Timer,
};

/// How long to read what a refused client is still sending. Closing on unread bytes resets the
/// connection, which can destroy the response.
const LINGER: Duration = Duration::from_secs(2);

impl<H: Handler> Connection<H> {
    pub(super) async fn serve_http1(&self, socket: BufferedSocket) {
        let mut timer = Timer::default();
        // This future is polled once, so that the start of a drain wakes the task. Each request
        // then only has to read a flag.
        let mut draining = pin!(self.worker.draining());
        let _ = futures::poll!(&mut draining);
        let (mut stream, mut pipelined) = (socket.gathering(), None);
        let unread = loop {
            let mut session = v1::server::HttpSession::new(stream);
            session.set_read_timeout(None);
            session.set_pipelining_enabled(true);
            session.set_close_on_response_before_downstream_finish(false);
            if let Some(bytes) = pipelined {
                session.set_pipelined_prefix(bytes);
            }
            match self.read_head(&mut session, &socket, &mut timer).await {
                Ok(true) => {}
                Ok(false) => break false,
                Err(refusal) => {
                    let _ = self.refuse_unparsed(session, &socket, &refusal);
                    break true;
                }
            }
            let unframed = session.req_header().version != Version::HTTP_11;
            let client = ClientSession::Http1 {
                session,
                socket: socket.clone(),
            };
            let mut call = Call::new(client, timer, self.peer.clone(), self.worker.clone());
            self.dispatch(&mut call).await;
            let ClientSession::Http1 { mut session, .. } = call.client else {
                return;
            };
            if !call.complete {
                let _ = poll_fn(|cx| Poll::Ready(socket.poll_flush(cx))).await;
                if unframed {
                    socket.reset_on_close();
                }
                return;
            }
            if !session.will_keepalive() {
                break !session.is_body_done();
            }
            let Ok(Some(reusable)) = session.reuse().await else {
                break false;
            };
            (stream, pipelined) = reusable.into_parts();
            timer = call.timer;
        };
        let _ = timeout(LINGER, close(socket, unread)).await;
    }

    /// Reads the next request's header. Returns false if the client closed the connection or left
    /// it idle.
    async fn read_head(
        &self,
        session: &mut v1::server::HttpSession,
        socket: &BufferedSocket,
        timer: &mut Timer,
    ) -> Result<bool, Refusal> {
        let limits = self.worker.limits();
        let too_large = || {
            let detail = format!("keep the header under {} bytes", limits.header_bytes);
            let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
            Refusal::new(status, "header_too_large", detail)
        };
        let idle_since = Instant::now();
        let (mut begun, mut received) = (None, 0);
        let mut read = pin!(session.read_request());
        socket.take_received();
        poll_fn(|cx| {
            let parsed = read.as_mut().poll(cx);
            match parsed {
                Poll::Ready(Ok(Some(size))) if size > limits.header_bytes => Err(too_large())?,
                Poll::Ready(Ok(size)) => return Poll::Ready(Ok(size.is_some())),
                _ => received += socket.take_received(),
            }
            if received > limits.header_bytes {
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
            let patience = match self.worker.is_draining() {
                true => DRAIN_IDLE,
                false => limits.idle_time.duration(),
            };
            timer.poll_at(cx, idle_since + patience).map(|()| Ok(false))
        })
        .await
    }

    fn refuse_unparsed(
        &self,
        mut session: v1::server::HttpSession,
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
        write_http1_head(&mut session, socket, rendered.status, framing, fields)?;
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
