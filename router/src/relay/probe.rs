//! One request of the relay's own, for health checks.

use std::{future::poll_fn, io};

use http::{Method, StatusCode};
use pingora_http::RequestHeader;
use quorate_policies::values::Address;

use super::{ClientTls, Edit, upstream_session::UpstreamSession};

/// Connects and, given a `path`, returns the status that a `GET` of it is answered with.
pub async fn probe(
    address: &Address,
    tls: &ClientTls,
    path: Option<&str>,
    edits: &[Edit<'_>],
) -> io::Result<Option<StatusCode>> {
    let mut session = UpstreamSession::open(address, tls, address.http2).await?;
    let Some(path) = path else { return Ok(None) };
    let request = RequestHeader::build(Method::GET, path.as_bytes(), None);
    session.write_head(&request.map_err(io::Error::other)?, address, edits, false)?;
    poll_fn(|cx| session.output().poll_flush(cx)).await?;
    poll_fn(|cx| session.poll_head(cx)).await.map(Some)
}
