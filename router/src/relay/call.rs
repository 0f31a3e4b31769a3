//! One request as a handler sees it: what it can read of it, and the answers it can give by itself.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll},
};

use http::{HeaderValue, Method, StatusCode};
use pingora_http::{RequestHeader, ResponseHeader};

use super::{
    Edit, Refusal, Timeouts, Upstream,
    client::{ClientSession, Head},
    edit::{Fields, Source},
    fields,
    informational::Informational,
    timer::Timer,
    upload::Upload,
    upstream_session::UpstreamSession,
    waiting::Pauses,
    worker::Worker,
};

/// The other end of a client's connection.
#[derive(Debug, Clone)]
pub struct Peer {
    pub address: SocketAddr,
    /// The address without its port, as a header value that each request can copy.
    pub ip: HeaderValue,
    pub tls: bool,
    /// The number of the relay thread that serves it, from 0.
    pub thread: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The request did not reach the upstream, so nothing can have executed.
    #[error("cannot connect: {0}")]
    Unreached(io::Error),
    /// The relay itself cannot open another connection. Nothing can have executed.
    #[error("the limit on open files is reached")]
    OutOfDescriptors,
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
            Self::OutOfDescriptors => "out_of_descriptors",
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
    pub(super) session: UpstreamSession,
    pub(super) upstream: &'u Arc<Upstream>,
    pub(super) epoch: u64,
    pub(super) timeouts: Timeouts,
}

impl Answer<'_> {
    pub fn head(&self) -> &ResponseHeader {
        self.session
            .head()
            .expect("an answer is made from a header")
    }
}

pub struct Call {
    pub(super) client: ClientSession,
    pub(super) host: Option<HeaderValue>,
    pub(super) timer: Timer,
    /// True once the whole response has been sent to the client.
    pub(super) complete: bool,
    /// True if the connection is to be closed after this response.
    pub(super) closing: bool,
    pub(super) upload: Upload,
    pub(super) informational: Informational,
    pub(super) sent: u64,
    pub(super) pauses: Pauses,
    peer: Rc<Peer>,
    pub(super) worker: Rc<Worker>,
}

impl Call {
    pub(super) fn new(
        mut client: ClientSession,
        timer: Timer,
        peer: Rc<Peer>,
        worker: Rc<Worker>,
    ) -> Self {
        Self {
            upload: Upload::new(client.has_body(), worker.clone()),
            host: fields::host(client.request()),
            client,
            timer,
            complete: false,
            closing: false,
            informational: Informational::default(),
            sent: 0,
            pauses: Pauses::default(),
            peer,
            worker,
        }
    }

    pub fn request(&self) -> &RequestHeader {
        self.client.request()
    }

    /// The host and port that the request names. Only one over HTTP/1.0 may name none.
    pub fn host(&self) -> Option<&HeaderValue> {
        self.host.as_ref()
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    pub fn has_body(&self) -> bool {
        self.upload.has_body()
    }

    /// Whether all of the body that was sent is still at hand, so that [`Self::send`] can run again.
    pub fn can_replay(&self) -> bool {
        self.upload.is_whole()
    }

    /// Returns how many bytes of body were read from the client, and how many were written to it.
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
        let edits: Vec<_> = rendered.edits().chain(edits.iter().cloned()).collect();
        self.reply(rendered.status, &edits, &rendered.body).await;
    }

    /// Fails if the client has left. Call it before waiting, so that the task wakes when the client
    /// leaves.
    pub(super) fn watch_client(
        &mut self,
        cx: &mut Context,
        session: &UpstreamSession,
    ) -> Result<(), Failure> {
        // The end of a tunnel's upload is the client's leaving, and no failure.
        match !session.is_tunnel() && self.client.is_gone(cx) {
            true => Err(Failure::ClientGone),
            false => Ok(()),
        }
    }

    pub(super) fn write_head(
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

    pub(super) async fn finish(&mut self) -> Result<(), Failure> {
        self.timer.restart();
        poll_fn(|cx| {
            if self
                .client
                .output()
                .poll_flush(cx)
                .map_err(gone)?
                .is_ready()
            {
                self.complete = true;
                return Poll::Ready(Ok(()));
            }
            let limit = self.worker.limits().idle_time.duration();
            let silence = self.timer.poll_silence(cx, limit);
            silence.map(|()| Err(Failure::ClientStalled))
        })
        .await
    }
}

pub(super) fn gone(_: io::Error) -> Failure {
    Failure::ClientGone
}
