//! Passes a call on to the leader, which checks it as if it had come directly.

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING},
    response::Response,
};
use url::Url;

use super::state::{NodeState, no_leader};
use crate::http::{Refused, SpiffeId, VIA};

pub async fn pass_on(
    node: &NodeState,
    leader: &Url,
    request: Request,
) -> Result<Response, Refused> {
    let (parts, body) = request.into_parts();
    if parts.headers.contains_key(VIA) {
        return Err(
            no_leader("the nodes disagree on who leads: try again, or check --advertise").into(),
        );
    }
    let mut url = leader.clone();
    url.set_path(parts.uri.path());
    url.set_query(parts.uri.query());
    let via = match parts.extensions.get() {
        Some(SpiffeId(id)) => format!("{} {id}", node.secret),
        None => node.secret.clone(),
    };
    let client = node
        .dialer
        .client(leader)
        .map_err(|error| no_leader(&error.to_string()))?;
    let mut call = client.request(parts.method, url).header(VIA, via);
    for name in [AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE] {
        if let Some(value) = parts.headers.get(&name) {
            call = call.header(name, value);
        }
    }
    if !body.is_end_stream() {
        call = call.body(reqwest::Body::wrap_stream(body.into_data_stream()));
    }
    let answer = call.send().await.map_err(|error| {
        tracing::debug!(?error, "cannot reach the leader");
        no_leader(&format!(
            "{leader} does not answer; if that lasts, check --advertise and --registry-ca"
        ))
    })?;
    let mut response = Response::<reqwest::Body>::from(answer).map(Body::new);
    response.headers_mut().remove(CONNECTION);
    response.headers_mut().remove(TRANSFER_ENCODING);
    Ok(response)
}
