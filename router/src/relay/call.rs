//! One request as a handler sees it: send it upstream, then forward the answer or give another.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http::{HeaderValue, Method, StatusCode};
use pingora_http::{RequestHeader, ResponseHeader};
use tokio::time::timeout;

use super::{
    Edit, Refusal, Timeouts, Upstream,
    alarm::Alarm,
    client::{Client, Head},
    fields::{self, Fields, Source},
    link::{Link, Piece},
    refusal::GRPC_STATUS,
    upload::Upload,
    worker::Worker,
};

/// The other end of a client's connection.
#[derive(Debug, Clone)]
pub struct Peer {
    pub address: SocketAddr,
    /// The address without its port, ready for a header.
    pub ip: HeaderValue,
    pub tls: bool,
    /// The number of the relay thread that serves it, from 0.
    pub thread: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Nothing can have executed.
    #[error("cannot connect: {0}")]
    Unreached(io::Error),
    #[error("the connection broke: {0}")]
    Broken(io::Error),
    #[error("no answer in time")]
    TimedOut,
    #[error("the client went away")]
    ClientGone,
    #[error("the client stalled")]
    ClientStalled,
    #[error("the request body is malformed")]
    BadBody,
}

impl Failure {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unreached(_) => "upstream_unreachable",
            Self::Broken(_) => "upstream_broken",
            Self::TimedOut => "upstream_timeout",
            Self::ClientGone => "client_gone",
            Self::ClientStalled => "client_stalled",
            Self::BadBody => "malformed_body",
        }
    }

    pub fn is_upstreams_fault(&self) -> bool {
        matches!(self, Self::Unreached(_) | Self::Broken(_) | Self::TimedOut)
    }
}

/// A response whose header has arrived. Dropping it closes its connection or stream.
pub struct Answer<'u> {
    link: Link,
    upstream: &'u Arc<Upstream>,
    epoch: u64,
    timeouts: Timeouts,
}

impl Answer<'_> {
    pub fn head(&self) -> &ResponseHeader {
        self.link.head().expect("an answer is made from a header")
    }
}

pub struct Call {
    pub(super) client: Client,
    pub(super) alarm: Alarm,
    /// The whole response is written.
    pub(super) complete: bool,
    /// No further request is welcome on this connection.
    pub(super) closing: bool,
    upload: Upload,
    sent: u64,
    peer: Rc<Peer>,
    worker: Rc<Worker>,
}

impl Call {
    pub(super) fn new(
        mut client: Client,
        alarm: Alarm,
        peer: Rc<Peer>,
        worker: Rc<Worker>,
    ) -> Self {
        Self {
            upload: Upload::new(client.has_body()),
            client,
            alarm,
            complete: false,
            closing: false,
            sent: 0,
            peer,
            worker,
        }
    }

