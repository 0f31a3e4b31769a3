//! Shows how one stored file differs from another.

use axum::Json;
use futures::TryStreamExt;
use quorate_api::{Code, Problem};
use quorate_policies::values::{ConfigName, Digest};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    authorize::Access,
    extract::{Answer, Path, Query},
};
use crate::access::need;

/// Any reader may ask, so the work is kept small. `quorate diff` takes larger files.
const MAX_BYTES: u64 = 1 << 20;

/// The hashes of two files. One that is left out stands for an empty file.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Sides {
    old: Option<Digest>,
    new: Option<Digest>,
}

#[derive(Serialize, ToSchema)]
pub struct Patch {
    /// A unified diff; null if a file is binary or larger than 1 MiB.
    lines: Option<String>,
}

/// Compares two files line by line.
#[utoipa::path(get, path = "/v1/configs/{config}/patch", params(Sides), responses((status = OK, body = Patch)))]
pub async fn get_patch(
    access: Access<need::Read>,
    Path(config): Path<ConfigName>,
    Query(sides): Query<Sides>,
) -> Answer<Patch> {
    let mut contents = [Vec::new(), Vec::new()];
    for (content, hash) in contents.iter_mut().zip([sides.old, sides.new]) {
        let Some(hash) = hash else { continue };
        let (length, chunks) = access.files.stream(&config, hash).await?;
        if length > MAX_BYTES {
            return Ok(Json(Patch { lines: None }));
        }
        *content = chunks.try_collect::<Vec<_>>().await?.concat();
    }
    let lines = tokio::task::spawn_blocking(move || crate::patch(&contents[0], &contents[1]));
    let lines = lines.await;
    let lines = lines.map_err(|error| Problem::new(Code::Unavailable, error.to_string()))?;
    Ok(Json(Patch { lines }))
}
