//! Turns the answers to a plan's gate queries into doubts and breaches.

use std::collections::BTreeMap;

use super::{Config, blockers::blocker};
use crate::{
    protocol::{Blocker, BlockerCode},
    rollouts::{Gate, GateReading},
    values::{Generation, Span, Timestamp},
};

const GATE_FRESH: Span = Span::from_secs(30);

/// By name.
#[derive(Debug, Default)]
pub(super) struct Gates(BTreeMap<String, GateState>);

#[derive(Debug)]
struct GateState {
    reading: GateReading,
    at: Timestamp,
    /// How long its readings have been out of bounds, if the latest one with a value is.
    out_for: Option<Span>,
    is_breach: bool,
}

impl Gates {
    pub fn readings(&self) -> Vec<GateReading> {
        self.0.values().map(|state| state.reading.clone()).collect()
    }

    pub fn breach(&self) -> Option<String> {
        let state = self.0.values().find(|state| state.is_breach)?;
        let GateReading { name, value, .. } = &state.reading;
        let (span, value) = (state.out_for?.whole_secs(), (*value)?);
        Some(format!(
            "gate {name} was out of bounds for {span}, last at {value}"
        ))
    }

    /// Why `gate` holds the rollout, unless its latest reading is fresh and within bounds.
    pub fn doubt(&self, gate: &Gate, now: Timestamp) -> Option<Blocker> {
        let name = &gate.name;
        let state = self.0.get(name).filter(|one| now - one.at <= GATE_FRESH);
        if let Some(state) = state
            && let Some(value) = state.reading.value
        {
            let left = (gate.lasting - state.out_for?).whole_secs();
            let message = format!("gate {name} reads {value}, out of bounds: a breach in {left}");
            return Some(blocker(BlockerCode::GateOutOfBounds, message, None));
        }
        let why = state.and_then(|state| state.reading.error.as_deref());
        let why = why.unwrap_or("no answer yet");
        let message = format!("gate {name} has no data: {why}");
        Some(blocker(BlockerCode::GateWithoutData, message, None))
    }

    fn record(&mut self, gate: &Gate, answer: Result<f64, String>, now: Timestamp) {
        let answer = answer.and_then(|value| match value.is_finite() {
            true => Ok(value),
            false => Err(format!("the query yields {value}")),
        });
        let bounds = gate.min.unwrap_or(f64::MIN)..=gate.max.unwrap_or(f64::MAX);
        let before = self.0.get(&gate.name);
        let so_far = before.and_then(|state| state.out_for);
        // Time without data counts for neither side.
        let with_value = before.filter(|state| state.reading.value.is_some());
        let since = with_value.map_or(Span::ZERO, |state| (now - state.at).min(GATE_FRESH));
        let out_for = match answer {
            Ok(value) if bounds.contains(&value) => None,
            Ok(_) => Some(so_far.map_or(Span::ZERO, |so_far| so_far + since)),
            Err(_) => so_far,
        };
        let is_breach = answer.is_ok() && out_for.is_some_and(|span| span >= gate.lasting);
        let reading = GateReading {
            name: gate.name.clone(),
            value: answer.clone().ok(),
            error: answer.err(),
        };
        let state = GateState {
            reading,
            at: now,
            out_for,
            is_breach,
        };
        self.0.insert(gate.name.clone(), state);
    }
}

/// A gate's query, ready to send.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GateQuery {
    pub config: crate::values::ConfigName,
    pub generation: Generation,
    pub name: String,
    pub query: String,
}

impl Config {
    pub fn gate_queries(&self) -> Vec<GateQuery> {
        let Some(rollout) = self.ledger.rollout.as_ref().filter(|one| !one.is_shadow()) else {
            return Vec::new();
        };
        let generation = rollout.generation();
        let predecessor = self.ledger.predecessor_of(generation);
        let fill = |gate: &Gate| GateQuery {
            config: self.name.clone(),
            generation,
            name: gate.name.clone(),
            query: (gate.prometheus.replace("$config", self.name.as_str()))
                .replace("$candidate", &generation.to_string())
                .replace("$predecessor", &predecessor.unwrap_or_default().to_string()),
        };
        rollout.plan().gate.iter().map(fill).collect()
    }

    /// Ignores a late answer that is meant for an earlier rollout.
    pub fn read_gate(&mut self, query: &GateQuery, answer: Result<f64, String>, now: Timestamp) {
        if let Some(rollout) = &self.ledger.rollout
            && rollout.generation() == query.generation
            && let gates = &rollout.plan().gate
            && let Some(gate) = gates.iter().find(|gate| gate.name == query.name)
        {
            self.analysis.gates.record(gate, answer, now);
            self.needs_step = true;
        }
    }
}