    pub fn request(&self) -> &RequestHeader {
        self.client.request()
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Whether all of the body that was sent is still at hand, so that [`Self::send`] can run again.
    pub fn can_replay(&self) -> bool {
        self.upload.is_whole()
    }

    /// Bytes of body read from the client, and written to it.
    pub fn body_bytes(&self) -> (u64, u64) {
        (self.upload.received(), self.sent)
    }

    /// Completes when the client gives up.
    pub async fn abandoned(&mut self) {
        poll_fn(|cx| match self.client.is_gone(cx) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }

    /// Sends the request and waits for the response header.
    pub async fn send<'u>(
        &mut self,
        upstream: &'u Arc<Upstream>,
        timeouts: &Timeouts,
        edits: &[Edit<'_>],
    ) -> Result<Answer<'u>, Failure> {
        let request = self.request();
        let idempotent = request.method.is_idempotent();
        let http2 = (upstream.address().http2 || fields::is_grpc(request))
            && fields::upgrade(request).is_none();
        let epoch = upstream.epoch();
        let mut pooled = self.pooled(upstream, http2, idempotent).await;
        loop {
            let reused = pooled.is_some();
            let mut link = match pooled.take() {
                Some(link) => link,
                None => Box::pin(self.connect(upstream, timeouts, http2)).await?,
            };
            let result = self.ask(&mut link, upstream, timeouts, edits).await;
            // A pooled connection may have been closing as the request went out.
            let stale = match &result {
                Err(Failure::Unreached(_)) => true,
                Err(Failure::Broken(_)) => idempotent,
                _ => false,
            };
            if !(reused && stale && self.can_replay()) {
                return result.map(|()| Answer {
                    link,
                    upstream,
                    epoch,
                    timeouts: *timeouts,
                });
            }
        }
    }

    async fn pooled(
        &self,
        upstream: &Arc<Upstream>,
        http2: bool,
        idempotent: bool,
    ) -> Option<Link> {
        let pool = &self.worker.pool;
        if http2 {
            return Link::stream_of(&pool.share_http2(upstream)?).await;
        }
        let replayable = idempotent && !self.upload.has_body();
        pool.take_http1(upstream, replayable).map(Link::over)
    }

    async fn connect(
        &self,
        upstream: &Arc<Upstream>,
        timeouts: &Timeouts,
        http2: bool,
    ) -> Result<Link, Failure> {
        let (epoch, options) = (upstream.epoch(), self.worker.options());
        let open = Link::open(upstream.address(), &options.client_tls, http2);
        let link = timeout(timeouts.connect.duration(), open)
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .map_err(Failure::Unreached)?;
        if let Link::Http2 { session, .. } = &link {
            let connection = session.conn.clone();
            self.worker.pool.put_http2(upstream, epoch, connection);
        }
        Ok(link)
    }

    async fn ask(
        &mut self,
        link: &mut Link,
        upstream: &Upstream,
        timeouts: &Timeouts,
        edits: &[Edit<'_>],
    ) -> Result<(), Failure> {
        let has_body = self.upload.has_body();
        link.write_head(self.client.request(), upstream.address(), edits, has_body)
            .and_then(|()| self.upload.replay(link))
            .map_err(Failure::Unreached)?;
        if matches!(link, Link::Http2 { .. }) {
            self.client.invite_body().map_err(gone)?;
        }
        self.alarm.restart();
        poll_fn(|cx| {
            self.upload.advance(cx, &mut self.client, link)?;
            if self.poll_final_head(cx, link)?.is_ready() {
                return Poll::Ready(Ok(()));
            }
            ready!(self.alarm.poll_silence(cx, timeouts.response.duration()));
            Poll::Ready(Err(match self.upload.awaits_client() {
                true => Failure::ClientStalled,
                false => Failure::TimedOut,
            }))
        })
        .await
    }

    /// Of informational responses only a 100 passes: others would come before the echo is checked.
    fn poll_final_head(&mut self, cx: &mut Context, link: &mut Link) -> Poll<Result<(), Failure>> {
        let invalid = |what| Poll::Ready(Err(Failure::Broken(io::Error::other(what))));
        loop {
            let head = link.poll_head(cx).map_err(|error| match error.kind() {
                io::ErrorKind::ConnectionRefused => Failure::Unreached(error),
                _ => Failure::Broken(error),
            })?;
            let Poll::Ready(status) = head else {
                if self.upload.has_body() {
                    let _ = self.client.poll_flush(cx).map_err(gone)?;
                }
                return Poll::Pending;
            };
            let coded = |head: &ResponseHeader| fields::has_foreign_coding(&head.headers);
            match status.as_u16() {
                100 if self.upload.has_body() => self.client.invite_body().map_err(gone)?,
                101 if fields::upgrade(self.request()).is_none() => {
                    return invalid("an upgrade that nobody asked for");
                }
                100 | 102..200 => {}
                _ if link.head().is_some_and(coded) => {
                    return invalid("an unknown transfer coding");
                }
                _ => return Poll::Ready(Ok(())),
            }
        }
    }

    /// Streams both ways until the response ends, and returns its gRPC status if it has one.
    pub async fn forward(
        &mut self,
        mut answer: Answer<'_>,
        edits: &[Edit<'_>],
    ) -> Result<Option<u8>, Failure> {
        let last = answer.link.is_response_done();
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
        let link = &mut answer.link;
        self.alarm.restart();
        poll_fn(|cx| {
            self.upload.advance(cx, &mut self.client, link)?;
            let blocked = self.download(cx, link, &mut download)?;
            if download.ended || tunnel && self.upload.is_delivered() {
                return Poll::Ready(Ok(()));
            }
            let (limit, failure) = match self.client.poll_flush(cx).map_err(gone)? {
                Poll::Ready(()) if !blocked => (answer.timeouts.stream, Failure::TimedOut),
                _ => (self.worker.limits().idle_time, Failure::ClientStalled),
            };
            let silence = self.alarm.poll_silence(cx, limit.duration());
            silence.map(|()| Err(failure))
        })
        .await?;
        if let Some(wire) = answer
            .link
            .into_idle()
            .filter(|_| self.upload.is_delivered())
        {
            self.worker
                .pool
                .put_http1(answer.upstream, answer.epoch, wire);
        }
        self.finish().await.map(|()| download.grpc_status)
    }

    /// Moves what has arrived to the client. True if it stopped because the client has no room.
    fn download(
        &mut self,
        cx: &mut Context,
        link: &mut Link,
        state: &mut Download,
    ) -> Result<bool, Failure> {
        while !state.ended {
            if self.client.poll_room(cx).map_err(gone)?.is_pending() {
                return Ok(true);
            }
            let written = link.poll_body(cx, state.left, |piece| match piece {
                Piece::Data(data, last) => {
                    self.sent += data.len() as u64;
                    state.left = state
                        .left
                        .map(|left| left.saturating_sub(data.len() as u64));
                    state.ended = last;
                    self.client.write_body(data, last)
                }
                Piece::Trailers(trailers) => {
                    state.grpc_status = trailers.get(GRPC_STATUS).and_then(number);
                    state.ended = true;
                    self.client.write_trailers(trailers)
                }
            });
            match written.map_err(Failure::Broken)? {
                Poll::Ready(written) => written.map_err(gone)?,
                Poll::Pending => break,
            }
        }
        Ok(false)
    }

    /// Answers in the upstream's place. A client that has gone is no error here.
    pub async fn reply(&mut self, status: StatusCode, edits: &[Edit<'_>], body: impl AsRef<[u8]>) {
        poll_fn(|cx| {
            self.upload.discard_arrived(cx, &mut self.client);
            Poll::Ready(())
        })
        .await;
        let body = body.as_ref();
        let last = body.is_empty() || self.request().method == Method::HEAD;
        let source = Source::Nothing;
        let length = Some(body.len().into());
        let head = self.write_head(status, length, Fields { source, edits }, last);
        if head.is_ok() && (last || self.client.write_body(body, true).is_ok()) {
            self.sent = if last { 0 } else { body.len() as u64 };
            let _ = self.finish().await;
        }
    }

    pub async fn refuse(&mut self, refusal: &Refusal, edits: &[Edit<'_>]) {
        let rendered = refusal.render(fields::is_grpc(self.request()));
        let own = rendered.fields.iter();
        let own = own.map(|(name, value)| Edit::set(name.clone(), value));
        let edits: Vec<_> = own.chain(edits.iter().cloned()).collect();
        self.reply(rendered.status, &edits, &rendered.body).await;
    }

    fn write_head(
        &mut self,
        status: StatusCode,
        length: Option<HeaderValue>,
        fields: Fields,
        last: bool,
    ) -> Result<(), Failure> {
        let head = Head {
            status,
            length,
            fields,
            last,
        };
        let closing = self.closing || self.worker.is_draining();
        self.client.write_head(head, closing).map_err(gone)
    }

    async fn finish(&mut self) -> Result<(), Failure> {
        self.alarm.restart();
        poll_fn(|cx| {
            if self.client.poll_flush(cx).map_err(gone)?.is_ready() {
                self.complete = true;
                return Poll::Ready(Ok(()));
            }
            let limit = self.worker.limits().idle_time.duration();
            let silence = self.alarm.poll_silence(cx, limit);
            silence.map(|()| Err(Failure::ClientStalled))
        })
        .await
    }
}

struct Download {
    /// Of the stated length.
    left: Option<u64>,
    grpc_status: Option<u8>,
    ended: bool,
}

fn gone(_: io::Error) -> Failure {
    Failure::ClientGone
}

fn number<T: std::str::FromStr>(value: &HeaderValue) -> Option<T> {
    value.to_str().ok()?.parse().ok()
}
