//! Access control: the layer that every API route lies behind.

mod admin;
mod grant;
mod rules;
mod tokens;

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{MatchedPath, Request},
    http::{HeaderMap, HeaderName, Method, header::AUTHORIZATION},
    middleware::Next,
    response::Response,
};
use quorate_api::{Code, Credential, Problem};

use crate::{
    http::extract::{Path, Refused, Term},
    node::unless_cancelled,
};
pub use admin::{ADMIN_FILE, set_admin, write_admin_secret};
pub(crate) use admin::{admin_name, admin_secret};
pub use rules::Caller;
use tokens::Admitted;
pub use tokens::Tokens;

/// A Flagger hook's body is read before its caller is known, so it is kept small and quick.
const HOOK_BYTES: usize = 64 << 10;
const HOOK_TIMEOUT: Duration = Duration::from_secs(10);

/// On a call that a follower passes on: its own secret, then its caller's SPIFFE id if it has one.
pub(crate) const VIA: HeaderName = HeaderName::from_static("x-quorate-via");

/// From the verified certificate of a request's connection.
#[derive(Debug, Clone)]
pub(crate) struct SpiffeId(pub Arc<str>);

/// Checks role, scope and identity. The route gets an `Arc<Caller>`, to check what its body asks for.
pub(crate) async fn guard(
    term: Term,
    route: MatchedPath,
    Path(parameters): Path<Vec<(String, String)>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refused> {
    let mut in_body = None;
    if route.as_str().ends_with("/flagger/{hook}") {
        in_body = flagger_token(request.body_mut()).await?;
    }
    let Admitted { caller, revoked } = authenticate(&term.tokens, &request, in_body.as_deref())?;
    caller.check_route(request.method(), route.as_str())?;
    for (parameter, value) in &parameters {
        match parameter.as_str() {
            "config" => caller.check_config(value)?,
            "name" => caller.check_identity(value)?,
            _ => {}
        }
    }
    request.extensions_mut().insert(caller);
    if request.method() == Method::DELETE {
        // A token may revoke itself, and should hear that it worked.
        return Ok(next.run(request).await);
    }
    let refusal = || unauthenticated("the token has been revoked");
    Ok(unless_cancelled(revoked, refusal, next.run(request)).await)
}

/// A bearer secret comes first, so that a person on a host with a certificate acts as themselves.
fn authenticate(
    tokens: &Tokens,
    request: &Request,
    in_body: Option<&str>,
) -> Result<Admitted, Problem> {
    let id = match text(request.headers(), VIA).map(|via| via.split(' ')) {
        None => request.extensions().get().map(|SpiffeId(id)| &**id),
        // The connection's certificate is then the follower's, and says nothing of its caller.
        Some(mut words) => {
            if !words
                .next()
                .is_some_and(|node| tokens.is_node(&Credential::of(node)))
            {
                let detail = "the leader does not know the node that passed this call on yet";
                return Err(Problem::new(Code::Unavailable, detail));
            }
            words.next()
        }
    };
    if let Some(secret) = bearer(request.headers()).or(in_body) {
        let admitted = tokens.by_secret(secret.trim());
        return admitted.ok_or_else(|| unauthenticated("the token is unknown or revoked"));
    }
    let id = id.ok_or_else(|| unauthenticated("the call has no `Authorization: Bearer` token"))?;
    let admitted = tokens.by_spiffe_id(id);
    admitted.ok_or_else(|| unauthenticated(&format!("no token names {id:?}")))
}

/// Flagger sends no headers of its user's, so its token is in `metadata`. The body is put back.
async fn flagger_token(body: &mut Body) -> Result<Option<String>, Problem> {
    let read = axum::body::to_bytes(std::mem::take(body), HOOK_BYTES);
    let Ok(Ok(bytes)) = tokio::time::timeout(HOOK_TIMEOUT, read).await else {
        return Err(Problem::new(
            Code::TooLarge,
            "a hook's body must be at most 64 KiB, sent within 10 s",
        ));
    };
    let call: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
    *body = bytes.into();
    Ok(call["metadata"]["token"].as_str().map(str::to_owned))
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
