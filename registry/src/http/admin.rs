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

use super::{
    authorize::Access,
    extract::{Answer, Body, Path, Refused},
};
use crate::{access::need, backup};

/// Shows what the caller's own token grants.
#[utoipa::path(get, path = "/v1/caller", responses((status = OK, body = Grant)))]
pub async fn get_caller(access: Access<need::AnyToken>) -> Json<Grant> {
    Json(access.caller.grant.clone())
}

/// Lists the tokens.
#[utoipa::path(get, path = "/v1/tokens", responses((status = OK, body = Vec<Token>)))]
pub async fn list_tokens(access: Access<need::Administer>) -> Json<Vec<Token>> {
    Json(access.tokens.list().await)
}

/// Creates a token. The caller chooses the secret and sends only its hash.
#[utoipa::path(put, path = "/v1/tokens/{token}", request_body = Grant, responses((status = OK, body = Token)))]
pub async fn create_token(
    access: Access<need::Administer>,
    Path(name): Path<TokenName>,
    Body(grant): Body<Grant>,
) -> Answer<Token> {
    // This runs in a task of its own. Otherwise a caller who hangs up could stop it between the
    // write to the store and the update of the tokens in memory.
    let created =
        tokio::spawn(async move { access.tokens.create(name, grant, &access.caller.name).await });
    Ok(Json(finished(created).await?))
}

/// Revokes a token, and ends its calls that are under way.
#[utoipa::path(delete, path = "/v1/tokens/{token}", responses((status = NO_CONTENT)))]
pub async fn revoke_token(
    access: Access<need::Administer>,
    Path(name): Path<TokenName>,
) -> Result<StatusCode, Refused> {
    finished(tokio::spawn(async move {
        access.tokens.revoke(&name, &access.caller.name).await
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
pub async fn get_backup(access: Access<need::Administer>) -> Result<impl IntoResponse, Refused> {
    let frames = backup::export(&*access.store).await?;
    Ok((
        [(CONTENT_TYPE, "application/octet-stream")],
        Stream::from_stream(frames),
    ))
}
