//! An attempt up to its response header: take a connection, send the request, and wait.

use std::{
    future::poll_fn,
    io,
    sync::Arc,
    task::{Context, Poll, ready},
};

use pingora_http::ResponseHeader;
use tokio::time::timeout;

use super::{
    Answer, Call, Edit, Failure, OnOverdue, Responder, Timeouts, Upstream, call::gone, fields,
    is_out_of_descriptors, ping, upstream_session::UpstreamSession,
};

impl Call {
    /// Sends the request and waits for the response header.
    pub async fn send<'u>(
        &mut self,
        upstream: &'u Arc<Upstream>,
        timeouts: &Timeouts,
        edits: &[Edit<'_>],
        on_overdue: &mut OnOverdue<'_>,
    ) -> Result<Answer<'u>, Failure> {
        let request = self.request();
        let idempotent = request.method.is_idempotent();
        let http2 = (upstream.address().http2 || fields::is_grpc(request))
            && fields::upgrade(request).is_none();
        let epoch = upstream.epoch();
        let mut pooled = match http2 {
            true => Box::pin(self.shared_stream(upstream, timeouts)).await,
            false => {
                let replayable = idempotent && !self.upload.has_body();
                let socket = self.worker.pool.take_http1(upstream, replayable);
                socket.map(UpstreamSession::over)
            }
        };
        loop {
            let reused = pooled.is_some();
            let mut session = match pooled.take() {
                Some(session) => session,
                None => Box::pin(self.connect(upstream, timeouts, http2)).await?,
            };
            let result = self
                .ask(&mut session, upstream, timeouts, edits, on_overdue)
                .await;
            // A pooled connection may have been closing as the request went out.
            let stale = match &result {
                Err(Failure::Unreached(_)) => true,
                Err(Failure::Broken(_)) => idempotent && !upstream.is_retired(),
                _ => false,
            };
            if !(reused && stale && self.can_replay()) {
                return result.map(|()| Answer {
                    session,
                    upstream,
                    epoch,
                    timeouts: *timeouts,
                });
            }
        }
    }

    /// Takes a stream of an open HTTP/2 connection, or of one that another request is opening. A burst
    /// would otherwise open a connection for each of its requests, and long streams would keep them.
    async fn shared_stream(
        &self,
        upstream: &Arc<Upstream>,
        timeouts: &Timeouts,
    ) -> Option<UpstreamSession> {
        let pool = &self.worker.pool;
        let mut connection = pool.share_http2(upstream);
        if connection.is_none() {
            // If the other request is slow about it, this one tries for itself.
            let opened = pool.opening(upstream).lock_owned();
            drop(timeout(timeouts.connect.duration(), opened).await);
            connection = pool.share_http2(upstream);
        }
        UpstreamSession::stream_of(&connection?).await
    }

    async fn connect(
        &self,
        upstream: &Arc<Upstream>,
        timeouts: &Timeouts,
        http2: bool,
    ) -> Result<UpstreamSession, Failure> {
        let (epoch, options) = (upstream.epoch(), self.worker.options());
        let (tls, limit) = (&options.client_tls, timeouts.connect.duration());
        let _opening = http2.then(|| self.worker.pool.opening(upstream).try_lock_owned());
        let descriptor = self.worker.room_for_upstream();
        let descriptor = descriptor.ok_or(Failure::OutOfDescriptors)?;
        // A new connection may reach another instance, which has taken over the address. Its fence
        // would refuse the request, but by then a long body could not be sent again.
        if upstream.instance().is_some()
            && self.upload.may_outgrow_replay(self.request())
            && let Ok(Ok(Responder::OtherInstance)) =
                timeout(limit, ping(upstream, tls, http2)).await
        {
            return Err(Failure::Unreached(io::Error::other(
                Responder::OTHER_INSTANCE,
            )));
        }
        let open = UpstreamSession::open(upstream.address(), tls, http2, Some(descriptor));
        let session = timeout(limit, open)
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .map_err(|error| match is_out_of_descriptors(&error) {
                true => Failure::OutOfDescriptors,
                false => Failure::Unreached(error),
            })?;
        // Checked only now, since a connection that opened before the retirement is still good.
        if upstream.is_retired() {
            let cause = io::Error::other("another program answers at this address");
            return Err(Failure::Unreached(cause));
        }
        if let UpstreamSession::Http2 { session, .. } = &session {
            let connection = session.conn.clone();
            self.worker.pool.put_http2(upstream, epoch, connection);
        }
        Ok(session)
    }

    async fn ask(
        &mut self,
        session: &mut UpstreamSession,
        upstream: &Upstream,
        timeouts: &Timeouts,
        edits: &[Edit<'_>],
        on_overdue: &mut OnOverdue<'_>,
    ) -> Result<(), Failure> {
        let has_body = self.upload.has_body();
        session
            .write_head(
                self.request(),
                self.host(),
                upstream.address(),
                edits,
                has_body,
            )
            .and_then(|()| self.upload.replay(session))
            .map_err(Failure::Unreached)?;
        if matches!(session, UpstreamSession::Http2 { .. }) {
            self.invite_body()?;
        }
        self.timer.restart();
        poll_fn(|cx| {
            self.upload.advance(cx, &mut self.client, session)?;
            if self.poll_final_head(cx, session)?.is_ready() {
                return Poll::Ready(Ok(()));
            }
            self.watch_client(cx, session)?;
            ready!(self.poll_upstream_silence(cx, timeouts.response.duration(), on_overdue));
            Poll::Ready(Err(match self.upload.awaits_client() {
                true => Failure::ClientStalled,
                false => Failure::TimedOut,
            }))
        })
        .await
    }

    /// Reads response headers until the final one, and passes the informational ones on.
    fn poll_final_head(
        &mut self,
        cx: &mut Context,
        session: &mut UpstreamSession,
    ) -> Poll<Result<(), Failure>> {
        let invalid = |what| Poll::Ready(Err(Failure::Broken(io::Error::other(what))));
        loop {
            let head = session.poll_head(cx).map_err(|error| match error.kind() {
                io::ErrorKind::ConnectionRefused => Failure::Unreached(error),
                _ => Failure::Broken(error),
            })?;
            let Poll::Ready(status) = head else {
                if self.informational.was_sent() {
                    let _ = self.client.output().poll_flush(cx).map_err(gone)?;
                }
                return Poll::Pending;
            };
            let coded = |head: &ResponseHeader| fields::has_foreign_coding(&head.headers);
            match status.as_u16() {
                100 if self.upload.has_body() => self.invite_body()?,
                101 if fields::upgrade(self.request()).is_none() => {
                    return invalid("an upgrade that nobody asked for");
                }
                100 => {}
                102..200 => {
                    if let Some(head) = session.head() {
                        self.forward_informational(head)?;
                    }
                }
                _ if session.head().is_some_and(coded) => {
                    return invalid("an unknown transfer coding");
                }
                _ => return Poll::Ready(Ok(())),
            }
        }
    }
}
