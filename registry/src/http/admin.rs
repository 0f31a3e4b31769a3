//! Manages tokens and hands out backups.

use axum::{
    Json,
    body::Body as Stream,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};
use quorate_api::{Code, Grant, Problem, Token};
use quorate_policies::values::TokenName;
use tokio::task::JoinHandle;

use super::extract::{Answer, Body, Caller, Path, Refused, Term};
use crate::backup;

/// Shows what the caller's own token grants.
#[utoipa::path(get, path = "/v1/caller", responses((status = OK, body = Grant)))]
pub async fn get_caller(caller: Caller) -> Json<Grant> {
    Json(caller.grant.clone())
}

/// Lists the tokens.
#[utoipa::path(get, path = "/v1/tokens", responses((status = OK, body = Vec<Token>)))]
pub async fn list_tokens(term: Term) -> Json<Vec<Token>> {
    Json(term.tokens.list().await)
}

/// Creates a token. The caller chooses the secret and sends only its hash.
#[utoipa::path(put, path = "/v1/tokens/{token}", request_body = Grant, responses((status = OK, body = Token)))]
pub async fn create_token(
    term: Term,
    caller: Caller,
    Path(name): Path<TokenName>,
    Body(grant): Body<Grant>,
) -> Answer<Token> {
    // In a task of its own, so that a caller who hangs up cannot part memory from the store.
    let created = tokio::spawn(async move { term.tokens.create(name, grant, &caller.name).await });
    Ok(Json(finished(created).await?))
}

/// Revokes a token, and ends its calls that are under way.
#[utoipa::path(delete, path = "/v1/tokens/{token}", responses((status = NO_CONTENT)))]
pub async fn revoke_token(
    term: Term,
    caller: Caller,
    Path(name): Path<TokenName>,
) -> Result<StatusCode, Refused> {
    finished(tokio::spawn(async move {
        term.tokens.revoke(&name, &caller.name).await
    }))
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn finished<T>(task: JoinHandle<Result<T, Problem>>) -> Result<T, Problem> {
    task.await
        .map_err(|error| Problem::new(Code::Unavailable, error.to_string()))?
}

/// Streams one consistent view of the whole store.
#[utoipa::path(get, path = "/v1/backup", responses((status = OK, content_type = "application/octet-stream")))]
pub async fn get_backup(term: Term) -> Result<impl IntoResponse, Refused> {
    let frames = backup::export(&*term.store).await?;
    Ok((
        [(CONTENT_TYPE, "application/octet-stream")],
        Stream::from_stream(frames),
    ))
}
