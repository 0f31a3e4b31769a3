//! The client's side of one request, over HTTP/1 or HTTP/2.

use std::{
    io,
    task::{Context, Poll},
};

use bytes::Bytes;
use h2::SendStream;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version, header};
use pingora_core::protocols::http::{v1, v2};
use pingora_http::{RequestHeader, ResponseHeader};

use super::{
    backpressure::{Output, started},
    edit::{Fields, Source},
    fields,
    socket::{BufferedSocket, at_once, poll_once},
};

#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost each request an allocation"
)]
pub enum ClientSession {
    Http1 {
        session: v1::server::HttpSession,
        socket: BufferedSocket,
    },
    Http2 {
        session: v2::server::HttpSession,
        body: Option<SendStream<Bytes>>,
    },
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
            Self::Http2 { session, .. } => session.req_header(),
        }
    }

    pub fn has_body(&mut self) -> bool {
        match self {
            Self::Http1 { session, .. } => !session.is_body_empty(),
            Self::Http2 { session, .. } => !session.is_body_empty(),
        }
    }

    /// The next piece of the request body, which may be empty.
    pub fn poll_body(&mut self, cx: &mut Context) -> Poll<io::Result<Option<Bytes>>> {
        match self {
            Self::Http1 { session, .. } => poll_once(cx, session.read_body_bytes()),
            Self::Http2 { session, .. } => poll_once(cx, session.read_body_bytes()),
        }
        .map_err(|error| match error.etype {
            pingora_core::ErrorType::Custom(_) => io::ErrorKind::InvalidData.into(),
            _ => io::ErrorKind::ConnectionAborted.into(),
        })
    }

    /// Whether the client has given up. HTTP/1 can tell only after the request body.
    pub fn is_gone(&mut self, cx: &mut Context) -> bool {
        match self {
            Self::Http1 { session, .. } => {
                session.is_body_done() && poll_once(cx, session.read_body_or_idle(true)).is_ready()
            }
            Self::Http2 {
                body: Some(body), ..
            } => body.poll_reset(cx).is_ready(),
            Self::Http2 { session, .. } => poll_once(cx, session.idle()).is_ready(),
        }
    }

    /// Tells a client that sent `Expect: 100-continue` to go on. Pingora cannot on HTTP/2.
    pub fn invite_body(&mut self) -> io::Result<()> {
        match self {
            Self::Http1 { session, .. }
                if v1::common::is_expect_continue_req(session.req_header()) =>
            {
                at_once(session.write_continue_response())
            }
            _ => Ok(()),
        }
    }

    /// With `closing`, no further request follows on an HTTP/1 connection.
    pub fn write_head(&mut self, head: Head, closing: bool) -> io::Result<()> {
        let mut parts = http::Response::new(()).into_parts().0;
        parts.status = head.status;
        match self {
            Self::Http1 { session, socket } => {
                let delimited = frame_http1(&mut parts.headers, session.req_header(), &head);
                if closing || !delimited || !session.is_body_done() {
                    session.set_server_keepalive(None);
                }
                let mut response = Box::new(ResponseHeader::from(parts));
                if let Source::Response(source) = head.fields.source {
                    let reason = response.set_reason_phrase(source.get_reason_phrase());
                    reason.map_err(io::Error::other)?;
                }
                socket.head(
                    || at_once(session.write_response_header(response)),
                    |out| head.fields.write_lines(out),
                )
            }
            Self::Http2 { session, body } => {
                parts.headers = head.fields.to_map();
                if let Some(length) = head.length {
                    parts.headers.insert(header::CONTENT_LENGTH, length);
                }
                let written = session.write_response_header(Box::new(parts.into()), head.last);
                *body = session.take_response_body_writer();
                written.map_err(io::Error::other)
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
            Self::Http2 { body, .. } => started(body)?
                .send_data(Bytes::copy_from_slice(data), last)
                .map_err(io::Error::other),
        }
    }

    /// Ends the body. Only HTTP/2 carries the trailers.
    pub fn write_trailers(&mut self, trailers: HeaderMap) -> io::Result<()> {
        match self {
            Self::Http1 { .. } => self.write_body(&[], true),
            Self::Http2 { body, .. } => {
                let sent = started(body)?.send_trailers(trailers);
                sent.map_err(io::Error::other)
            }
        }
    }

    pub fn output(&mut self) -> Output<'_> {
        match self {
            Self::Http1 { socket, .. } => Output::Socket(socket),
            Self::Http2 { body, .. } => Output::Stream(body),
        }
    }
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
