//! Turns the answers to a plan's gate queries into doubts and breaches.

use std::collections::BTreeMap;

use super::{Config, analysis::Doubt};
use crate::{BlockerCode, Gate, GateReading, Generation, Span, Timestamp};

const GATE_FRESH: Span = Span::from_secs(30);
/// This many readings out of bounds in a row are a breach.
const GATE_STRIKES: u32 = 3;

/// By name.
#[derive(Debug, Default)]
pub(super) struct Gates(BTreeMap<String, GateState>);

#[derive(Debug)]
struct GateState {
    reading: GateReading,
    at: Timestamp,
    strikes: u32,
}

impl Gates {
    pub fn readings(&self) -> Vec<GateReading> {
        self.0.values().map(|state| state.reading.clone()).collect()
    }

    pub fn breach(&self) -> Option<String> {
        let state = self
            .0
            .values()
            .find(|state| state.strikes >= GATE_STRIKES)?;
        let GateReading { name, value, .. } = &state.reading;
        let value = value.map_or(String::new(), |value| format!(", last at {value}"));
        Some(format!(
            "gate {name} was out of bounds {GATE_STRIKES} times in a row{value}"
        ))
    }

    pub fn doubt(&self, gate: &Gate, now: Timestamp) -> Option<Doubt> {
        let state = self
            .0
            .get(&gate.name)
            .filter(|state| now - state.at <= GATE_FRESH);
        let name = &gate.name;
        match state.map(|state| (state.reading.value, state)) {
            Some((Some(_), GateState { strikes: 0, .. })) => None,
            Some((Some(value), _)) => Some(Doubt::new(
                BlockerCode::GateOutOfBounds,
                format!("gate {name} reads {value}, out of bounds"),
            )),
            unread => {
                let why = unread
                    .and_then(|(_, state)| state.reading.error.as_deref())
                    .unwrap_or("no answer yet");
                Some(Doubt::new(
                    BlockerCode::GateWithoutData,
                    format!("gate {name} has no data: {why}"),
                ))
            }
        }
    }
}

/// A gate's query, ready to send.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GateQuery {
    pub config: crate::ConfigName,
    pub generation: Generation,
    pub name: String,
    pub query: String,
}

impl Config {
    pub fn gate_queries(&self) -> Vec<GateQuery> {
        let Some(rollout) = self
            .ledger
            .rollout
            .as_ref()
            .filter(|rollout| !rollout.is_shadow())
        else {
            return Vec::new();
        };
        let generation = rollout.expected.generation;
        let predecessor = self
            .ledger
            .retained
            .get(&generation)
            .and_then(|kept| kept.predecessor);
        let fill = |gate: &Gate| GateQuery {
            config: self.name.clone(),
            generation,
            name: gate.name.clone(),
            query: (gate.prometheus.replace("$config", self.name.as_str()))
                .replace("$candidate", &generation.to_string())
                .replace("$predecessor", &predecessor.unwrap_or_default().to_string()),
        };
        rollout.plan.gate.iter().map(fill).collect()
    }

    pub fn read_gate(&mut self, query: &GateQuery, answer: Result<f64, String>, now: Timestamp) {
        let rollout = self
            .ledger
            .rollout
            .iter()
            .filter(|rollout| rollout.expected.generation == query.generation);
        let Some(gate) = rollout
            .flat_map(|rollout| &rollout.plan.gate)
            .find(|gate| gate.name == query.name)
        else {
            return;
        };
        let answer = answer.and_then(|value| match value.is_finite() {
            true => Ok(value),
            false => Err(format!("the query yields {value}")),
        });
        let before = self
            .analysis
            .gates
            .0
            .get(&gate.name)
            .map_or(0, |state| state.strikes);
        let strikes = match answer {
            Ok(value)
                if gate.min.is_some_and(|min| value < min)
                    || gate.max.is_some_and(|max| value > max) =>
            {
                before + 1
            }
            Ok(_) => 0,
            Err(_) => before,
        };
        let reading = GateReading {
            name: gate.name.clone(),
            value: answer.clone().ok(),
            error: answer.err(),
        };
        self.analysis.gates.0.insert(
            gate.name.clone(),
            GateState {
                reading,
                at: now,
                strikes,
            },
        );
        self.is_stirred = true;
    }
}
