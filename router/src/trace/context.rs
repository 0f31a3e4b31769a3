//! W3C trace context: which trace a request belongs to, and whether the router records it.
//! This is the only part of tracing that runs on a request's path.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::environment::ENVIRONMENT;
use crate::Settings;

pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const SAMPLED: u8 = 1;

/// Decides which traces the router records.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sampler {
    /// The share of traces to record, from 0 to 1.
    pub ratio: f64,
    /// Whether a request that brings a `traceparent` follows its sampled flag instead.
    pub follows_parent: bool,
}

impl Sampler {
    /// The sampler that the settings and the environment ask for, if spans are exported at all.
    pub fn of(settings: &Settings) -> Option<Self> {
        ENVIRONMENT.sampler(settings.otlp.as_ref())
    }

    /// Decides from the trace's id as OpenTelemetry's SDKs do, so that all routers agree.
    fn picks(self, trace: u128) -> bool {
        (trace as u64 >> 1) < (self.ratio * (1u64 << 63) as f64) as u64
    }
}

#[derive(Clone)]
pub struct Trace {
    pub(super) id: u128,
    /// The client's span.
    pub(super) parent: Option<u64>,
    /// The router's span, if it records one. The spans of its attempts take the numbers that follow.
    pub(super) own: Option<u64>,
    /// The client's flags, which are passed on even if the router does not know their meaning.
    flags: u8,
}

impl Trace {
    /// The trace that a request brings, or a new one if `sampler` picks the request.
    pub fn of(fields: &HeaderMap, sampler: Option<Sampler>) -> Option<Self> {
        let mut trace = match fields.get(TRACEPARENT).and_then(Self::parse) {
            Some(trace) => trace,
            None => sampler.map(|_| Self::start())?,
        };
        let is_recorded = sampler.is_some_and(|sampler| match trace.parent {
            Some(_) if sampler.follows_parent => trace.flags & SAMPLED != 0,
            _ => sampler.picks(trace.id),
        });
        trace.own = is_recorded.then(|| rand::random_range(1..u64::MAX / 2));
        (is_recorded || trace.parent.is_some()).then_some(trace)
    }

    fn start() -> Self {
        Self {
            id: rand::random_range(1..=u128::MAX),
            parent: None,
            own: None,
            flags: 0,
        }
    }

    fn parse(field: &HeaderValue) -> Option<Self> {
        let mut parts = field.to_str().ok()?.split('-');
        let mut number = |digits| {
            let lower_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let part = parts
                .next()
                .filter(|part| part.len() == digits && part.bytes().all(lower_hex));
            u128::from_str_radix(part?, 16).ok()
        };
        let (version, id, parent, flags) = (number(2)?, number(32)?, number(16)?, number(2)?);
        (version != 0xff && id != 0 && parent != 0).then_some(Self {
            id,
            parent: Some(parent as u64),
            own: None,
            flags: flags as u8,
        })
    }

    pub fn id(&self) -> String {
        format!("{:032x}", self.id)
    }

    pub fn is_recorded(&self) -> bool {
        self.own.is_some()
    }

    /// The flags of the spans that the router records.
    pub(super) fn own_flags(&self) -> u8 {
        self.flags | SAMPLED
    }

    /// The `traceparent` to send with an attempt, counted from 1, if the router records this trace.
    pub fn parent_for(&self, attempt: usize) -> Option<HeaderValue> {
        let (span, flags) = (self.own? + attempt as u64, self.own_flags());
        HeaderValue::try_from(format!("00-{}-{span:016x}-{flags:02x}", self.id())).ok()
    }
}
