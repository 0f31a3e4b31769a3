//! The calls that instances and routers keep open.

use axum::Json;
use quorate_policies::{
    protocol::{Assignment, Feed, InstanceReport, RouterReport},
    values::{ConfigName, InstanceName},
};

use super::extract::{Answer, Body, Caller, Path, Term};
use crate::node::Later;

/// Takes an instance's whole status and answers with its whole assignment.
#[utoipa::path(put, path = "/v1/configs/{config}/instances/{name}", request_body = InstanceReport, responses((status = OK, body = Assignment)))]
pub async fn sync_instance(
    term: Term,
    Path((config, name)): Path<(ConfigName, InstanceName)>,
    Body(report): Body<Box<InstanceReport>>,
) -> Later {
    Later::new(assign(term, config, name, report))
}

async fn assign(
    term: Term,
    config: ConfigName,
    name: InstanceName,
    report: Box<InstanceReport>,
) -> Answer<Assignment> {
    let (seen, reported) = (report.seen, report.status.generations.iter());
    let known: Vec<_> = reported.map(|status| status.generation).collect();
    let synced = term.leader.sync_instance(config.clone(), name, report);
    let mut assignment = synced.await?;
    if seen != Some(assignment.version) {
        // Boxed, so that held calls stay small.
        assignment.enclosure = Box::pin(term.enclosure(&config, &known, &assignment)).await;
    }
    Ok(Json(assignment))
}

/// Takes what a router has seen and answers with a snapshot or a delta of its table.
#[utoipa::path(post, path = "/v1/feed", request_body = RouterReport, responses((status = OK, body = Feed)))]
pub async fn sync_router(
    term: Term,
    caller: Caller,
    Body(report): Body<RouterReport>,
) -> Answer<Feed> {
    caller.check_report(&report)?;
    Ok(Json(term.leader.sync_router(report).await?))
}
