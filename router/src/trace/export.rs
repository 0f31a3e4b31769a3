//! Sends spans to a collector in batches, from a task of its own. OpenTelemetry's exporter encodes
//! them, adds the headers from the environment, and retries.

use std::sync::Arc;

use opentelemetry::Key;
use opentelemetry_otlp::{Protocol, RetryPolicy, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    resource::{EnvResourceDetector, ResourceDetector},
    trace::SpanExporter as _,
};
use prometheus::IntCounter;
use tokio::sync::mpsc;

use super::{Record, collector::Collector, environment::ENVIRONMENT, spans};
use crate::settings::OtlpSettings;

/// More than fit into the exporter's timeout, so that it is the timeout which ends them.
const RETRIES: usize = 100;

pub struct Export {
    exporter: SpanExporter,
    collector: Arc<Collector>,
}

impl Export {
    /// Sends to the collector in `settings` or, without them, to the one in the environment.
    pub fn new(settings: Option<&OtlpSettings>) -> Result<Self, String> {
        let usual = settings.map_or(Protocol::HttpBinary, |_| Protocol::HttpJson);
        let protocol = ENVIRONMENT.protocol.unwrap_or(usual);
        let collector = Arc::new(Collector::new(protocol)?);
        let mut builder = SpanExporter::builder()
            .with_http()
            .with_shared_http_client(collector.clone())
            .with_retry_policy(RetryPolicy::recommended().with_max_retries(RETRIES))
            .with_protocol(protocol)
            .with_timeout(ENVIRONMENT.timeout);
        if let Some(settings) = settings {
            builder = builder.with_endpoint(settings.url.as_str());
        }
        let mut exporter = builder.build().map_err(|error| error.to_string())?;
        exporter.set_resource(&resource());
        Ok(Self {
            exporter,
            collector,
        })
    }

    /// Runs until the queue is closed and empty. It counts in `dropped` the requests that were lost.
    pub async fn run(self, mut queue: mpsc::Receiver<Record>, dropped: IntCounter) {
        let (mut batch, mut was_failing) = (Vec::new(), false);
        while queue.recv_many(&mut batch, ENVIRONMENT.batch).await > 0 {
            let requests = batch.len() as u64;
            let spans = batch.drain(..).filter_map(|record| spans::of(&record));
            let spans: Vec<_> = spans.flatten().collect();
            let sent = spans.len().max(1) as u64;
            let exported = self.exporter.export(spans).await;
            let outcome = self.collector.take_outcome();
            let (lost, trouble) = match exported {
                Ok(()) => (outcome.rejected_spans.min(sent), outcome.trouble),
                Err(error) => (sent, outcome.trouble.or(Some(error.to_string()))),
            };
            // A collector does not say which spans it rejected, so this takes their share.
            dropped.inc_by((lost * requests).div_ceil(sent));
            if let Some(trouble) = trouble.as_ref().filter(|_| !was_failing) {
                tracing::warn!("cannot export all spans: {trouble}");
            }
            was_failing = trouble.is_some();
            if requests < ENVIRONMENT.batch as u64 {
                pause(&queue).await;
            }
        }
    }
}

/// Lets more records gather. It ends early once a batch is full or the router is stopping.
async fn pause(queue: &mpsc::Receiver<Record>) {
    const STEPS: u32 = 20;
    for _ in 0..STEPS {
        if queue.len() < ENVIRONMENT.batch && !queue.is_closed() {
            tokio::time::sleep(ENVIRONMENT.delay / STEPS).await;
        }
    }
}

/// What `OTEL_RESOURCE_ATTRIBUTES` and `OTEL_SERVICE_NAME` say of this process.
fn resource() -> Resource {
    let from_attributes = || {
        let name = Key::from_static_str("service.name");
        Some(EnvResourceDetector::new().detect().get(&name)?.to_string())
    };
    let named = std::env::var("OTEL_SERVICE_NAME").ok();
    let name = named
        .filter(|name| !name.is_empty())
        .or_else(from_attributes);
    let name = name.unwrap_or_else(|| "quorate-router".to_owned());
    Resource::builder().with_service_name(name).build()
}
