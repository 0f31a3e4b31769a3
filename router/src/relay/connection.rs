//! A client's connection: the handshake, then its requests in turn (HTTP/1) or at once (HTTP/2).

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::pin,
    rc::Rc,
    sync::Arc,
    task::{Poll, ready},
    time::Duration,
};

use bytes::BytesMut;
use http::{HeaderValue, Method, StatusCode, Version, header};
use pingora_core::protocols::http::{
    v1,
    v2::server::{H2Accept, HttpSession, default_h2_options, handshake},
};
use pingora_http::{RequestHeader, ResponseHeader};
use quorate_api::headers::REQUEST_ID;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    Call, Edit, Handler, Peer, Refusal,
    alarm::Alarm,
    client::Client,
    fields,
    refusal::new_request_id,
    wire::{Socket, Wire, at_once},
    worker::Worker,
};

/// While draining, a connection may stay silent this long. Closing it sooner would race with a
/// request that a busy client is about to send.
const DRAIN_IDLE: Duration = Duration::from_secs(1);
/// How long to read what a refused client is still sending. Closing on unread bytes resets the
/// connection, which can destroy the response.
const LINGER: Duration = Duration::from_secs(2);
const STREAMS: u32 = 256;
const STREAM_WINDOW: u32 = 256 * 1024;
const CONNECTION_WINDOW: u32 = 16 * STREAM_WINDOW;

pub struct Connection<H> {
    handler: Arc<H>,
    worker: Rc<Worker>,
    peer: Rc<Peer>,
    /// It came past the limit on connections, and gets only a refusal.
    surplus: bool,
}

impl<H: Handler> Connection<H> {
    pub fn new(
        handler: Arc<H>,
        worker: Rc<Worker>,
        address: SocketAddr,
        tls: bool,
        surplus: bool,
    ) -> Rc<Self> {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let ip = HeaderValue::try_from(address.ip().to_string());
        let peer = Rc::new(Peer {
            address,
            ip: ip.unwrap_or(HeaderValue::from_static("unknown")),
            tls,
            thread: worker.number,
        });
        Rc::new(Self {
            handler,
            worker,
            peer,
            surplus,
        })
    }

    pub async fn serve(self: Rc<Self>, tcp: TcpStream) {
        let limits = self.worker.limits();
        let patience = match self.peer.tls {
            _ if self.surplus => DRAIN_IDLE,
            true => limits.header_time.duration(),
            false => limits.idle_time.duration(),
        };
        let give_up = async {
            self.worker.draining().await;
            sleep(DRAIN_IDLE).await;
        };
        let opened = tokio::select! {
            biased;
            opened = timeout(patience, self.open(tcp)) => opened,
            () = give_up => return,
        };
        match opened {
            Ok(Ok((wire, true))) => Box::pin(self.serve_http2(wire)).await,
            Ok(Ok((wire, false))) => Box::pin(self.serve_http1(wire)).await,
            _ => {}
        }
    }

