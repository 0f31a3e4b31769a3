//! The agent's admin address: probes and metrics.

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus::{
    Gauge, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result, TextEncoder,
};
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
    let opts = |name, help| Opts::new(name, help).namespace("quorate_agent");
    let ready = IntGauge::with_opts(opts("ready", "1 while the agent can serve."))?;
    ready.set(instance.is_ready().into());

    let staleness = Gauge::with_opts(opts(
        "staleness_seconds",
        "Since the registry last confirmed the assignment.",
    ))?;
    staleness.set(instance.staleness().as_secs_f64());

    let held = opts("generations", "1 for the state of each generation.");
    let held = IntGaugeVec::new(held, &["generation", "state"])?;
    let exits = opts(
        "app_exits_total",
        "Exits of the application and crashes of its workers.",
    );
    let exits = IntCounterVec::new(exits, &["generation"])?;
    let workers = opts(
        "worker_exits_total",
        "Workers replaced for an unknown reason.",
    );
    let workers = IntCounterVec::new(workers, &["generation"])?;
    for status in instance.status().generations {
        let labels = [&status.generation.to_string(), status.state.name()];
        held.with_label_values(&labels).set(1);
        exits
            .with_label_values(&labels[..1])
            .inc_by(status.ends.exits);
        workers
            .with_label_values(&labels[..1])
            .inc_by(status.ends.worker_exits);
    }

    let attempts = opts("update_attempts_total", "Update attempts that have ended.");
    let attempts = IntCounterVec::new(attempts, &["outcome"])?;
    let journal = instance.journal();
    for (outcome, count) in [
        ("committed", journal.committed),
        ("failed", journal.failed),
        ("cancelled", journal.cancelled),
    ] {
        attempts.with_label_values(&[outcome]).inc_by(count);
    }

    let registry = Registry::new();
    registry.register(Box::new(ready))?;
    registry.register(Box::new(staleness))?;
    registry.register(Box::new(held))?;
    registry.register(Box::new(attempts))?;
    registry.register(Box::new(exits))?;
    registry.register(Box::new(workers))?;
    TextEncoder::new().encode_to_string(&registry.gather())
}
