//! The agent's admin address: probes and metrics.

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus::{Result, TextEncoder};
use quorate_api::scrape::Scrape;
use quorate_sdk::Instance;

use crate::app::App;

pub fn routes(instance: Instance<App>) -> axum::Router {
    let scraped = instance.clone();
    let scrape = move || async move {
        let page = metrics(&scraped).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        page.map(|page| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], page))
    };
    let ready = move || async move {
        if instance.is_ready() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        }
    };
    axum::Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
}

/// Writes the page of metrics from the instance's present state.
fn metrics(instance: &Instance<App>) -> Result<String> {
    let mut page = Scrape::default();
    page.set(
        "agent_ready",
        "1 while the agent can serve.",
        instance.is_ready(),
    );
    let help = "Since the registry last confirmed the assignment.";
    page.set(
        "agent_staleness_seconds",
        help,
        instance.staleness().as_secs_f64(),
    );

    for status in instance.status().generations {
        let generation = ("generation", &*status.generation.to_string());
        page.gauge("agent_generations", "1 for the state of each generation.")
            .set(&[generation, ("state", status.state.name())], true);
        let help = "Exits of the application and crashes of its workers.";
        page.counter("agent_app_exits_total", help)
            .set(&[generation], status.ends.exits);
        let help = "Workers replaced for an unknown reason.";
        page.counter("agent_worker_exits_total", help)
            .set(&[generation], status.ends.worker_exits);
    }

    let journal = instance.journal();
    let help = "Update attempts that have ended.";
    let mut attempts = page.counter("agent_update_attempts_total", help);
    attempts.set(&[("outcome", "committed")], journal.committed);
    attempts.set(&[("outcome", "failed")], journal.failed);
    attempts.set(&[("outcome", "cancelled")], journal.cancelled);
    TextEncoder::new().encode_to_string(&page.into_families())
}
