//! Turns the record of a finished request into spans: one for the request, and one for each attempt.

use std::time::Instant;

use opentelemetry::{
    InstrumentationScope, KeyValue, Value,
    trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceState},
};
use opentelemetry_sdk::trace::SpanData;

use super::Record;

/// Returns `None` for a request that the router does not trace.
pub fn of(record: &Record) -> Option<Vec<SpanData>> {
    let (trace, entry) = (record.trace.as_ref()?, record.entry());
    let (own, ended) = (trace.own?, record.started + record.duration);
    let began = record.wall_time();
    let wall_time = |at: Instant| began + (at - record.started);
    let flags = TraceFlags::new(trace.own_flags());
    let context =
        |id: u64| SpanContext::new(trace.id.into(), id.into(), flags, false, TraceState::NONE);
    let request = SpanData {
        span_context: context(own),
        parent_span_id: trace.parent.map_or(SpanId::INVALID, SpanId::from),
        parent_span_is_remote: trace.parent.is_some(),
        span_kind: SpanKind::Server,
        name: entry.method.clone().unwrap_or_default().into(),
        start_time: began,
        end_time: wall_time(ended),
        attributes: Vec::new(),
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: status(record.went_wrong()),
        instrumentation_scope: InstrumentationScope::builder("quorate").build(),
    };
    let mut spans = vec![request.clone()];
    spans[0].attributes = attributes([
        ("http.request.method", entry.method.map(text)),
        ("http.response.status_code", entry.status.map(number)),
        ("server.address", Some(text(entry.host))),
        ("url.path", Some(text(entry.path))),
        ("quorate.request_id", Some(text(entry.request_id))),
        ("quorate.code", entry.code.map(text)),
        ("quorate.config", entry.config.map(text)),
        (
            "quorate.generation",
            entry.generation.map(|one| number(one.get())),
        ),
        ("quorate.digest", entry.digest.map(text)),
        ("quorate.instance", entry.instance.map(text)),
        ("quorate.boot", entry.boot.map(text)),
        ("quorate.bucket", entry.bucket.map(|one| number(one.get()))),
        ("quorate.fallback", Some(entry.fallback.into())),
    ]);
    for (count, attempt) in (1..).zip(&record.attempts) {
        let until = record.attempts.get(count).map_or(ended, |next| next.began);
        let (served, instance) = (&attempt.served, &attempt.instance);
        spans.push(SpanData {
            span_context: context(own + count as u64),
            parent_span_id: own.into(),
            parent_span_is_remote: false,
            span_kind: SpanKind::Client,
            start_time: wall_time(attempt.began),
            end_time: wall_time(until),
            attributes: vec![
                KeyValue::new("quorate.generation", number(served.generation.get())),
                KeyValue::new("quorate.digest", text(served.digest)),
                KeyValue::new("quorate.instance", text(&instance.name)),
                KeyValue::new("quorate.boot", text(&instance.boot)),
                KeyValue::new("quorate.outcome", attempt.outcome),
            ],
            status: status(!["served", super::SET_ASIDE].contains(&attempt.outcome)),
            ..request.clone()
        });
    }
    Some(spans)
}

fn status(failed: bool) -> Status {
    if failed {
        Status::error("")
    } else {
        Status::Unset
    }
}

/// Leaves out the attributes that have no value.
fn attributes<const N: usize>(pairs: [(&'static str, Option<Value>); N]) -> Vec<KeyValue> {
    let known = |(key, value): (_, Option<Value>)| Some(KeyValue::new(key, value?));
    pairs.into_iter().filter_map(known).collect()
}

fn text(value: impl ToString) -> Value {
    value.to_string().into()
}

fn number(value: impl Into<u64>) -> Value {
    value.into().cast_signed().into()
}
