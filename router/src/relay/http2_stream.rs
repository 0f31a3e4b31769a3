//! One request from an HTTP/2 client. It uses h2 directly, because pingora's session around h2
//! cannot send an informational response.

use std::{
    io,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::{Reason, RecvStream, server::SendResponse};
use http::{HeaderMap, Request, Response, StatusCode, header};
use pingora_core::protocols::http::{authority::validate_request_authority, date::get_cached_date};
use pingora_http::RequestHeader;

use super::{backpressure::Http2Body, fields};

pub struct Http2Stream {
    pub request: RequestHeader,
    pub response_body: Http2Body,
    request_body: RecvStream,
    response: SendResponse<Bytes>,
}

impl Http2Stream {
    /// Returns nothing for a malformed request, which it has answered or reset (RFC 9113, 8.1.1).
    pub fn accept(request: Request<RecvStream>, mut response: SendResponse<Bytes>) -> Option<Self> {
        let (request, request_body) = request.into_parts();
        let request = RequestHeader::from(request);
        if !is_safe_as_http1(&request) {
            response.send_reset(Reason::PROTOCOL_ERROR);
            return None;
        }
        if !names_one_authority(&request) {
            let _ =
                response.send_response(message(StatusCode::BAD_REQUEST, HeaderMap::new()), true);
            return None;
        }
        Some(Self {
            request,
            response_body: Http2Body::default(),
            request_body,
            response,
        })
    }

    /// Call it before any of the body is read.
    pub fn has_body(&self) -> bool {
        let length = self.request.headers.get(header::CONTENT_LENGTH);
        !self.request_body.is_end_stream() && length.is_none_or(|length| length != "0")
    }

    pub fn poll_body(&mut self, cx: &mut Context) -> Poll<io::Result<Option<Bytes>>> {
        let data = ready!(self.request_body.poll_data(cx)).transpose();
        if let Ok(Some(data)) = &data {
            let _ = self
                .request_body
                .flow_control()
                .release_capacity(data.len());
        }
        Poll::Ready(data.map_err(|_| io::ErrorKind::ConnectionAborted.into()))
    }

    /// Whether the client has reset the stream. If not, the task is woken when it does.
    pub fn is_reset(&mut self, cx: &mut Context) -> bool {
        match &mut self.response_body.stream {
            Some(body) => body.poll_reset(cx).is_ready(),
            None => self.response.poll_reset(cx).is_ready(),
        }
    }

    pub fn write_informational(&mut self, status: StatusCode, fields: HeaderMap) -> io::Result<()> {
        let sent = self.response.send_informational(message(status, fields));
        sent.map_err(io::Error::other)
    }

    /// With `last`, no body and no trailers follow.
    pub fn write_head(
        &mut self,
        status: StatusCode,
        mut fields: HeaderMap,
        last: bool,
    ) -> io::Result<()> {
        fields.insert(header::DATE, get_cached_date());
        let body = self.response.send_response(message(status, fields), last);
        self.response_body.stream = Some(body.map_err(io::Error::other)?);
        Ok(())
    }

    /// Tells the client that the response will not be completed.
    pub fn reset(&mut self) {
        self.response.send_reset(Reason::INTERNAL_ERROR);
    }
}

fn message(status: StatusCode, fields: HeaderMap) -> Response<()> {
    let mut response = Response::new(());
    (*response.status_mut(), *response.headers_mut()) = (status, fields);
    response
}

/// Whether an HTTP/1 upstream would see the request's line and body end where the client meant.
fn is_safe_as_http1(request: &RequestHeader) -> bool {
    let ends_target = |byte: &u8| matches!(byte, b'\0' | b'\n' | b'\r' | b' ');
    let mut lengths = fields::tokens(&request.headers, header::CONTENT_LENGTH);
    let has_one_length = lengths.next().is_none_or(|first| {
        !first.is_empty()
            && first.iter().all(u8::is_ascii_digit)
            && lengths.all(|next| next == first)
    });
    has_one_length
        && !request.headers.contains_key(header::TRANSFER_ENCODING)
        && !request.raw_path().iter().any(ends_target)
}

/// Whether `:authority` and `Host` agree, and `:path` names no host of its own.
fn names_one_authority(request: &RequestHeader) -> bool {
    let is_path = matches!(request.raw_path(), [b'/', ..] | b"*");
    (request.uri.authority().is_some() || request.headers.contains_key(header::HOST))
        && (is_path || request.method == http::Method::CONNECT)
        && validate_request_authority(request).is_ok()
}
