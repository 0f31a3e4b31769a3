//! W3C trace context, and spans for a collector that takes OTLP as JSON over HTTP.

use std::time::{Duration, Instant, UNIX_EPOCH};

use http::{HeaderMap, HeaderName, HeaderValue};
use prometheus::IntCounter;
use quorate_policies::values::Weight;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use url::Url;

use super::Record;

pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const BATCH: usize = 512;
const GATHER: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(5);
/// The numbers that OTLP gives to span kinds and to a span's status.
const SERVER: u8 = 2;
const CLIENT: u8 = 3;
const ERROR: u8 = 2;

#[derive(Clone)]
pub struct Trace {
    id: u128,
    parent: Option<u64>,
    /// The router's span, if it records one. Its attempts take the numbers that follow.
    own: Option<u64>,
}

/// The trace, the parent span and whether the sender records it.
fn parse(field: &HeaderValue) -> Option<(u128, u64, bool)> {
    let mut parts = field.to_str().ok()?.split('-');
    let mut number = |digits| {
        let lower_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let part = parts
            .next()
            .filter(|part| part.len() == digits && part.bytes().all(lower_hex));
        u128::from_str_radix(part?, 16).ok()
    };
    let (version, trace, parent, flags) = (number(2)?, number(32)?, number(16)?, number(2)?);
    (version != 0xff && trace != 0 && parent != 0).then_some((trace, parent as u64, flags & 1 == 1))
}

impl Trace {
    pub fn of(fields: &HeaderMap, sample: Option<Weight>) -> Option<Self> {
        let new_span = || rand::random_range(1..u64::MAX / 2);
        match fields.get(TRACEPARENT).and_then(parse) {
            Some((id, parent, sampled)) => Some(Self {
                id,
                parent: Some(parent),
                own: (sampled && sample.is_some()).then(new_span),
            }),
            None => rand::random_bool(sample?.fraction()).then(|| Self {
                id: rand::random_range(1..=u128::MAX),
                parent: None,
                own: Some(new_span()),
            }),
        }
    }

    pub fn id(&self) -> String {
        format!("{:032x}", self.id)
    }

    pub fn is_recorded(&self) -> bool {
        self.own.is_some()
    }

    /// Attempts count from 1.
    pub fn parent_for(&self, attempt: usize) -> Option<HeaderValue> {
        let span = self.own? + attempt as u64;
        HeaderValue::try_from(format!("00-{}-{span:016x}-01", self.id())).ok()
    }
}

fn attributes(pairs: Value) -> Vec<Value> {
    let attribute = |(key, value): (&String, &Value)| {
        let value = match value {
            Value::Null => return None,
            Value::Bool(_) => json!({ "boolValue": value }),
            Value::Number(number) => json!({ "intValue": number.to_string() }),
            _ => json!({ "stringValue": value }),
        };
        Some(json!({ "key": key, "value": value }))
    };
    pairs
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(attribute)
        .collect()
}

/// One for the request, and one for each attempt.
fn spans(record: &Record) -> Option<Vec<Value>> {
    let (trace, entry) = (record.trace.as_ref()?, record.entry());
    let (own, ended) = (trace.own?, record.started + record.duration);
    let epoch = record.wall_time().duration_since(UNIX_EPOCH).ok()?;
    let nanos = |at: Instant| (epoch + (at - record.started)).as_nanos().to_string();
    let span = |kind, id: u64, parent: Option<u64>, (from, to), failed, pairs| {
        json!({
            "traceId": trace.id(),
            "spanId": format!("{id:016x}"),
            "parentSpanId": parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
            "name": entry.method,
            "kind": kind,
            "startTimeUnixNano": nanos(from),
            "endTimeUnixNano": nanos(to),
            "status": { "code": if failed { ERROR } else { 0 } },
            "attributes": attributes(pairs),
        })
    };
    let request = json!({
        "http.request.method": entry.method,
        "http.response.status_code": entry.status,
        "server.address": entry.host,
        "url.path": entry.path,
        "quorate.request_id": entry.request_id,
        "quorate.code": entry.code,
        "quorate.config": entry.config,
        "quorate.generation": entry.generation,
        "quorate.digest": entry.digest,
        "quorate.instance": entry.instance,
        "quorate.boot": entry.boot,
        "quorate.bucket": entry.bucket,
        "quorate.fallback": entry.fallback,
    });
    let whole = (record.started, ended);
    let mut spans = vec![span(
        SERVER,
        own,
        trace.parent,
        whole,
        record.went_wrong(),
        request,
    )];
    for (number, attempt) in (1..).zip(&record.attempts) {
        let until = record.attempts.get(number).map_or(ended, |next| next.began);
        let pairs = json!({
            "quorate.generation": attempt.served.generation,
            "quorate.digest": attempt.served.digest,
            "quorate.instance": attempt.instance.name,
            "quorate.boot": attempt.instance.boot,
            "quorate.outcome": attempt.outcome,
        });
        let (id, failed) = (own + number as u64, attempt.outcome != "served");
        spans.push(span(
            CLIENT,
            id,
            Some(own),
            (attempt.began, until),
            failed,
            pairs,
        ));
    }
    Some(spans)
}

/// Runs until the queue is closed and empty.
pub async fn export(url: Url, mut queue: mpsc::Receiver<Record>, dropped: IntCounter) {
    let mut builder = quorate_api::http_client().timeout(TIMEOUT);
    if url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    let Ok(client) = builder.build() else {
        return tracing::error!("cannot export spans: the system's certificates are unreadable");
    };
    let (mut batch, mut failing) = (Vec::new(), false);
    while queue.recv_many(&mut batch, BATCH).await > 0 {
        let count = batch.len();
        let spans: Vec<_> = batch
            .drain(..)
            .filter_map(|record| spans(&record))
            .flatten()
            .collect();
        let body = json!({ "resourceSpans": [{
            "resource": { "attributes": attributes(json!({ "service.name": "quorate-router" })) },
            "scopeSpans": [{ "scope": { "name": "quorate" }, "spans": spans }],
        }]});
        let sent = client.post(url.clone()).json(&body).send().await;
        let error = sent.and_then(|response| response.error_for_status()).err();
        let was_failing = std::mem::replace(&mut failing, error.is_some());
        if let Some(error) = error {
            dropped.inc_by(count as u64);
            if !was_failing {
                tracing::warn!(
                    "cannot export spans: {}; check otlp.url",
                    error.without_url()
                );
            }
        }
        if count < BATCH {
            tokio::time::sleep(GATHER).await;
        }
    }
}
