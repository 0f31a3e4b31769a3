//! Serves one connection. While it waits for a [`Deferred`] response, the connection is parked: it
//! is taken away from hyper, whose buffers would otherwise be most of the memory that each instance
//! costs the registry.

use std::{
    convert::Infallible,
    future::pending,
    io,
    time::{Duration, SystemTime},
};

use axum::{
    body::{Body, HttpBody},
    response::{IntoResponse, Response},
};
use bytes::Buf;
use futures::{FutureExt, StreamExt, TryStreamExt};
use hyper::{
    Method, Request, Version,
    body::Incoming,
    header::{CONNECTION, CONTENT_LENGTH},
    http::response::Parts,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    sync::mpsc,
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::paced_body::{paced, too_slow};
use crate::http::{Deferred, PendingResponse, Refused, SpiffeId};

/// The time allowed for a TLS handshake, for each request's header, and for idling between requests.
pub const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const HEADER_BYTES: usize = 64 << 10;
const BUFFER_BYTES: usize = 2 * HEADER_BYTES;

/// A call that waits for its response outside hyper.
struct Parked {
    answer: PendingResponse,
    /// The client had already sent its next request, which was lost with hyper's buffer. The
    /// connection therefore closes after this response, and the client sends that request again.
    is_last: bool,
}

pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    id: Option<SpiffeId>,
    routes: axum::Router,
    stop: CancellationToken,
) -> io::Result<()> {
    // A buffer of one byte is enough to notice that the client has sent something or has closed.
    let mut stream = BufReader::with_capacity(1, stream);
    loop {
        tokio::select! {
            biased;
            next = timeout(HEADER_TIMEOUT, stream.fill_buf()) => { next??; }
            () = stop.cancelled() => return Ok(()),
        }
        let served = Box::pin(serve_until_parked(&mut stream, &id, &routes, &stop)).await;
        let Some(Parked { answer, is_last }) = served.map_err(io::Error::other)? else {
            return Ok(());
        };
        let closed = async { !matches!(stream.fill_buf().await, Ok([_, ..])) };
        let response = tokio::select! {
            biased;
            response = answer => response,
            true = closed => return Ok(()),
        };
        let is_last = is_last || stop.is_cancelled();
        Box::pin(send(&mut stream, response, is_last)).await?;
        if is_last {
            return stream.shutdown().await;
        }
    }
}

/// Lets hyper serve requests until one has a deferred response. Returns `None` if the connection
/// ends first.
async fn serve_until_parked(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin + Send),
    id: &Option<SpiffeId>,
    routes: &axum::Router,
    stop: &CancellationToken,
) -> hyper::Result<Option<Parked>> {
    let (park, mut parked) = mpsc::channel(1);
    let service = service_fn(|mut request: Request<Incoming>| {
        if let Some(id) = id {
            request.extensions_mut().insert(id.clone());
        }
        Box::pin(call(routes, request, &park))
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_header_size(HEADER_BYTES)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut is_stopping = false;
    let answer = loop {
        tokio::select! {
            biased;
            ended = &mut connection => return ended.map(|()| None),
            Some(answer) = parked.recv() => break answer,
            () = stop.cancelled(), if !is_stopping => {
                is_stopping = true;
                std::pin::Pin::new(&mut connection).graceful_shutdown();
            }
        }
    };
    let is_last = !connection.into_parts().read_buf.is_empty();
    Ok(Some(Parked { answer, is_last }))
}

/// Runs the handler of one request. A deferred response goes to `park`, and then this never returns.
async fn call(
    routes: &axum::Router,
    request: Request<Incoming>,
    park: &mpsc::Sender<PendingResponse>,
) -> Result<Response, Infallible> {
    let option = request.headers().get(CONNECTION);
    let is_plain = request.version() == Version::HTTP_11
        && request.method() != Method::HEAD
        && option.is_none_or(|one| one == "keep-alive");
    let timed_out = CancellationToken::new();
    let request = request.map(|body| match Body::new(body) {
        empty if empty.is_end_stream() => empty,
        body => paced(body, timed_out.clone()),
    });
    let mut response = routes.clone().oneshot(request).await?;
    if timed_out.is_cancelled() {
        // Whatever the handler made of its broken body, this names the real cause.
        return Ok(([(CONNECTION, "close")], Refused(too_slow())).into_response());
    }
    match Deferred::take(&mut response) {
        Some(answer) if is_plain => {
            let _ = park.send(answer).await;
            pending().await
        }
        Some(answer) => Ok(answer.await),
        None => Ok(response),
    }
}

async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    response: Response,
    is_last: bool,
) -> io::Result<()> {
    let (mut parts, body) = response.into_parts();
    if let Some(length) = body.size_hint().exact() {
        parts.headers.insert(CONTENT_LENGTH, length.into());
    }
    let mut chunks = body.into_data_stream().map_err(io::Error::other).fuse();
    let first = chunks.try_next().await?.unwrap_or_default();
    let head = head(&parts, is_last);
    // A body's second part joins the same write if it is at hand.
    let second = chunks.next().now_or_never().flatten().transpose()?;
    let mut start = Buf::chain(&head[..], first).chain(second.unwrap_or_default());
    stream.write_all_buf(&mut start).await?;
    while let Some(chunk) = chunks.try_next().await? {
        stream.write_all(&chunk).await?;
    }
    stream.flush().await
}

fn head(parts: &Parts, is_last: bool) -> Vec<u8> {
    let date = httpdate::HttpDate::from(SystemTime::now());
    let mut head = format!("HTTP/1.1 {}\r\ndate: {date}\r\n", parts.status).into_bytes();
    for (name, value) in &parts.headers {
        for piece in [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"] {
            head.extend_from_slice(piece);
        }
    }
    if is_last {
        head.extend_from_slice(b"connection: close\r\n");
    }
    head.extend_from_slice(b"\r\n");
    head
}
