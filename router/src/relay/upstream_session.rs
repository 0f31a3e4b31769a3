//! The upstream's side of one attempt, over HTTP/1 or HTTP/2.

use std::{
    io,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use h2::Reason;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use pingora_core::{
    connectors::http::v2::{ConnectionRef, H2HandshakeSettings, handshake},
    protocols::http::{v1, v2},
};
use pingora_http::{RequestHeader, ResponseHeader};
use quorate_policies::values::Address;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{
    ClientTls, Edit,
    backpressure::{Http2Body, Output},
    edit::{Fields, Source, write_line},
    fields,
    quota::Reservation,
    socket::{BufferedSocket, Transport, at_once, poll_once},
};

const STREAMS: u32 = 64;
const STREAM_WINDOW: u32 = 512 * 1024;

/// The sessions are boxed, because an answer moves through several futures that would each keep room
/// for one.
pub enum UpstreamSession {
    Http1 {
        session: Box<v1::client::HttpSession>,
        socket: BufferedSocket,
    },
    Http2 {
        session: Box<v2::client::Http2Session>,
        body: Http2Body,
    },
}

pub enum BodyPiece<'a> {
    /// Some bytes, and whether they are the last.
    Data(&'a [u8], bool),
    Trailers(HeaderMap),
}

async fn dial(address: &Address, tls: &ClientTls, http2: bool) -> io::Result<Transport> {
    let tcp = TcpStream::connect((address.host.as_str(), address.port)).await?;
    tcp.set_nodelay(true)?;
    Ok(if address.tls {
        let (config, name) = tls.config(&address.host, http2).map_err(io::Error::other)?;
        let secured = TlsConnector::from(config).connect(name, tcp).await?;
        Transport::Right(Box::new(secured.into()))
    } else {
        Transport::Left(tcp)
    })
}

impl UpstreamSession {
    /// Opens a new connection, which keeps `descriptor` reserved until it closes.
    pub async fn open(
        address: &Address,
        tls: &ClientTls,
        http2: bool,
        descriptor: Option<Reservation>,
    ) -> io::Result<Self> {
        let transport = dial(address, tls, http2).await?;
        let socket = BufferedSocket::new(transport, BytesMut::new(), descriptor);
        if !http2 {
            return Ok(Self::over(socket));
        }
        let mut settings = H2HandshakeSettings::new();
        settings.max_streams = STREAMS as usize;
        settings.stream_window_size = Some(STREAM_WINDOW);
        // Room for every stream's window, so that one slow reader stalls no other.
        settings.connection_window_size = Some(STREAMS * STREAM_WINDOW);
        // gRPC servers hang up on clients that ping more often than every five minutes.
        settings.ping_interval = Some(Duration::from_secs(360));
        let connection = handshake(socket.direct(), settings).await;
        let stream = Self::stream_of(&connection.map_err(io::Error::other)?).await;
        stream.ok_or(io::ErrorKind::ConnectionAborted.into())
    }

    pub fn over(socket: BufferedSocket) -> Self {
        let session = Box::new(v1::client::HttpSession::new(socket.gathering()));
        Self::Http1 { session, socket }
    }

    pub async fn stream_of(connection: &ConnectionRef) -> Option<Self> {
        let session = Box::new(connection.spawn_stream().await.ok()??);
        let body = Http2Body::default();
        Some(Self::Http2 { session, body })
    }

    pub fn write_head(
        &mut self,
        request: &RequestHeader,
        host: Option<&HeaderValue>,
        address: &Address,
        edits: &[Edit],
        has_body: bool,
    ) -> io::Result<()> {
        let source = Source::Request(request);
        let fields = Fields { source, edits };
        let host = match host {
            Some(host) => host,
            None => &host_of(address)?,
        };
        let mut parts = http::Request::new(()).into_parts().0;
        parts.method = request.method.clone();
        match self {
            Self::Http1 { session, socket } => {
                parts.uri = target(request).into();
                frame_http1(&mut parts.headers, request, has_body);
                let mut head = Box::new(RequestHeader::from(parts));
                if !request.raw_path_is_utf8() && request.raw_path().starts_with(b"/") {
                    let kept = head.set_raw_path(request.raw_path());
                    kept.map_err(io::Error::other)?;
                }
                socket.head(
                    || at_once(session.write_request_header(head)).map(drop),
                    |out| {
                        write_line(out, b"Host", host);
                        fields.write_lines(out);
                    },
                )
            }
            Self::Http2 { session, body } => {
                let uri = Uri::builder()
                    .scheme(if address.tls { "https" } else { "http" })
                    .authority(host.as_bytes())
                    .path_and_query(target(request));
                parts.uri = uri.build().map_err(io::Error::other)?;
                parts.headers = fields.to_map();
                frame_http2(&mut parts.headers, request);
                let written = session.write_request_header(Box::new(parts.into()), !has_body);
                body.stream = session.take_request_body_writer();
                written.map_err(io::Error::other)
            }
        }
    }

    pub fn write_body(&mut self, data: Bytes) -> io::Result<()> {
        match self {
            // An empty chunk would end the body.
            _ if data.is_empty() => Ok(()),
            Self::Http1 { session, .. } => at_once(session.write_body(&data)).map(drop),
            Self::Http2 { body, .. } => body.send(data, false),
        }
    }

    pub fn finish_body(&mut self) -> io::Result<()> {
        match self {
            Self::Http1 { session, .. } if session.was_upgraded() => Ok(()),
            Self::Http1 { session, .. } => at_once(session.finish_body()).map(drop),
            Self::Http2 { body, .. } => body.send(Bytes::new(), true),
        }
    }

    pub fn output(&mut self) -> Output<'_> {
        match self {
            Self::Http1 { socket, .. } => Output::Socket(socket),
            Self::Http2 { body, .. } => Output::Stream(body),
        }
    }

    /// The next response header, informational ones too. `ConnectionRefused` means that the
    /// server declared the request unprocessed.
    pub fn poll_head(&mut self, cx: &mut Context) -> Poll<io::Result<StatusCode>> {
        match self {
            Self::Http1 { session, .. } => {
                // Pingora's message may quote the response, which has no place in a log.
                ready!(poll_once(cx, session.read_response()))
                    .map_err(|error| io::Error::other(error.etype.as_str().to_owned()))?;
                session.maybe_upgrade_body_writer();
            }
            Self::Http2 { session, .. } => {
                ready!(session.poll_read_response_header(cx)).map_err(|error| {
                    let refused = error.reason() == Some(Reason::REFUSED_STREAM);
                    if error.is_remote() && (refused || error.is_go_away()) {
                        return io::Error::new(io::ErrorKind::ConnectionRefused, error);
                    }
                    io::Error::other(error)
                })?;
            }
        }
        let status = self.head().map(|head| head.status);
        Poll::Ready(status.ok_or(io::ErrorKind::InvalidData.into()))
    }

    pub fn head(&self) -> Option<&ResponseHeader> {
        match self {
            Self::Http1 { session, .. } => session.resp_header(),
            Self::Http2 { session, .. } => session.response_header(),
        }
    }

    pub fn is_tunnel(&self) -> bool {
        matches!(self, Self::Http1 { session, .. } if session.was_upgraded())
    }

    pub fn is_response_done(&mut self) -> bool {
        match self {
            Self::Http1 { session, .. } => session.is_body_done(),
            Self::Http2 { session, .. } => session.check_response_end_or_error().unwrap_or(false),
        }
    }

    /// Lends the next piece of the response body to `take`. `left` is the body's stated length,
    /// less what was read.
    pub fn poll_body<T>(
        &mut self,
        cx: &mut Context,
        left: Option<u64>,
        take: impl FnOnce(BodyPiece) -> T,
    ) -> Poll<io::Result<T>> {
        Poll::Ready(Ok(match self {
            Self::Http1 { session, .. } => {
                let data = ready!(poll_once(cx, session.read_body_ref()));
                match data.map_err(io::Error::other)? {
                    Some(data) => take(BodyPiece::Data(data, left == Some(data.len() as u64))),
                    None => take(BodyPiece::Data(&[], true)),
                }
            }
            Self::Http2 { session, .. } => match ready!(session.poll_read_response_body(cx)) {
                Some(data) => {
                    let data = data.map_err(io::Error::other)?;
                    take(BodyPiece::Data(&data, self.is_response_done()))
                }
                None => {
                    let trailers = ready!(poll_once(cx, session.read_trailers()));
                    let trailers = trailers.map_err(io::Error::other)?;
                    take(trailers.map_or(BodyPiece::Data(&[], true), BodyPiece::Trailers))
                }
            },
        }))
    }

    /// Returns the connection if it can carry another request.
    pub fn into_idle(self) -> Option<BufferedSocket> {
        let Self::Http1 {
            mut session,
            socket,
        } = self
        else {
            return None;
        };
        session.respect_keepalive();
        (session.is_body_done() && session.will_keepalive()).then_some(socket)
    }
}

