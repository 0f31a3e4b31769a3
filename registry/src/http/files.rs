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

use super::{
    authorize::Access,
    deferred::Deferred,
    extract::{Answer, Body, Path, Refused, Whole, bad_request},
};
use crate::access::need;

/// Says which of the given hashes must be uploaded before a publish.
#[utoipa::path(post, path = "/v1/configs/{config}/missing-files", request_body = Vec<Digest>, responses((status = OK, body = Vec<Digest>)))]
pub async fn find_missing(
    access: Access<need::Publish>,
    Path(config): Path<ConfigName>,
    Body(hashes): Body<Vec<Digest>>,
) -> Answer<Vec<Digest>> {
    if hashes.len() > MAX_FILES {
        let detail = "a bundle has 10,000 files at most: ask about no more";
        return Err(Problem::new(Code::TooLarge, detail).into());
    }
    Ok(Json(access.files.missing(&config, &hashes).await?))
}

/// Uploads a file under its hash.
#[utoipa::path(put, path = "/v1/configs/{config}/files/{hash}", request_body(content_type = "application/octet-stream"), responses((status = NO_CONTENT)))]
pub async fn put_file(
    access: Access<need::Publish>,
    Path((config, hash)): Path<(ConfigName, Digest)>,
    body: Stream,
) -> Result<StatusCode, Refused> {
    access
        .files
        .put(&config, hash, body.into_data_stream())
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Uploads files of up to 64 KiB together: each after its length, in four big-endian bytes.
#[utoipa::path(post, path = "/v1/configs/{config}/files", request_body(content_type = "application/octet-stream"), responses((status = NO_CONTENT)))]
pub async fn put_small_files(
    access: Access<need::Publish>,
    Path(config): Path<ConfigName>,
    Whole(body): Whole,
) -> Result<StatusCode, Refused> {
    let remedy = "send up to 10,000 files of up to 64 KiB, each after its length in four bytes";
    let files = unpack(body).ok_or_else(|| bad_request(remedy))?;
    access.files.put_small(&config, files).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Downloads a file by its hash.
#[utoipa::path(get, path = "/v1/configs/{config}/files/{hash}", responses((status = OK, content_type = "application/octet-stream")))]
pub async fn get_file(
    access: Access<need::Download>,
    Path((config, hash)): Path<(ConfigName, Digest)>,
    _: Whole,
) -> Deferred {
    Deferred::new(async move {
        let (length, chunks) = access.files.stream(&config, hash).await?;
        let headers = [
            (CONTENT_TYPE, "application/octet-stream".to_owned()),
            (CONTENT_LENGTH, length.to_string()),
        ];
        Ok::<_, Refused>((headers, Stream::from_stream(chunks)))
    })
}
