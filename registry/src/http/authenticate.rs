//! Finds out who sent a call. Every API route lies behind this layer.

use std::sync::Arc;

use axum::{
    Extension,
    extract::Request,
    http::{HeaderMap, HeaderName, Method, header::AUTHORIZATION},
    middleware::Next,
    response::Response,
};
use quorate_api::{Code, Credential, Problem};

use super::{cancel::unless_cancelled, extract::Refused};
use crate::{
    access::{Authenticated, Tokens},
    leadership::Leadership,
};

/// A follower sets this header on each call that it passes on to the leader. It holds the
/// follower's own secret, and then the original caller's SPIFFE id if there is one.
pub const VIA: HeaderName = HeaderName::from_static("x-quorate-via");

/// A request extension: the id in the verified client certificate of the request's connection.
#[derive(Debug, Clone)]
pub struct SpiffeId(pub Arc<str>);

/// A request extension: a secret that came in the body, from a client that cannot set headers.
#[derive(Clone)]
pub struct BodySecret(pub String);

/// Refuses a call without a valid token, and ends the call if its token is revoked meanwhile.
pub async fn authenticate(
    Extension(leadership): Extension<Arc<Leadership>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refused> {
    let Authenticated { caller, revoked } = identify(&leadership.tokens, &request)?;
    request.extensions_mut().insert(caller);
    if request.method() == Method::DELETE {
        // A token may revoke itself, and should hear that it worked.
        return Ok(next.run(request).await);
    }
    let refusal = || unauthenticated("the token has been revoked");
    Ok(unless_cancelled(revoked, refusal, next.run(request)).await)
}

/// A bearer secret comes first, so that a person on a host with a certificate acts as themselves.
fn identify(tokens: &Tokens, request: &Request) -> Result<Authenticated, Problem> {
    let id = match text(request.headers(), VIA).map(|via| via.split(' ')) {
        None => request.extensions().get().map(|SpiffeId(id)| &**id),
        // The connection's certificate is then the follower's, and says nothing of its caller.
        Some(mut words) => {
            let node = words.next().unwrap_or_default();
            if !tokens.is_node(&Credential::of(node)) {
                let detail = "the leader does not know the node that passed this call on yet";
                return Err(Problem::new(Code::Unavailable, detail));
            }
            words.next()
        }
    };
    let in_body = request.extensions().get().map(|BodySecret(it)| &**it);
    if let Some(secret) = bearer(request.headers()).or(in_body) {
        let found = tokens.by_secret(secret.trim());
        return found.ok_or_else(|| unauthenticated("the token is unknown or revoked"));
    }
    let id = id.ok_or_else(|| unauthenticated("the call has no `Authorization: Bearer` token"))?;
    let found = tokens.by_spiffe_id(id);
    found.ok_or_else(|| unauthenticated(&format!("no token names {id:?}")))
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = text(headers, AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(secret)
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn unauthenticated(cause: &str) -> Problem {
    let remedy = "use admin.token from the data folder, or one from `quorate token create`";
    Problem::new(Code::Unauthenticated, format!("{cause}: {remedy}"))
}
