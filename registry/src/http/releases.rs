//! Publishes releases.

use axum::Json;
use quorate_api::{Code, Problem};
use quorate_policies::{
    releases::{FileEntry, Listing, Publish, Published, Terms, check_signature_form, rules},
    values::ConfigName,
};

use super::{
    authorize::Access,
    configs::typo_note,
    extract::{Answer, Body, Path, bad_request},
};
use crate::{access::need, files::Files};

/// Publishes uploaded files as a release, which starts its rollout.
#[utoipa::path(post, path = "/v1/configs/{config}/releases", request_body = Publish, responses((status = OK, body = Published)))]
pub async fn publish(
    access: Access<need::Publish>,
    Path(config): Path<ConfigName>,
    Body(publish): Body<Publish>,
) -> Answer<Published> {
    publish
        .signature
        .as_deref()
        .map_or(Ok(()), check_signature_form)
        .map_err(|error| bad_request(error.to_string()))?;
    access.files.check(&config, &publish.files).await?;
    let terms = check_rules(&access.files, &config, &publish.files).await?;
    let (by, note) = (access.caller.clone(), typo_note(&access, &config).await?);
    let decided = access
        .leader
        .decide(move |control, now| control.publish(&config, &publish, terms, by.actor(), now));
    let mut published = decided.await?;
    published.notes.extend(note);
    Ok(Json(published))
}

async fn check_rules(
    files: &Files,
    config: &ConfigName,
    listing: &Listing,
) -> Result<Terms, Problem> {
    if rules::file_in(listing).is_none() {
        return Ok(Terms::default());
    }
    files.read_ahead(config, listing).await;
    let (files, config, listing) = (files.clone(), config.clone(), listing.clone());
    let runtime = tokio::runtime::Handle::current();
    let checked = tokio::task::spawn_blocking(move || {
        let mut outage = None;
        let read = |file: &FileEntry| {
            runtime
                .block_on(files.read(&config, file.hash))
                .map_err(|error| std::io::Error::other(outage.insert(Problem::from(error)).clone()))
        };
        let terms = quorate_rule_check::check(&listing, read)
            .map_err(|error| Problem::new(Code::Unavailable, error.to_string()))?;
        terms.map_err(|violations| {
            outage.unwrap_or_else(|| Problem::new(Code::InvalidBundle, violations.to_string()))
        })
    });
    checked
        .await
        .map_err(|error| Problem::new(Code::Unavailable, error.to_string()))?
}

/// Says what a publish would do, and changes nothing. It needs no uploads, and so checks no rules.
#[utoipa::path(post, path = "/v1/configs/{config}/dry-run", request_body = Publish, responses((status = OK, body = Published)))]
pub async fn dry_run(
    access: Access<need::Publish>,
    Path(config): Path<ConfigName>,
    Body(publish): Body<Publish>,
) -> Answer<Published> {
    let (by, note) = (access.caller.clone(), typo_note(&access, &config).await?);
    let tried = access
        .leader
        .read(move |control, now| control.dry_run(&config, &publish, by.actor(), now));
    let mut published = tried.await?;
    published.notes.extend(note);
    Ok(Json(published))
}
