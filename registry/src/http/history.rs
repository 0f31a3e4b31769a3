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
    configs::status,
    extract::{Answer, Path, Query, Refused, Term, Whole},
};
use crate::{archive::parse, node::Later};

/// Shows a release.
#[utoipa::path(get, path = "/v1/configs/{config}/releases/{generation}", responses((status = OK, body = Release)))]
pub async fn get_release(
    term: Term,
    Path((config, generation)): Path<(ConfigName, Generation)>,
    _: Whole,
) -> Later {
    Later::new(async move {
        let release = term.history.release(&config, generation).await?;
        Ok::<_, Refused>(([(CONTENT_TYPE, "application/json")], release))
    })
}

/// Shows a rollout as it stands, or as it ended.
#[utoipa::path(get, path = "/v1/configs/{config}/rollouts/{generation}", responses((status = OK, body = RolloutStatus)))]
pub async fn get_rollout(
    term: Term,
    Path((config, generation)): Path<(ConfigName, Generation)>,
) -> Answer<RolloutStatus> {
    Ok(Json(rollout(&term, &config, Some(generation)).await?))
}

/// The rollout of `generation`, or else the latest.
pub async fn rollout(
    term: &Term,
    config: &ConfigName,
    generation: Option<Generation>,
) -> Result<RolloutStatus, Problem> {
    let latest = status(&term.leader, config).await?.rollout;
    let is_latest = |generation| {
        latest
            .as_ref()
            .is_some_and(|one| one.generation == generation)
    };
    let Some(earlier) = generation.filter(|generation| !is_latest(*generation)) else {
        return Ok(latest.ok_or(Refusal::NoRollout)?);
    };
    let archived = term.history.get(Archive::Rollout, config, earlier.get());
    let mut rollout: RolloutStatus = parse(&archived.await?)?;
    let config = config.clone();
    let is_revoked = term
        .leader
        .read(move |control, _| control.is_revoked(&config, earlier));
    // A rollback rewrites only the latest rollout's record.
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
    term: Term,
    Path(config): Path<ConfigName>,
    Query(page): Query<Page>,
) -> Answer<Vec<Receipt>> {
    Ok(Json(page_of(&term, Archive::Receipt, config, page).await?))
}

/// Shows a receipt with the evidence that it rested on.
#[utoipa::path(get, path = "/v1/configs/{config}/receipts/{number}", responses((status = OK, body = FullReceipt)))]
pub async fn get_receipt(
    term: Term,
    Path((config, number)): Path<(ConfigName, u64)>,
) -> Answer<FullReceipt> {
    let receipt: Receipt = parse(&term.history.get(Archive::Receipt, &config, number).await?)?;
    let grounds = match receipt.kind {
        ReceiptKind::Promotion => Some(parse(
            &term.history.get(Archive::Grounds, &config, number).await?,
        )?),
        ReceiptKind::Rollback | ReceiptKind::Confirmation => None,
    };
    Ok(Json(FullReceipt { receipt, grounds }))
}

/// Lists the audit log, newest first.
#[utoipa::path(get, path = "/v1/configs/{config}/events", params(Page), responses((status = OK, body = Vec<Event>)))]
pub async fn list_events(
    term: Term,
    Path(config): Path<ConfigName>,
    Query(page): Query<Page>,
) -> Answer<Vec<Event>> {
    Ok(Json(page_of(&term, Archive::Event, config, page).await?))
}

async fn page_of<T: serde::de::DeserializeOwned>(
    term: &Term,
    series: Archive,
    config: ConfigName,
    page: Page,
) -> Result<Vec<T>, Refused> {
    let entries = term.history.page(series, &config, page).await?;
    if entries.is_empty() {
        // A mistyped name should not look like a config without history.
        status(&term.leader, &config).await?;
    }
    Ok(entries)
}
