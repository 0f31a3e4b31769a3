//! Requests that the relay makes by itself: a health check's `GET`, and the ping of a fence.

use std::{future::poll_fn, io};

use http::{HeaderMap, HeaderValue, Method, StatusCode};
use pingora_http::RequestHeader;
use quorate_api::headers::{CURRENT, DIGEST, GENERATION, INSTANCE, REFUSED};
use quorate_policies::{
    requests::{Current, Fenced},
    values::{Address, Digest},
};

use super::{ClientTls, Edit, Upstream, upstream_session::UpstreamSession};

const PING_PATH: &str = "/.quorate/ping";

/// Who answered a request that was stamped for one instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Responder {
    /// The fence of that instance, with what it says that the instance runs.
    Fence(Option<Current>),
    /// The fence of another instance, which has taken over the address.
    OtherInstance,
    NoFence,
}

impl Responder {
    /// How [`Self::OtherInstance`] is put in a log.
    pub const OTHER_INSTANCE: &str = "another instance has its address";

    pub fn of(response: &HeaderMap) -> Self {
        match response.get(REFUSED) {
            Some(reason) if *reason == Fenced::WrongInstance.to_string() => Self::OtherInstance,
            None if !response.contains_key(GENERATION) => Self::NoFence,
            _ => Self::Fence(
                response
                    .get(CURRENT)
                    .and_then(|text| Current::parse(text.to_str().ok()?)),
            ),
        }
    }
}

/// Connects and, given a `path`, returns the status that a `GET` of it is answered with.
pub async fn probe(
    address: &Address,
    tls: &ClientTls,
    path: Option<&str>,
    edits: &[Edit<'_>],
) -> io::Result<Option<StatusCode>> {
    let mut session = UpstreamSession::open(address, tls, address.http2, None).await?;
    let Some(path) = path else { return Ok(None) };
    get(&mut session, address, path, edits).await.map(Some)
}

/// Finds out who listens at an instance's address. The ping is stamped for generation 0, which
/// nobody holds, so a fence refuses it before any application code runs.
pub async fn ping(upstream: &Upstream, tls: &ClientTls, http2: bool) -> io::Result<Responder> {
    let generation = HeaderValue::from(0);
    let digest = HeaderValue::try_from(Digest::of(b"").to_string()).map_err(io::Error::other)?;
    let stamp = [
        Edit::set(GENERATION, &generation),
        Edit::set(DIGEST, &digest),
        Edit::set(INSTANCE, upstream.instance()),
    ];
    let mut session = UpstreamSession::open(upstream.address(), tls, http2, None).await?;
    get(&mut session, upstream.address(), PING_PATH, &stamp).await?;
    let head = session.head().ok_or(io::ErrorKind::InvalidData)?;
    Ok(Responder::of(&head.headers))
}

async fn get(
    session: &mut UpstreamSession,
    address: &Address,
    path: &str,
    edits: &[Edit<'_>],
) -> io::Result<StatusCode> {
    let request = RequestHeader::build(Method::GET, path.as_bytes(), None);
    session.write_head(
        &request.map_err(io::Error::other)?,
        None,
        address,
        edits,
        false,
    )?;
    poll_fn(|cx| session.output().poll_flush(cx)).await?;
    loop {
        let status = poll_fn(|cx| session.poll_head(cx)).await?;
        if !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(status);
        }
    }
}
