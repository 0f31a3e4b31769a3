//! Moves the content of bundles in and out.

use axum::{
    Json,
    body::Body as Stream,
    http::{
        StatusCode,
        header::{CONTENT_LENGTH, CONTENT_TYPE},
    },
};
use quorate_api::{Code, Problem, unpack};
use quorate_policies::{
    releases::MAX_FILES,
    values::{ConfigName, Digest},
};

use super::extract::{Answer, Body, Path, Refused, Term, Whole, bad_request};
use crate::node::Later;

/// Says which of the given hashes must be uploaded before a publish.
#[utoipa::path(post, path = "/v1/configs/{config}/missing-files", request_body = Vec<Digest>, responses((status = OK, body = Vec<Digest>)))]
pub async fn find_missing(
    term: Term,
    Path(config): Path<ConfigName>,
    Body(hashes): Body<Vec<Digest>>,
) -> Answer<Vec<Digest>> {
    if hashes.len() > MAX_FILES {
        let detail = "a bundle has 10,000 files at most: ask about no more";
        return Err(Problem::new(Code::TooLarge, detail).into());
    }
    Ok(Json(term.files.missing(&config, &hashes).await?))
}

/// Uploads a file under its hash.
#[utoipa::path(put, path = "/v1/configs/{config}/files/{hash}", request_body(content_type = "application/octet-stream"), responses((status = NO_CONTENT)))]
pub async fn put_file(
    term: Term,
    Path((config, hash)): Path<(ConfigName, Digest)>,
    body: Stream,
) -> Result<StatusCode, Refused> {
    term.files
        .put(&config, hash, body.into_data_stream())
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Uploads files of up to 64 KiB together: each after its length, in four big-endian bytes.
#[utoipa::path(post, path = "/v1/configs/{config}/files", request_body(content_type = "application/octet-stream"), responses((status = NO_CONTENT)))]
pub async fn put_small_files(
    term: Term,
    Path(config): Path<ConfigName>,
    Whole(body): Whole,
) -> Result<StatusCode, Refused> {
    let remedy = "send up to 10,000 files of up to 64 KiB, each after its length in four bytes";
    let files = unpack(body).ok_or_else(|| bad_request(remedy))?;
    term.files.put_small(&config, files).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Downloads a file by its hash.
#[utoipa::path(get, path = "/v1/configs/{config}/files/{hash}", responses((status = OK, content_type = "application/octet-stream")))]
pub async fn get_file(
    term: Term,
    Path((config, hash)): Path<(ConfigName, Digest)>,
    _: Whole,
) -> Later {
    Later::new(async move {
        let (length, chunks) = term.files.stream(&config, hash).await?;
        let headers = [
            (CONTENT_TYPE, "application/octet-stream".to_owned()),
            (CONTENT_LENGTH, length.to_string()),
        ];
        Ok::<_, Refused>((headers, Stream::from_stream(chunks)))
    })
}