/// The `Host` for a request that has none.
fn host_of(address: &Address) -> io::Result<HeaderValue> {
    let address = address.to_string();
    HeaderValue::from_str(address.rsplit('/').next().unwrap_or_default()).map_err(io::Error::other)
}

/// Returns the request's path and query, even if the client wrote a whole URL.
fn target(request: &RequestHeader) -> http::uri::PathAndQuery {
    let target = request.uri.path_and_query().cloned();
    target.unwrap_or(http::uri::PathAndQuery::from_static("/"))
}

fn frame_http1(framing: &mut HeaderMap, request: &RequestHeader, has_body: bool) {
    if let Some(length) = fields::length(&request.headers) {
        framing.insert(header::CONTENT_LENGTH, length);
    } else if has_body {
        framing.insert(
            header::TRANSFER_ENCODING,
            HeaderValue::from_static("chunked"),
        );
    } else if matches!(request.method, Method::POST | Method::PUT | Method::PATCH) {
        framing.insert(header::CONTENT_LENGTH, HeaderValue::from(0));
    }
    if let Some(protocol) = fields::upgrade(request) {
        framing.insert(header::UPGRADE, protocol.clone());
        framing.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    }
}

fn frame_http2(fields: &mut HeaderMap, request: &RequestHeader) {
    if let Some(length) = fields::length(&request.headers) {
        fields.insert(header::CONTENT_LENGTH, length);
    }
    if fields::tokens(&request.headers, header::TE).any(|coding| coding == b"trailers") {
        fields.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    // The relay invites the body itself, since pingora hides a 100 on HTTP/2.
    fields.remove(header::EXPECT);
}
