//! The calls that instances and routers keep open.

use std::convert::Infallible;

use axum::{
    Json,
    body::Body as Stream,
    http::header::{CONTENT_LENGTH, CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use quorate_api::SyncOptions;
use quorate_policies::{
    protocol::{Assignment, Feed, InstanceReport, RouterReport},
    values::{ConfigName, InstanceName, Span},
};

use super::{
    authorize::Access,
    deferred::Deferred,
    extract::{Answer, Body, Path, Query, Refused},
};
use crate::{access::need, enclosures::Form};

/// Takes an instance's whole status and answers with its whole assignment.
#[utoipa::path(put, path = "/v1/configs/{config}/instances/{name}", params(SyncOptions), request_body = InstanceReport, responses((status = OK, body = Assignment)))]
pub async fn sync_instance(
    access: Access<need::Report>,
    Path((config, name)): Path<(ConfigName, InstanceName)>,
    Query(options): Query<SyncOptions>,
    Body(report): Body<Box<InstanceReport>>,
) -> Deferred {
    Deferred::new(assign(access, config, name, report, options))
}

async fn assign(
    access: Access<need::Report>,
    config: ConfigName,
    name: InstanceName,
    report: Box<InstanceReport>,
    options: SyncOptions,
) -> Result<Response, Refused> {
    // This future and the enclosure's are boxed so that they do not add to the size of a held call.
    Box::pin(access.pins.check(&access.caller, &config, &report.profile)).await?;
    let (seen, wait, reported) = (report.seen, report.wait, report.status.generations.iter());
    let known: Vec<_> = reported.map(|status| status.generation).collect();
    let (hold, leader) = (options.wait_ms.map(Span::from_millis), &access.leader);
    let assignment = leader
        .sync_instance(config.clone(), name, report, hold)
        .await?;
    let (form, kind) = match options.packed {
        Some(true) => (Form::Packed, "application/octet-stream"),
        _ => (Form::Json, "application/json"),
    };
    let update = || {
        access
            .enclosures
            .update_for(&config, &known, &assignment, wait, form)
    };
    if seen != Some(assignment.version)
        && let Some(parts) = Box::pin(update()).await
    {
        let length = [(CONTENT_LENGTH, parts[0].len() + parts[1].len())];
        let body = Stream::from_stream(futures::stream::iter(parts.map(Ok::<_, Infallible>)));
        return Ok(([(CONTENT_TYPE, kind)], length, body).into_response());
    }
    Ok(Json(assignment).into_response())
}

/// Takes what a router has seen and answers with a snapshot or a delta of its table.
#[utoipa::path(post, path = "/v1/feed", request_body = RouterReport, responses((status = OK, body = Feed)))]
pub async fn sync_router(
    access: Access<need::Route>,
    Body(report): Body<RouterReport>,
) -> Answer<Feed> {
    access.caller.check_report(&report)?;
    Ok(Json(access.leader.sync_router(report).await?))
}
