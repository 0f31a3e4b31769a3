//! Serves one connection. While a call is held, the connection is parked outside hyper, whose
//! buffers would otherwise be half of what each instance costs the registry.

use std::{
    convert::Infallible,
    future::poll_fn,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Poll, ready},
    time::{Duration, SystemTime},
};

use axum::response::Response;
use futures::{FutureExt, future::BoxFuture};
use hyper::{
    Request, Version,
    body::Incoming,
    header::{CONNECTION, CONTENT_LENGTH},
    server::conn::http1,
    service::Service,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::access::SpiffeId;

/// For a handshake, for each request's header, and for the idle time before it.
pub const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const HEADER_BYTES: usize = 64 << 10;
const BUFFER_BYTES: usize = 2 * HEADER_BYTES;

type Call = BoxFuture<'static, Result<Response, Infallible>>;
type UnderWay = Arc<Mutex<Option<Call>>>;

/// On each request whose connection may be parked.
#[derive(Clone, Default)]
pub(crate) struct Parking(Arc<AtomicBool>);

impl Parking {
    /// For a route that has read its whole request, and whose answer is small and may take long.
    pub fn ask(&self) {
        self.0.store(true, Relaxed);
    }
}

/// Hands requests to the routes, and keeps the call where it can outlive hyper.
struct Calls {
    id: Option<SpiffeId>,
    routes: axum::Router,
    parking: Parking,
    under_way: UnderWay,
}

impl Service<Request<Incoming>> for Calls {
    type Response = Response;
    type Error = Infallible;
    type Future = Call;

    fn call(&self, mut request: Request<Incoming>) -> Call {
        if let Some(id) = &self.id {
            request.extensions_mut().insert(id.clone());
        }
        let option = request.headers().get(CONNECTION);
        if request.version() == Version::HTTP_11 && option.is_none_or(|one| one == "keep-alive") {
            request.extensions_mut().insert(self.parking.clone());
        }
        *self.under_way.lock() = Some(Box::pin(self.routes.clone().oneshot(request)));
        let (parking, under_way) = (self.parking.clone(), self.under_way.clone());
        Box::pin(poll_fn(move |context| {
            let mut call = under_way.lock();
            let response = ready!(call.as_mut().expect("a call").poll_unpin(context));
            *call = None;
            parking.0.store(false, Relaxed);
            Poll::Ready(response)
        }))
    }
}

/// A call that hyper has let go of.
struct Parked {
    call: Call,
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
        let Some(Parked { call, is_last }) = served.map_err(io::Error::other)? else {
            return Ok(());
        };
        let closed = async { !matches!(stream.fill_buf().await, Ok([_, ..])) };
        let response = tokio::select! {
            biased;
            Ok(response) = call => response,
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
    let (parking, under_way) = (Parking::default(), UnderWay::default());
    let service = Calls {
        id: id.clone(),
        routes: routes.clone(),
        parking: parking.clone(),
        under_way: under_way.clone(),
    };
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_header_size(HEADER_BYTES)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let ended = poll_fn(|context| match connection.poll_unpin(context) {
        Poll::Pending if parking.0.load(Relaxed) => Poll::Ready(None),
        polled => polled.map(Some),
    });
    let outcome = tokio::select! {
        biased;
        outcome = ended => outcome,
        () = stop.cancelled() => {
            std::pin::Pin::new(&mut connection).graceful_shutdown();
            Some((&mut connection).await)
        }
    };
    if let Some(outcome) = outcome {
        return outcome.map(|()| None);
    }
    let is_last = !connection.into_parts().read_buf.is_empty();
    let call = under_way.lock().take();
    Ok(call.map(|call| Parked { call, is_last }))
}

async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    response: Response,
    is_last: bool,
) -> io::Result<()> {
    let (mut head, body) = response.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await;
    let body = body.map_err(io::Error::other)?;
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    let mut message = Vec::with_capacity(body.len() + 256);
    let date = httpdate::HttpDate::from(SystemTime::now());
    message.extend(format!("HTTP/1.1 {}\r\ndate: {date}\r\n", head.status).bytes());
    for (name, value) in &head.headers {
        for part in [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"] {
            message.extend_from_slice(part);
        }
    }
    let end = if is_last {
        "connection: close\r\n\r\n"
    } else {
        "\r\n"
    };
    message.extend_from_slice(end.as_bytes());
    message.extend_from_slice(&body);
    stream.write_all(&message).await?;
    stream.flush().await
}
