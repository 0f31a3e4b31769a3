//! The router's Prometheus series. Labels are resolved when the table changes, not per request,
//! and none comes from a client.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use http::StatusCode;
use prometheus::{
    Gauge, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, Result,
    core::{Collector, MetricVec, MetricVecBuilder},
};
use quorate_policies::{
    protocol::{LATENCY_BUCKETS, Traffic, latency_bucket},
    values::{ConfigName, Generation},
};

const CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];
const SECONDS: [f64; 14] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
];

/// The events that are counted for each routed config. Their series exist from the start, at 0.
#[derive(Debug, Clone, Copy)]
pub enum Event {
    Violation,
    FenceRefusal,
    Fallback,
    Retry,
    Ejection,
    CutStream,
    KeyedByConnection,
    SecondOpinion,
    Saved,
}

/// The name and the help of each [`Event`]'s series, in the order of the variants.
const EVENTS: [(&str, &str); 9] = [
    (
        "mixed_generation_violations_total",
        "Responses withheld because their echo differed from the stamp.",
    ),
    (
        "fence_refusals_total",
        "Attempts that a fence refused before anything ran.",
    ),
    (
        "fallbacks_total",
        "Requests served by another generation than their bucket's side.",
    ),
    ("retries_total", "Attempts after a request's first."),
    (
        "ejections_total",
        "Holders set aside for failing again and again.",
    ),
    (
        "cut_streams_total",
        "Responses still open at a drain deadline.",
    ),
    (
        "connection_keyed_requests_total",
        "Requests bucketed by address and port, which stick only per connection.",
    ),
    (
        "second_opinions_total",
        "Requests that were put to the generation before the judged one too.",
    ),
    (
        "saved_requests_total",
        "Requests whose client got a good second opinion in place of a failure.",
    ),
];

pub struct Metrics {
    requests: IntCounterVec,
    latency: HistogramVec,
    attempts: IntCounterVec,
    attempt_errors: IntCounterVec,
    events: Vec<IntCounterVec>,
    refusals: IntCounterVec,
    waiting: IntGaugeVec,
    breaker_open: IntGaugeVec,
    pub connections: IntGauge,
    pub feed_age: Gauge,
    pub dropped_log_lines: IntCounter,
    pub dropped_spans: IntCounter,
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, series: Result<C>) -> Result<C> {
    let series = series?;
    registry.register(Box::new(series.clone())).map(|()| series)
}

/// Removes every series whose leading labels, named by `labels`, have these `values`.
fn forget<B: MetricVecBuilder>(series: &MetricVec<B>, labels: &[&str], values: &[&str]) {
    for metric in series
        .collect()
        .iter()
        .flat_map(|family| family.get_metric())
    {
        let value = |name: &&str| {
            let pair = metric.get_label().iter().find(|pair| pair.name() == *name);
            pair.map_or("", |pair| pair.value())
        };
        let own: Vec<_> = labels.iter().map(value).collect();
        if own.starts_with(values) {
            let _ = series.remove_label_values(&own);
        }
    }
}

