//! Serves one connection. While its answer comes [`Later`], the connection is parked outside hyper,
//! whose buffers would otherwise be most of what each instance costs the registry.

use std::{
    convert::Infallible,
    future::pending,
    io,
    time::{Duration, SystemTime},
};

use axum::{body::HttpBody, response::Response};
use bytes::Buf;
use futures::TryStreamExt;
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

use super::later::{Later, Pending};
use crate::access::SpiffeId;

/// For a handshake, for each request's header, and for the idle time before it.
pub const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const HEADER_BYTES: usize = 64 << 10;
const BUFFER_BYTES: usize = 2 * HEADER_BYTES;

/// A call that hyper has let go of.
struct Parked {
    answer: Pending,
    /// The client had sent more, which went with hyper's buffer. It repeats that after a close.
    is_last: bool,
}

pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    id: Option<SpiffeId>,
    routes: axum::Router,
    stop: CancellationToken,
) -> io::Result<()> {
    // Room enough to notice the next request, or a close.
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

/// Returns `None` once the connection has ended.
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

/// Never returns once it has sent an answer to `park`.
async fn call(
    routes: &axum::Router,
    request: Request<Incoming>,
    park: &mpsc::Sender<Pending>,
) -> Result<Response, Infallible> {
    let option = request.headers().get(CONNECTION);
    let is_plain = request.version() == Version::HTTP_11
        && request.method() != Method::HEAD
        && option.is_none_or(|one| one == "keep-alive");
    let mut response = routes.clone().oneshot(request).await?;
    match Later::take(&mut response) {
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
    let mut chunks = body.into_data_stream().map_err(io::Error::other);
    let first = chunks.try_next().await?.unwrap_or_default();
    let head = head(&parts, is_last);
    let mut start = Buf::chain(&head[..], first);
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
