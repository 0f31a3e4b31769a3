//! Publishes releases.

use axum::Json;
use quorate_api::{Code, Problem};
use quorate_policies::{
    releases::{FileEntry, Listing, Publish, Published, Terms, check_signature_form, rules},
    values::ConfigName,
};

use super::extract::{Answer, Body, Caller, Path, Term, bad_request};
use crate::files::Files;

/// Publishes uploaded files as a release, which starts its rollout.
#[utoipa::path(post, path = "/v1/configs/{config}/releases", request_body = Publish, responses((status = OK, body = Published)))]
pub async fn publish(
    term: Term,
    caller: Caller,
    Path(config): Path<ConfigName>,
    Body(publish): Body<Publish>,
) -> Answer<Published> {
    publish
        .signature
        .as_deref()
        .map_or(Ok(()), check_signature_form)
        .map_err(|error| bad_request(error.to_string()))?;
    term.files.check(&config, &publish.files).await?;
    let terms = check_rules(&term.files, &config, &publish.files).await?;
    let decided = term
        .leader
        .decide(move |control, now| control.publish(&config, &publish, terms, &caller.name, now));
    Ok(Json(decided.await?))
}

async fn check_rules(
    files: &Files,
    config: &ConfigName,
    listing: &Listing,
) -> Result<Terms, Problem> {
    let (files, config, listing) = (files.clone(), config.clone(), listing.clone());
    let runtime = tokio::runtime::Handle::current();
    let checked = tokio::task::spawn_blocking(move || {
        let mut outage = None;
        let read = |file: &FileEntry| {
            runtime
                .block_on(files.read(&config, file.hash))
                .map_err(|error| std::io::Error::other(outage.insert(Problem::from(error)).clone()))
        };
        let terms = rules::check(&listing, read);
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
    term: Term,
    Path(config): Path<ConfigName>,
    Body(publish): Body<Publish>,
) -> Answer<Published> {
    Ok(Json(
        term.leader
            .read(move |control, now| control.dry_run(&config, &publish, now))
            .await?,
    ))
}
