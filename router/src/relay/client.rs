//! The client's side of one request, over HTTP/1 or HTTP/2.

use std::{
    io,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version, header};
use pingora_core::protocols::http::v1;
use pingora_http::{RequestHeader, ResponseHeader};

use super::{
    backpressure::Output,
    edit::{Fields, Source},
    fields,
    http2_stream::Http2Stream,
    socket::{BufferedSocket, at_once, poll_once},
};

#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost each request an allocation"
)]
pub enum ClientSession {
    Http1 {
        session: Box<v1::server::HttpSession>,
        socket: BufferedSocket,
    },
    Http2(Http2Stream),
}

/// A response header on its way to a client.
pub struct Head<'a> {
    pub status: StatusCode,
    pub length: Option<HeaderValue>,
    pub fields: Fields<'a>,
    /// No body and no trailers follow.
    pub last: bool,
}

impl ClientSession {
    pub fn request(&self) -> &RequestHeader {
        match self {
            Self::Http1 { session, .. } => session.req_header(),
            Self::Http2(stream) => &stream.request,
        }
    }

    pub fn has_body(&mut self) -> bool {
        match self {
            Self::Http1 { session, .. } => !session.is_body_empty(),
            Self::Http2(stream) => stream.has_body(),
        }
    }

    /// Reads the next piece of the request body, which may be empty.
    pub fn poll_body(&mut self, cx: &mut Context) -> Poll<io::Result<Option<Bytes>>> {
        match self {
            Self::Http1 { session, .. } => {
                poll_once(cx, session.read_body_bytes()).map_err(|error| match error.etype {
                    pingora_core::ErrorType::Custom(_) => io::ErrorKind::InvalidData.into(),
                    _ => io::ErrorKind::ConnectionAborted.into(),
                })
            }
            Self::Http2(stream) => stream.poll_body(cx),
        }
    }

    /// Whether the client has given up. Over HTTP/1 that shows only after the request body.
    pub fn is_gone(&mut self, cx: &mut Context) -> bool {
        match self {
            Self::Http1 { session, socket } => {
                session.is_body_done() && socket.poll_ahead(cx) == Poll::Ready(false)
            }
            Self::Http2(stream) => stream.is_reset(cx),
        }
    }

    /// Writes a 1xx response ahead of the final one, unless the client speaks HTTP/1.0, which has none.
    pub fn write_informational(&mut self, status: StatusCode, fields: Fields) -> io::Result<()> {
        match self {
            Self::Http1 { session, .. } if session.req_header().version != Version::HTTP_11 => {
                Ok(())
            }
            Self::Http1 { session, socket } => {
                write_http1_head(session, socket, status, HeaderMap::new(), fields)
            }
            Self::Http2(stream) => stream.write_informational(status, fields.to_map()),
        }
    }

    /// Writes the final response's header. With `closing`, an HTTP/1 connection ends after it.
    pub fn write_head(&mut self, mut head: Head, closing: bool) -> io::Result<()> {
        // A 204 must state no length, and strict clients refuse one that does.
        if head.status == StatusCode::NO_CONTENT {
            head.length = None;
        }
        match self {
            Self::Http1 { session, socket } => {
                let mut framing = HeaderMap::new();
                let delimited = frame_http1(&mut framing, session.req_header(), &head);
                if closing || !delimited || !session.is_body_done() {
                    session.set_server_keepalive(None);
                }
                write_http1_head(session, socket, head.status, framing, head.fields)
            }
            Self::Http2(stream) => {
                let mut fields = head.fields.to_map();
                if let Some(length) = head.length {
                    fields.insert(header::CONTENT_LENGTH, length);
                }
                stream.write_head(head.status, fields, head.last)
            }
        }
    }

    pub fn write_body(&mut self, data: &[u8], last: bool) -> io::Result<()> {
        match self {
            Self::Http1 { session, .. } => {
                // An empty chunk would end the body.
                if !data.is_empty() {
                    at_once(session.write_body(data))?;
                }
                if last {
                    at_once(session.finish_body())?;
                }
                Ok(())
            }
            Self::Http2(stream) => stream
                .response_body
                .send(Bytes::copy_from_slice(data), last),
        }
    }

    /// Ends the body. Only HTTP/2 carries the trailers.
    pub fn write_trailers(&mut self, trailers: HeaderMap) -> io::Result<()> {
        match self {
            Self::Http1 { .. } => self.write_body(&[], true),
            Self::Http2(stream) => {
                let sent = stream.response_body.started()?.send_trailers(trailers);
                sent.map_err(io::Error::other)
            }
        }
    }

    pub fn output(&mut self) -> Output<'_> {
        match self {
            Self::Http1 { socket, .. } => Output::Socket(socket),
            Self::Http2(stream) => Output::Stream(&mut stream.response_body),
        }
    }
}

/// Writes any response header to an HTTP/1 client. The session sees only the `framing` fields, from
/// which it learns how to write the body; all other fields go straight into the socket's buffer.
pub fn write_http1_head(
    session: &mut v1::server::HttpSession,
    socket: &BufferedSocket,
    status: StatusCode,
    framing: HeaderMap,
    fields: Fields,
) -> io::Result<()> {
    let mut parts = http::Response::new(()).into_parts().0;
    (parts.status, parts.headers) = (status, framing);
    let mut response = Box::new(ResponseHeader::from(parts));
    if let Source::Response(source) = fields.source {
        let reason = response.set_reason_phrase(source.get_reason_phrase());
        reason.map_err(io::Error::other)?;
    }
    socket.head(
        || at_once(session.write_response_header(response)),
        |out| fields.write_lines(out),
    )
}

/// Sets the fields that frame a response. False if only closing the connection can end it.
fn frame_http1(framing: &mut HeaderMap, request: &RequestHeader, head: &Head) -> bool {
    if head.status == StatusCode::SWITCHING_PROTOCOLS {
        let accepted = match head.fields.source {
            Source::Response(response) => response.headers.get(header::UPGRADE),
            _ => None,
        };
        if let Some(protocol) = accepted.or(fields::upgrade(request)) {
            framing.insert(header::UPGRADE, protocol.clone());
        }
        framing.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        return false;
    }
    let bodiless = request.method == Method::HEAD || matches!(head.status.as_u16(), 204 | 304);
    let (name, value) = match &head.length {
        Some(length) => (header::CONTENT_LENGTH, length.clone()),
        None if bodiless => return true,
        None if head.last => (header::CONTENT_LENGTH, HeaderValue::from(0)),
        None if request.version != Version::HTTP_11 => return false,
        None => (
            header::TRANSFER_ENCODING,
            HeaderValue::from_static("chunked"),
        ),
    };
    framing.insert(name, value);
    true
}
