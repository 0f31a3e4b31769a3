//! Counts one endpoint's sampled answers on both sides, for people to compare.

use std::{cmp::Reverse, collections::BTreeMap};

use super::Judge;
use crate::{
    protocol::{Body, Ending, EndpointName, Observation, Opinion, Traffic},
    rollouts::{Answers, EndpointComparison, Finding},
};

const ENDPOINTS_SHOWN: usize = 20;
const KINDS_SHOWN: usize = 3;
const KINDS_KEPT: usize = 16;
/// A kind of answer is the usual one if most answers were of it, and at least this many.
const USUAL_FROM: u64 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    ending: Ending,
    body: Option<Body>,
    is_intended: bool,
}

impl Kind {
    fn label(self) -> String {
        let ending = match self.ending {
            Ending::Status(status) => status.to_string(),
            Ending::Dropped => "connection broke".to_owned(),
            Ending::TimedOut | Ending::Overdue => "timed out".to_owned(),
            Ending::Abandoned => "client gave up".to_owned(),
        };
        let body = self.body.map(|body| format!(", {body}"));
        let intent = if self.is_intended { ", intended" } else { "" };
        format!("{ending}{}{intent}", body.unwrap_or_default())
    }

    fn differs_from(self, other: Self) -> bool {
        self.ending != other.ending || self.body.zip(other.body).is_some_and(|(a, b)| a != b)
    }
}

#[derive(Debug, Clone, Default)]
struct Side {
    traffic: Traffic,
    kinds: BTreeMap<Kind, u64>,
}

impl Side {
    fn usual(&self) -> Option<Kind> {
        let least = USUAL_FROM.max(self.traffic.requests / 2 + 1);
        Some(*self.kinds.iter().find(|(_, count)| **count >= least)?.0)
    }

    fn answers(&self) -> Answers {
        let mut kinds = Vec::from_iter(&self.kinds);
        kinds.sort_by_key(|(_, count)| Reverse(**count));
        let commonest = kinds.into_iter().take(KINDS_SHOWN);
        Answers {
            figures: (&self.traffic).into(),
            kinds: commonest
                .map(|(kind, count)| (kind.label(), *count))
                .collect(),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Tally {
    /// The baseline, then the judged generation.
    sides: [Side; 2],
    saved: u64,
}

impl Tally {
    pub fn add(&mut self, side: usize, observation: &Observation, is_guard: bool) {
        let (reply, Side { traffic, kinds }) = (observation.reply, &mut self.sides[side]);
        // An overdue attempt is observed again when it ends.
        if reply.ending == Ending::Overdue {
            return;
        }
        traffic.record(reply);
        let kind = Kind {
            ending: reply.ending,
            body: reply.body.filter(|_| reply.is_success()),
            is_intended: reply.intended,
        };
        if kinds.len() < KINDS_KEPT || kinds.contains_key(&kind) {
            *kinds.entry(kind).or_default() += 1;
        }
        // In the guard an opinion is only evidence, and the client gets the first answer.
        self.saved += u64::from(observation.opinion == Some(Opinion::Better) && !is_guard);
    }

    fn has_changed(&self, name: &EndpointName) -> bool {
        let usual = self.sides[0].usual().zip(self.sides[1].usual());
        !name.is_mixture() && usual.is_some_and(|(before, after)| after.differs_from(before))
    }
}

impl Judge {
    /// The endpoints that most deserve a look, and how many others there are.
    pub fn endpoints(&self, findings: &[Finding]) -> (Vec<EndpointComparison>, u64) {
        let mut all = Vec::from_iter(self.endpoint_names.iter().zip(&self.tallies));
        // A router names paths `*` until it has learned them, and the name then falls out of use.
        all.retain(|(name, tally)| !name.is_mixture() || tally.sides[1].traffic.requests > 0);
        all.sort_by_cached_key(|&(name, tally)| {
            let [baseline, candidate] = tally.sides.each_ref().map(|side| &side.traffic);
            Reverse((
                (findings.iter()).any(|one| one.endpoint.as_ref() == Some(name)),
                tally.has_changed(name),
                baseline.requests + candidate.requests,
            ))
        });
        let row = |&(name, tally): &(&EndpointName, &Tally)| EndpointComparison {
            endpoint: name.clone(),
            baseline: tally.sides[0].answers(),
            candidate: tally.sides[1].answers(),
            has_changed: tally.has_changed(name),
            saved: tally.saved,
        };
        let rows = all.iter().take(ENDPOINTS_SHOWN).map(row).collect();
        (rows, all.len().saturating_sub(ENDPOINTS_SHOWN) as u64)
    }

    pub fn saved(&self) -> u64 {
        self.tallies.iter().map(|tally| tally.saved).sum()
    }
}
