//! Shows what has happened: releases, rollouts, receipts and the audit log.

use axum::{Json, http::header::CONTENT_TYPE};
use quorate_api::{Page, Problem};
use quorate_policies::{
    control::keys::Archive,
    protocol::{Event, Refusal, RolloutState, RolloutStatus},
    releases::Release,
    rollouts::{FullReceipt, Receipt, ReceiptKind},
    values::{ConfigName, Generation, Weight},
};

use super::{
    authorize::Access,
    configs::status,
    deferred::Deferred,
    extract::{Answer, Path, Query, Refused, Whole},
};
use crate::{access::need, archive::parse, leadership::Leadership};

/// Shows a release.
#[utoipa::path(get, path = "/v1/configs/{config}/releases/{generation}", responses((status = OK, body = Release)))]
pub async fn get_release(
    access: Access<need::Download>,
    Path((config, generation)): Path<(ConfigName, Generation)>,
    _: Whole,
) -> Deferred {
    Deferred::new(async move {
        let release = access.history.release(&config, generation).await?;
        Ok::<_, Refused>(([(CONTENT_TYPE, "application/json")], release))
    })
}

/// Shows a rollout as it stands, or as it ended.
#[utoipa::path(get, path = "/v1/configs/{config}/rollouts/{generation}", responses((status = OK, body = RolloutStatus)))]
pub async fn get_rollout(
    access: Access<need::Read>,
    Path((config, generation)): Path<(ConfigName, Generation)>,
) -> Answer<RolloutStatus> {
    Ok(Json(rollout(&access, &config, Some(generation)).await?))
}

/// Finds the rollout of `generation`, or the latest rollout if no generation is given.
pub async fn rollout(
    leadership: &Leadership,
    config: &ConfigName,
    generation: Option<Generation>,
) -> Result<RolloutStatus, Problem> {
    let latest = status(&leadership.leader, config).await?.rollout;
    let is_latest = |generation| {
        latest
            .as_ref()
            .is_some_and(|one| one.generation == generation)
    };
    let Some(earlier) = generation.filter(|generation| !is_latest(*generation)) else {
        return Ok(latest.ok_or(Refusal::NoRollout)?);
    };
    let archived = leadership
        .history
        .get(Archive::Rollout, config, earlier.get());
    let mut rollout: RolloutStatus = parse(&archived.await?)?;
    let config = config.clone();
    let is_revoked = leadership
        .leader
        .read(move |control, _| control.is_revoked(&config, earlier));
    // A rollback rewrites only the latest rollout's record, so an older one that was rolled back is
    // still stored as complete.
    if rollout.state == RolloutState::Complete && is_revoked.await? {
        rollout.state = RolloutState::RolledBack;
        rollout.reason = Some("it was rolled back after a later rollout".to_owned());
        rollout.effective_weight = Weight::ZERO;
    }
    Ok(rollout)
}

/// Lists the pointer's moves, newest first.
#[utoipa::path(get, path = "/v1/configs/{config}/receipts", params(Page), responses((status = OK, body = Vec<Receipt>)))]
pub async fn list_receipts(
    access: Access<need::Read>,
    Path(config): Path<ConfigName>,
    Query(page): Query<Page>,
) -> Answer<Vec<Receipt>> {
    Ok(Json(
        page_of(&access, Archive::Receipt, config, page).await?,
    ))
}

/// Shows a receipt with the evidence that it rested on.
#[utoipa::path(get, path = "/v1/configs/{config}/receipts/{number}", responses((status = OK, body = FullReceipt)))]
pub async fn get_receipt(
    access: Access<need::Read>,
    Path((config, number)): Path<(ConfigName, u64)>,
) -> Answer<FullReceipt> {
    let receipt: Receipt = parse(
        &access
            .history
            .get(Archive::Receipt, &config, number)
            .await?,
    )?;
    let grounds = match receipt.kind {
        ReceiptKind::Promotion => Some(parse(
            &access
                .history
                .get(Archive::Grounds, &config, number)
                .await?,
        )?),
        ReceiptKind::Rollback | ReceiptKind::Confirmation => None,
    };
    Ok(Json(FullReceipt { receipt, grounds }))
}

/// Lists the audit log, newest first.
#[utoipa::path(get, path = "/v1/configs/{config}/events", params(Page), responses((status = OK, body = Vec<Event>)))]
pub async fn list_events(
    access: Access<need::Read>,
    Path(config): Path<ConfigName>,
    Query(page): Query<Page>,
) -> Answer<Vec<Event>> {
    Ok(Json(page_of(&access, Archive::Event, config, page).await?))
}

async fn page_of<T: serde::de::DeserializeOwned>(
    leadership: &Leadership,
    series: Archive,
    config: ConfigName,
    page: Page,
) -> Result<Vec<T>, Refused> {
    let entries = leadership.history.page(series, &config, page).await?;
    if entries.is_empty() {
        // A mistyped name should not look like a config without history.
        status(&leadership.leader, &config).await?;
    }
    Ok(entries)
}
