//! The calls that instances and routers keep open.

use axum::Json;
use quorate_policies::{
    protocol::{Assignment, Feed, InstanceReport, RouterReport},
    values::{ConfigName, InstanceName},
};

use super::{
    authorize::Access,
    deferred::Deferred,
    extract::{Answer, Body, Path},
};
use crate::access::need;

/// Takes an instance's whole status and answers with its whole assignment.
#[utoipa::path(put, path = "/v1/configs/{config}/instances/{name}", request_body = InstanceReport, responses((status = OK, body = Assignment)))]
pub async fn sync_instance(
    access: Access<need::Report>,
    Path((config, name)): Path<(ConfigName, InstanceName)>,
    Body(report): Body<Box<InstanceReport>>,
) -> Deferred {
    Deferred::new(assign(access, config, name, report))
}

async fn assign(
    access: Access<need::Report>,
    config: ConfigName,
    name: InstanceName,
    report: Box<InstanceReport>,
) -> Answer<Assignment> {
    // This future and the enclosure's are boxed so that they do not add to the size of a held call.
    Box::pin(access.pins.check(&access.caller, &config, &report.profile)).await?;
    let (seen, reported) = (report.seen, report.status.generations.iter());
    let known: Vec<_> = reported.map(|status| status.generation).collect();
    let synced = access.leader.sync_instance(config.clone(), name, report);
    let mut assignment = synced.await?;
    if seen != Some(assignment.version) {
        assignment.enclosure =
            Box::pin(access.enclosures.update_for(&config, &known, &assignment)).await;
    }
    Ok(Json(assignment))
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