impl Metrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        registry.register(Box::new(crate::stderr::DROPPED.clone()))?;
        let opts = |name, help| Opts::new(name, help).namespace("quorate");
        let counters = |name, help, labels: &[&str]| {
            add(registry, IntCounterVec::new(opts(name, help), labels))
        };
        let gauges = |name, help| add(registry, IntGaugeVec::new(opts(name, help), &["config"]));
        let counter = |name, help| add(registry, IntCounter::with_opts(opts(name, help)));
        let gauge = |name, help| add(registry, IntGauge::with_opts(opts(name, help)));
        let by_generation = &["config", "generation"];
        let latency = opts(
            "request_duration_seconds",
            "Time from a request's header to its response's.",
        );
        let latency = HistogramOpts::from(latency).buckets(SECONDS.into());
        let feed_age = opts(
            "feed_age_seconds",
            "Time since the registry last confirmed the table.",
        );
        let events = EVENTS
            .iter()
            .map(|(name, help)| counters(name, help, &["config"]));
        Ok(Self {
            requests: counters(
                "requests_total",
                "Responses passed on, by status class.",
                &["config", "generation", "class"],
            )?,
            latency: add(registry, HistogramVec::new(latency, by_generation))?,
            attempts: counters(
                "attempts_total",
                "Attempts, those that a retry hid included.",
                by_generation,
            )?,
            attempt_errors: counters(
                "attempt_errors_total",
                "Attempts that count against their generation.",
                by_generation,
            )?,
            events: events.collect::<Result<_>>()?,
            refusals: counters(
                "refusals_total",
                "Requests that the router answered itself.",
                &["config", "code"],
            )?,
            waiting: gauges("waiting_requests", "Requests that wait for a holder.")?,
            breaker_open: gauges(
                "breaker_open",
                "1 while this router has cut off the candidate.",
            )?,
            connections: gauge("client_connections", "Open connections from clients.")?,
            feed_age: add(registry, Gauge::with_opts(feed_age))?,
            dropped_log_lines: counter(
                "access_log_dropped_total",
                "Access log lines lost to a slow or broken file.",
            )?,
            dropped_spans: counter(
                "traces_dropped_total",
                "Requests whose spans reached no collector.",
            )?,
        })
    }

    pub fn refused(&self, config: Option<&ConfigName>, code: &str) {
        let config = config.map_or("", ConfigName::as_str);
        self.refusals.with_label_values(&[config, code]).inc();
    }

    pub fn of_config(&self, config: &ConfigName) -> ConfigMeter {
        let label = &[config.as_str()];
        let events = self.events.iter();
        ConfigMeter {
            events: events.map(|event| event.with_label_values(label)).collect(),
            waiting: self.waiting.with_label_values(label),
            breaker_open: self.breaker_open.with_label_values(label),
        }
    }

    pub fn forget_config(&self, config: &ConfigName) {
        let label = &[config.as_str()];
        for series in &self.events {
            let _ = series.remove_label_values(label);
        }
        for series in [&self.waiting, &self.breaker_open] {
            let _ = series.remove_label_values(label);
        }
        forget(&self.refusals, &["config", "code"], label);
    }

    pub fn of_generation(&self, config: &ConfigName, generation: Generation) -> Meter {
        let labels @ [config, generation] = [config.as_str(), &generation.to_string()];
        Meter {
            requests: CLASSES.map(|class| {
                self.requests
                    .with_label_values(&[config, generation, class])
            }),
            latency: self.latency.with_label_values(&labels),
            attempts: self.attempts.with_label_values(&labels),
            errors: self.attempt_errors.with_label_values(&labels),
            attempt_latency: std::array::from_fn(|_| AtomicU64::new(0)),
        }
    }

    pub fn forget_generation(&self, config: &ConfigName, generation: Generation) {
        let labels @ [config, generation] = [config.as_str(), &generation.to_string()];
        for class in CLASSES {
            let _ = self
                .requests
                .remove_label_values(&[config, generation, class]);
        }
        let _ = self.latency.remove_label_values(&labels);
        let _ = self.attempts.remove_label_values(&labels);
        let _ = self.attempt_errors.remove_label_values(&labels);
    }
}

pub struct ConfigMeter {
    events: Vec<IntCounter>,
    pub waiting: IntGauge,
    pub breaker_open: IntGauge,
}

impl ConfigMeter {
    pub fn count(&self, event: Event) {
        self.events[event as usize].inc();
    }
}

/// One generation's figures, for Prometheus and for the promoter.
pub struct Meter {
    requests: [IntCounter; CLASSES.len()],
    latency: Histogram,
    attempts: IntCounter,
    errors: IntCounter,
    attempt_latency: [AtomicU64; LATENCY_BUCKETS],
}

impl Meter {
    pub fn responded(&self, status: StatusCode, latency: Duration) {
        let class = usize::from(status.as_u16() / 100).clamp(1, CLASSES.len());
        self.requests[class - 1].inc();
        self.latency.observe(latency.as_secs_f64());
    }

    pub fn attempted(&self, latency: Duration) {
        self.attempts.inc();
        self.attempt_latency[usize::from(latency_bucket(latency))].fetch_add(1, Relaxed);
    }

    /// Counts an error, for an attempt that [`Self::attempted`] has counted already.
    pub fn failed(&self) {
        self.errors.inc();
    }

    pub fn attempts(&self) -> u64 {
        self.attempts.get()
    }

    pub fn traffic(&self) -> Traffic {
        // The errors are read first, so that they never exceed the attempts.
        let (errors, attempts) = (self.errors.get(), self.attempts());
        let counts = self.attempt_latency.iter().map(|count| count.load(Relaxed));
        Traffic {
            requests: attempts,
            errors,
            latency: (0..).zip(counts).filter(|(_, count)| *count > 0).collect(),
        }
    }
}
