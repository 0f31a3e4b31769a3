//! Shows what has happened: releases, rollouts, receipts and the audit log.

use axum::{Json, http::header::CONTENT_TYPE};
use futures::{StreamExt, TryStreamExt, stream};
use quorate_api::{Page, Problem, ReleaseHead, ReleaseSummary};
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
    extract::{Answer, Path, Query, Refused, Whole, bad_request},
};
use crate::{
    access::need,
    archive::{Dated, check_page, parse},
    leadership::Leadership,
};

/// How many configs or rollouts are read side by side.
const AT_ONCE: usize = 16;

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
    let newest = latest.as_ref().map(|one| one.generation);
    match generation.filter(|_| generation != newest) {
        Some(earlier) => ended_rollout(leadership, config, earlier).await,
        None => Ok(latest.ok_or(Refusal::NoRollout)?),
    }
}

async fn ended_rollout(
    leadership: &Leadership,
    config: &ConfigName,
    earlier: Generation,
) -> Result<RolloutStatus, Problem> {
    let archived = leadership
        .history
        .get(Archive::Rollout, config, earlier.get());
    let mut rollout: RolloutStatus = parse(&archived.await?)?;
    let config = config.clone();
    let is_revoked = leadership
        .leader
        .read(move |control, _| Ok(control.is_revoked(&config, earlier) == Ok(true)));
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
    Ok(Json(page_of(&access, config, page).await?))
}

/// Shows a receipt with the evidence that it rested on.
#[utoipa::path(get, path = "/v1/configs/{config}/receipts/{number}", responses((status = OK, body = FullReceipt)))]
pub async fn get_receipt(
    access: Access<need::Read>,
    Path((config, number)): Path<(ConfigName, u64)>,
) -> Answer<FullReceipt> {
    let stored = |series| access.history.get(series, &config, number);
    let receipt: Receipt = parse(&stored(Archive::Receipt).await?)?;
    let grounds = match receipt.kind {
        ReceiptKind::Promotion => Some(parse(&stored(Archive::Grounds).await?)?),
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
    Ok(Json(page_of(&access, config, page).await?))
}

/// Lists the audit logs of all configs in the token's scope together, newest first.
#[utoipa::path(get, path = "/v1/events", params(Page), responses((status = OK, body = Vec<Event>)))]
pub async fn list_all_events(
    access: Access<need::List>,
    Query(page): Query<Page>,
) -> Answer<Vec<Event>> {
    Ok(Json(page_across_configs(&access, page).await?))
}

/// Lists the releases with what became of each, newest first.
#[utoipa::path(get, path = "/v1/configs/{config}/releases", params(Page), responses((status = OK, body = Vec<ReleaseSummary>)))]
pub async fn list_releases(
    access: Access<need::Read>,
    Path(config): Path<ConfigName>,
    Query(page): Query<Page>,
) -> Answer<Vec<ReleaseSummary>> {
    with_outcomes(&access, page_of(&access, config, page).await?).await
}

/// Lists the releases of all configs in the token's scope together, newest first.
#[utoipa::path(get, path = "/v1/releases", params(Page), responses((status = OK, body = Vec<ReleaseSummary>)))]
pub async fn list_all_releases(
    access: Access<need::List>,
    Query(page): Query<Page>,
) -> Answer<Vec<ReleaseSummary>> {
    with_outcomes(&access, page_across_configs(&access, page).await?).await
}

async fn with_outcomes(
    leadership: &Leadership,
    heads: Vec<ReleaseHead>,
) -> Answer<Vec<ReleaseSummary>> {
    let summaries = stream::iter(heads).map(|head| async move {
        let (config, generation) = (&head.config, head.generation);
        let found = match ended_rollout(leadership, config, generation).await {
            Ok(ended) => ended,
            Err(_) => rollout(leadership, config, Some(generation)).await?,
        };
        let (outcome, reason) = (found.state, found.reason);
        Ok::<_, Problem>(ReleaseSummary {
            head,
            outcome,
            reason,
        })
    });
    Ok(Json(summaries.buffered(AT_ONCE).try_collect().await?))
}

async fn page_across_configs<T: Dated>(
    access: &Access<need::List>,
    page: Page,
) -> Result<Vec<T>, Refused> {
    let limit = check_page(page)?;
    if page.before.is_some() {
        return Err(bad_request(
            "each config numbers its own entries: name a config, or page by `until`",
        ));
    }
    let caller = access.caller.clone();
    let configs = access.leader.read(move |control, _| {
        let seen = control
            .configs_with_deleted()
            .filter(|config| caller.sees(config.as_str()));
        Ok(Vec::from_iter(seen.cloned()))
    });
    let pages = stream::iter(configs.await?)
        .map(|config| async move { access.history.page::<T>(&config, page).await });
    let (mut pages, mut newest) = (pages.buffered(AT_ONCE), Vec::new());
    while let Some(mut entries) = pages.try_next().await? {
        newest.append(&mut entries);
        newest.sort_by_key(|entry| std::cmp::Reverse(entry.number_and_time().1));
        newest.truncate(limit);
    }
    Ok(newest)
}

async fn page_of<T: Dated>(
    leadership: &Leadership,
    config: ConfigName,
    page: Page,
) -> Result<Vec<T>, Refused> {
    let entries = leadership.history.page(&config, page).await?;
    if entries.is_empty() {
        // A mistyped name should not look like a config without history.
        let known = leadership.leader.read(move |control, _| {
            let is_known = control.configs_with_deleted().any(|one| *one == config);
            is_known.ok_or(Refusal::UnknownConfig(config))
        });
        known.await?;
    }
    Ok(entries)
}
