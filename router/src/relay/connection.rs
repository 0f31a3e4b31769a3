//! A client's connection: the handshake that tells its protocol, and the checks on each request.

use std::{io, net::SocketAddr, pin::Pin, rc::Rc, sync::Arc, time::Duration};

use bytes::BytesMut;
use http::{HeaderValue, Method, StatusCode, Version};
use pingora_http::RequestHeader;
use quorate_api::headers::REQUEST_ID;
use tokio::{
    io::AsyncReadExt,
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    Call, Edit, Handler, Peer, Refusal, fields,
    refusal::new_request_id,
    socket::{BufferedSocket, Transport},
    worker::Worker,
};

/// While draining, a connection may stay silent this long. Closing it sooner would race with a
/// request that a busy client is about to send.
pub const DRAIN_IDLE: Duration = Duration::from_secs(1);

pub struct Connection<H> {
    pub(super) handler: Arc<H>,
    pub(super) worker: Rc<Worker>,
    pub(super) peer: Rc<Peer>,
    /// True if the connection came past the limit on connections, so that it gets only a refusal.
    pub(super) surplus: bool,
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
        // Boxed, so that a connection does not keep this memory once it is open.
        let opened = boxed(|| async {
            let give_up = async {
                self.worker.draining().await;
                sleep(DRAIN_IDLE).await;
            };
            tokio::select! {
                biased;
                opened = timeout(patience, self.open(tcp)) => opened.ok()?.ok(),
                () = give_up => None,
            }
        });
        match opened.await {
            Some((socket, true)) => Box::pin(self.serve_http2(socket)).await,
            Some((socket, false)) => self.serve_http1(socket).await,
            None => {}
        }
    }

    /// Completes any TLS handshake, and returns the socket and whether the client speaks HTTP/2.
    async fn open(&self, mut tcp: TcpStream) -> io::Result<(BufferedSocket, bool)> {
        let mut ahead = BytesMut::new();
        if self.peer.tls {
            let tls = self.worker.options().server_tls.clone();
            let config = tls.ok_or(io::ErrorKind::Unsupported)?.config();
            let tls = Box::pin(TlsAcceptor::from(config).accept(tcp)).await?;
            let http2 = tls.get_ref().1.alpn_protocol() == Some(b"h2");
            return Ok((
                BufferedSocket::new(Transport::Right(Box::new(tls.into())), ahead, None),
                http2,
            ));
        }
        // No HTTP/1 method starts like HTTP/2's preface, so four bytes tell the two apart.
        const PREFACE: &[u8] = b"PRI ";
        tcp.readable().await?;
        ahead.reserve(1024);
        while ahead.len() < PREFACE.len() && PREFACE.starts_with(&ahead) {
            if tcp.read_buf(&mut ahead).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let http2 = ahead.starts_with(PREFACE);
        Ok((
            BufferedSocket::new(Transport::Left(tcp), ahead, None),
            http2,
        ))
    }

    pub(super) async fn dispatch(&self, call: &mut Call) {
        let refusal = if self.surplus {
            overloaded("too_many_connections")
        } else if let Err(refusal) = check(call.request(), call.host()) {
            refusal
        } else {
            return self.handler.handle(call).await;
        };
        self.turn_away(call, &refusal).await;
    }

    pub(super) async fn turn_away(&self, call: &mut Call, refusal: &Refusal) {
        let id = new_request_id();
        self.handler.turned_away(&self.peer, &id, refusal);
        call.closing = true;
        Box::pin(call.refuse(refusal, &[Edit::set(REQUEST_ID, &id)])).await;
    }
}

/// Makes a future in its box. `Box::pin` would make it on the stack, and copy its kilobytes.
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}

pub fn overloaded(code: &'static str) -> Refusal {
    let detail = "the proxy is at its limit; try again shortly";
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, code, detail)
}

pub fn malformed(detail: &'static str) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "malformed_request", detail)
}

/// Refuses requests that pingora can parse, but that a reverse proxy must not pass on.
fn check(request: &RequestHeader, host: Option<&HeaderValue>) -> Result<(), Refusal> {
    let target = request.raw_path();
    let absolute = |scheme: &[u8]| {
        let start = target.get(..scheme.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(scheme))
    };
    let named = match host {
        Some(host) => is_host(host.as_bytes()),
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