    /// With whether the client speaks HTTP/2.
    async fn open(&self, mut tcp: TcpStream) -> io::Result<(Wire, bool)> {
        let mut ahead = BytesMut::new();
        if self.peer.tls {
            let tls = self.worker.options().server_tls.clone();
            let config = tls.ok_or(io::ErrorKind::Unsupported)?.config();
            let tls = Box::pin(TlsAcceptor::from(config).accept(tcp)).await?;
            let http2 = tls.get_ref().1.alpn_protocol() == Some(b"h2");
            return Ok((Wire::new(Socket::Right(Box::new(tls.into())), ahead), http2));
        }
        // No method but the preface's starts like this, so even a short request is told at once.
        const PREFACE: &[u8] = b"PRI ";
        tcp.readable().await?;
        ahead.reserve(4096);
        while ahead.len() < PREFACE.len() && PREFACE.starts_with(&ahead) {
            if tcp.read_buf(&mut ahead).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let http2 = ahead.starts_with(PREFACE);
        Ok((Wire::new(Socket::Left(tcp), ahead), http2))
    }

    async fn serve_http1(&self, wire: Wire) {
        let mut alarm = Alarm::default();
        let (mut stream, mut pipelined) = (wire.gathering(), None);
        let unread = loop {
            let mut session = v1::server::HttpSession::new(stream);
            session.set_read_timeout(None);
            session.set_pipelining_enabled(true);
            session.set_close_on_response_before_downstream_finish(false);
            if let Some(bytes) = pipelined {
                session.set_pipelined_prefix(bytes);
            }
            match self.read_head(&mut session, &wire, &mut alarm).await {
                Ok(true) => {}
                Ok(false) => break false,
                Err(refusal) => {
                    let _ = self.refuse_unparsed(session, &refusal);
                    break true;
                }
            }
            let unframed = session.req_header().version != Version::HTTP_11;
            let client = Client::Http1 {
                session,
                wire: wire.clone(),
            };
            let mut call = Call::new(client, alarm, self.peer.clone(), self.worker.clone());
            self.dispatch(&mut call).await;
            let Client::Http1 { mut session, .. } = call.client else {
                return;
            };
            if !call.complete {
                let _ = poll_fn(|cx| Poll::Ready(wire.poll_flush(cx))).await;
                if unframed {
                    wire.reset_on_close();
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
            alarm = call.alarm;
        };
        let _ = timeout(LINGER, close(wire, unread)).await;
    }

    /// False when the client closed the connection or left it idle.
    async fn read_head(
        &self,
        session: &mut v1::server::HttpSession,
        wire: &Wire,
        alarm: &mut Alarm,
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
        let mut draining = pin!(self.worker.draining());
        wire.take_received();
        poll_fn(|cx| {
            let parsed = read.as_mut().poll(cx);
            match parsed {
                Poll::Ready(Ok(Some(size))) if size > limits.header_bytes => Err(too_large())?,
                Poll::Ready(Ok(size)) => return Poll::Ready(Ok(size.is_some())),
                _ => received += wire.take_received(),
            }
            if received > limits.header_bytes {
                Err(too_large())?;
            } else if parsed.is_ready() {
                Err(malformed("the request is not valid HTTP"))?;
            } else if received > 0 {
                let begun = *begun.get_or_insert_with(Instant::now);
                ready!(alarm.poll_at(cx, begun + limits.header_time.duration()));
                let detail = format!("send the header within {}", limits.header_time);
                Err(Refusal::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "header_timeout",
                    detail,
                ))?;
            }
            let patience = match self.worker.is_draining() || draining.as_mut().poll(cx).is_ready()
            {
                true => DRAIN_IDLE,
                false => limits.idle_time.duration(),
            };
            alarm.poll_at(cx, idle_since + patience).map(|()| Ok(false))
        })
        .await
    }

    fn refuse_unparsed(
        &self,
        mut session: v1::server::HttpSession,
        refusal: &Refusal,
    ) -> io::Result<()> {
        let id = new_request_id();
        self.handler.turned_away(&self.peer, &id, refusal);
        let rendered = refusal.render(false);
        let mut head = http::Response::new(()).into_parts().0;
        head.status = rendered.status;
        head.headers.extend(rendered.fields);
        let length = (header::CONTENT_LENGTH, rendered.body.len().into());
        head.headers.extend([length, (REQUEST_ID, id)]);
        session.set_server_keepalive(None);
        at_once(session.write_response_header(Box::new(ResponseHeader::from(head))))?;
        at_once(session.write_body(&rendered.body)).map(drop)
    }

    async fn serve_http2(self: Rc<Self>, wire: Wire) {
        let limits = self.worker.limits();
        let mut options = default_h2_options();
        options
            .max_concurrent_streams(STREAMS)
            .max_header_list_size(limits.header_bytes.try_into().unwrap_or(u32::MAX))
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let handshake = handshake(wire.direct(), Some(options));
        let Ok(Ok(mut connection)) = timeout(limits.header_time.duration(), handshake).await else {
            return;
        };
        let digest = Arc::default();
        let mut tick = tokio::time::interval(DRAIN_IDLE.min(limits.idle_time.duration()));
        let (mut closing, mut busy_at) = (false, Instant::now());
        loop {
            tokio::select! {
                biased;
                accepted = HttpSession::from_h2_conn(&mut connection, Arc::clone(&digest)) => {
                    match accepted {
                        Ok(Some(H2Accept::Session(session))) => self.clone().spawn_stream(session),
                        Ok(Some(H2Accept::Rejected)) => {}
                        Ok(None) | Err(_) => return,
                    }
                    busy_at = Instant::now();
                }
                () = self.worker.draining(), if !closing => {
                    connection.graceful_shutdown();
                    (closing, busy_at) = (true, Instant::now());
                }
                _ = tick.tick() => {
                    if Rc::strong_count(&self) > 1 {
                        busy_at = Instant::now();
                    }
                    let idle = busy_at.elapsed() >= limits.idle_time.duration();
                    let done = busy_at.elapsed() >= DRAIN_IDLE && !connection.has_streams();
                    if closing && (idle || done) {
                        return;
                    } else if !closing && (idle || self.surplus) {
                        connection.graceful_shutdown();
                        (closing, busy_at) = (true, Instant::now());
                    }
                }
            }
        }
    }

    fn spawn_stream(self: Rc<Self>, session: HttpSession) {
        tokio::task::spawn_local(async move {
            let body = None;
            let client = Client::Http2 { session, body };
            let (peer, worker) = (self.peer.clone(), self.worker.clone());
            let mut call = Call::new(client, Alarm::default(), peer, worker);
            self.dispatch(&mut call).await;
            if let (Client::Http2 { session, .. }, false) = (&mut call.client, call.complete) {
                session.shutdown();
            }
        });
    }

    async fn dispatch(&self, call: &mut Call) {
        let refusal = if self.surplus {
            let detail = "the proxy is at its limit of connections; try again shortly";
            Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "too_many_connections",
                detail,
            )
        } else if let Err(refusal) = check(call.request()) {
            refusal
        } else {
            return self.handler.handle(call).await;
        };
        let id = new_request_id();
        self.handler.turned_away(&self.peer, &id, &refusal);
        call.closing = true;
        Box::pin(call.refuse(&refusal, &[Edit::set(REQUEST_ID, &id)])).await;
    }
}

fn malformed(detail: &'static str) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "malformed_request", detail)
}

/// Refuses what pingora parses and a reverse proxy must not pass on.
fn check(request: &RequestHeader) -> Result<(), Refusal> {
    let target = request.raw_path();
    let absolute = |scheme: &[u8]| {
        let start = target.get(..scheme.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(scheme))
    };
    let named = match fields::authority(request) {
        Some(host) => is_host(host),
        None => request.version == Version::HTTP_10,
    };
    if request.method == Method::CONNECT {
        let detail = "this is no forward proxy";
        Err(Refusal::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "connect_refused",
            detail,
        ))
    } else if !named {
        Err(malformed("the request needs one valid Host"))
    } else if !(target.starts_with(b"/")
        || target == b"*" && request.method == Method::OPTIONS
        || absolute(b"http://")
        || absolute(b"https://"))
    {
        Err(malformed("the request target must start with /"))
    } else if fields::has_foreign_coding(&request.headers) {
        let detail = "use no transfer coding but chunked";
        Err(Refusal::new(
            StatusCode::NOT_IMPLEMENTED,
            "unknown_coding",
            detail,
        ))
    } else {
        Ok(())
    }
}

fn is_host(host: &[u8]) -> bool {
    http::uri::Authority::try_from(host).is_ok()
}

async fn close(wire: Wire, unread: bool) -> io::Result<()> {
    poll_fn(|cx| wire.poll_flush(cx)).await?;
    let mut socket = wire.direct();
    AsyncWriteExt::shutdown(&mut socket).await?;
    if unread {
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await?;
    }
    Ok(())
}
