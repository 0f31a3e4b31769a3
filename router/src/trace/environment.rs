//! The standard `OTEL_*` variables that the OTLP exporter does not read for itself.
//!
//! A platform often sets them for every program on a host. So, as OpenTelemetry's specification
//! asks, a value that cannot be used is logged and ignored, and does not stop the router.

use std::{path::PathBuf, sync::LazyLock, time::Duration};

use opentelemetry_otlp::Protocol;

use super::Sampler;
use crate::settings::OtlpSettings;

pub static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(Environment::read);

pub struct Environment {
    /// The variables forbid any export, even to the collector in the settings file.
    is_off: bool,
    /// The variables alone ask for spans to be exported.
    is_on: bool,
    sampler: Option<Sampler>,
    pub protocol: Option<Protocol>,
    pub compresses: bool,
    /// How long one export may take, with all its retries.
    pub timeout: Duration,
    pub authorities: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// How long records gather before a batch that is not full is sent.
    pub delay: Duration,
    /// This and the next count requests, each of which has two or more spans.
    pub batch: usize,
    pub queue: usize,
}

impl Environment {
    fn read() -> Self {
        let is_otlp = |names: &str| names.split(',').any(|name| name.trim() == "otlp");
        let exports = parse("OTEL_TRACES_EXPORTER", "otlp or none", |names| {
            (is_otlp(names) || names == "none").then(|| is_otlp(names))
        });
        let is_disabled = parse("OTEL_SDK_DISABLED", "true or false", |on| on.parse().ok());
        let protocol = parse(
            &exporter("PROTOCOL"),
            "http/protobuf or http/json",
            protocol,
        );
        // An endpoint that was meant for another protocol would only refuse every export.
        let is_foreign = protocol.is_none() && text(&exporter("PROTOCOL")).is_some();
        let compresses = parse(&exporter("COMPRESSION"), "gzip or none", |name| {
            matches!(name, "gzip" | "none").then_some(name == "gzip")
        });
        let path = |option| text(&exporter(option)).map(PathBuf::from);
        Self {
            is_off: is_disabled == Some(true) || exports == Some(false),
            is_on: !is_foreign && (exports.is_some() || text(&exporter("ENDPOINT")).is_some()),
            sampler: parse("OTEL_TRACES_SAMPLER", SAMPLERS, sampler),
            protocol,
            compresses: compresses == Some(true),
            timeout: Duration::from_millis(count(&exporter("TIMEOUT"), 10_000)),
            authorities: path("CERTIFICATE"),
            identity: path("CLIENT_CERTIFICATE").zip(path("CLIENT_KEY")),
            delay: Duration::from_millis(count("OTEL_BSP_SCHEDULE_DELAY", 200)),
            batch: count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512) as usize,
            queue: count("OTEL_BSP_MAX_QUEUE_SIZE", 16_384) as usize,
        }
    }

    /// Which traces to record, or `None` if spans are not exported. The settings file comes first.
    pub fn sampler(&self, settings: Option<&OtlpSettings>) -> Option<Sampler> {
        let following_parents = |ratio| Sampler {
            ratio,
            follows_parent: true,
        };
        match settings.map(|settings| settings.sample) {
            _ if self.is_off => None,
            Some(Some(share)) => Some(following_parents(share.fraction())),
            Some(None) => self.sampler.or(Some(following_parents(0.0))),
            None if self.is_on => self.sampler.or(Some(following_parents(1.0))),
            None => None,
        }
    }
}

const SAMPLERS: &str =
    "always_on, always_off or traceidratio, each also with parentbased_ before it";

fn sampler(name: &str) -> Option<Sampler> {
    let for_new_traces = name.strip_prefix("parentbased_");
    let share = |text: &str| text.parse().ok().filter(|n| (0.0..=1.0).contains(n));
    let ratio = match for_new_traces.unwrap_or(name) {
        "always_on" => 1.0,
        "always_off" => 0.0,
        "traceidratio" => {
            parse("OTEL_TRACES_SAMPLER_ARG", "a number from 0 to 1", share).unwrap_or(1.0)
        }
        _ => return None,
    };
    Some(Sampler {
        ratio,
        follows_parent: for_new_traces.is_some(),
    })
}

fn protocol(name: &str) -> Option<Protocol> {
    match name {
        "http/protobuf" => Some(Protocol::HttpBinary),
        "http/json" => Some(Protocol::HttpJson),
        _ => None,
    }
}

/// The variable for one of the exporter's options. The one for traces overrides the general one.
fn exporter(option: &str) -> String {
    let for_traces = format!("OTEL_EXPORTER_OTLP_TRACES_{option}");
    match text(&for_traces) {
        Some(_) => for_traces,
        None => format!("OTEL_EXPORTER_OTLP_{option}"),
    }
}

/// An empty variable counts as one that is not set.
fn text(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

fn count(name: &str, default: u64) -> u64 {
    let positive = |text: &str| text.parse::<u32>().ok().filter(|number| *number > 0);
    parse(name, "a whole number above 0", positive).map_or(default, u64::from)
}

/// Reads a variable in any letter case, and warns if `read` can make nothing of it.
fn parse<T>(name: &str, expected: &str, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let text = text(name)?;
    let value = read(&text.to_ascii_lowercase());
    if value.is_none() {
        tracing::warn!("the router cannot use {name}={text:?}: set it to {expected}");
    }
    value
}
