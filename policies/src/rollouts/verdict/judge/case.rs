//! The evidence for one fault in one scope, from its first occurrence until it is proven or cleared.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Seen,
    baseline::Count,
    fault::Fault,
    profile::Profile,
    sequential::{SequentialTest, Standing, Trial},
};
use crate::{
    protocol::{Body, Ending, EndpointName, Reply, UserId},
    requests::users::EndpointIndex,
    rollouts::{Allowance, Allowed, Finding, HarmedRequest},
    values::{Timestamp, Zone},
};

const USERS_COUNTED: usize = 10_000;
const FEW_USERS: usize = 5;
const EXAMPLES: usize = 3;
/// Without a single concurrent request to the baseline, this many faults make a case by themselves.
const FAULTS_ALONE: f64 = 8.0;

/// What one endpoint's users have met since the case opened.
#[derive(Debug, Clone, Default)]
pub(super) struct Harm {
    /// Each user, and whether they met the fault.
    users: BTreeMap<UserId, bool>,
    pub harmed: usize,
    attempts: Count,
    /// The bad replies by their ending and body, each with a count and the latest example.
    replies: BTreeMap<(Ending, Option<Body>), (u32, Reply)>,
    zones: BTreeSet<Zone>,
    requests: Vec<HarmedRequest>,
}

#[derive(Debug, Clone)]
pub(super) struct Case {
    test: SequentialTest,
    /// The score that proves it.
    proof: f64,
    /// Both sides' observations since the case opened.
    candidate: Count,
    pub baseline: Count,
    slot: Count,
    pub harm: BTreeMap<EndpointIndex, Harm>,
}

/// Whether a slot is so dense with faults that it looks like a burst.
pub(super) fn is_burst(slot: Count) -> bool {
    slot.faults >= 3.0 && slot.rate() > 0.15
}

impl Case {
    pub fn new(fault: Fault, proof: f64) -> Self {
        Self {
            test: SequentialTest::new(fault.is_change()),
            proof,
            candidate: Count::default(),
            baseline: Count::default(),
            slot: Count::default(),
            harm: BTreeMap::new(),
        }
    }

    /// `is_repeat` says that it comes from a client that keeps failing and has never succeeded.
    pub fn add(&mut self, trial: Trial, seen: &Seen, is_repeat: bool) {
        self.test.add(trial, self.proof);
        if !is_repeat {
            self.candidate.add(trial.is_fault, f64::MAX);
            self.slot.add(trial.is_fault, f64::MAX);
        }
        let harm = self.harm.entry(seen.endpoint).or_default();
        harm.attempts.add(trial.is_fault, f64::MAX);
        if harm.users.len() >= USERS_COUNTED {
            return;
        }
        let was_harmed = harm.users.entry(trial.user).or_default();
        if !trial.is_fault {
            return;
        }
        harm.harmed += usize::from(!std::mem::replace(was_harmed, true));
        let (observation, reply) = (&seen.observation, seen.observation.reply);
        let key = (reply.ending, reply.body.filter(|_| reply.is_success()));
        let example = harm.replies.entry(key).or_insert((0, reply));
        *example = (example.0.saturating_add(1), reply);
        if harm.zones.len() < EXAMPLES {
            harm.zones.insert(observation.zone.clone());
        }
        if let Some(id) = observation.request_id.clone() {
            let router = seen.router.clone();
            harm.requests.truncate(EXAMPLES - 1);
            harm.requests.insert(0, HarmedRequest { id, router });
        }
    }

    /// Ends a slot, and returns whether any evidence is left.
    pub fn close_slot(&mut self, is_fleet_burst: bool) -> bool {
        let slot = std::mem::take(&mut self.slot);
        self.test.close_slot(is_fleet_burst || is_burst(slot));
        self.test.score() > 0.0
    }

    /// How close it is to a proof, which is at 1.
    pub fn progress(&self) -> f64 {
        self.test.score() / self.proof
    }

    /// The test compares with the baseline's past. A proof also needs the baseline to have done
    /// clearly better at the same time, if it `is_serving`.
    pub fn standing(&self, is_serving: bool, now: Timestamp) -> Standing {
        let Count { seen, faults } = self.baseline;
        let standing = self.test.standing(self.proof, now);
        let greatest_rate = (faults + 2.0 + 2.0 * faults.sqrt()) / (seen + 2.0);
        if faults > 0.0 && 1.5 * greatest_rate >= self.candidate.rate() {
            let is_shared = 2.0 * self.baseline.rate() >= self.candidate.rate();
            return match is_shared {
                true => Standing::Open,
                false => standing.min(Standing::Suspicious),
            };
        }
        match is_serving && seen < 2.0 && self.candidate.seen < FAULTS_ALONE {
            true => standing.min(Standing::Suspicious),
            false => standing,
        }
    }
}

impl Harm {
    pub fn reaches_most(&self) -> bool {
        self.harmed * 2 > self.users.len()
    }

    /// `against` says how the baseline's users fared, and `usual_rate` how its requests did.
    pub fn finding(
        &self,
        fault: Fault,
        endpoint: &EndpointName,
        profile: &Profile,
        (against, usual_rate): (&str, f64),
    ) -> Option<Finding> {
        let (_, reply) = self.replies.values().max_by_key(|(count, _)| *count)?;
        let wait = reply.wait();
        let (what, allowed) = match (fault, reply.ending) {
            (Fault::Slow | Fault::SlowWhileNew, _) => {
                let (wait, usual) = (wait.as_millis(), profile.p99().as_millis().max(1));
                let what = format!("slow answers ({wait} ms or more, where the p99 is {usual} ms)");
                (what, None)
            }
            (Fault::OverLatencyBudget, _) => ("answers slower than the budget".to_owned(), None),
            (Fault::Emptied | Fault::Retyped, _) => {
                let (body, usual) = (reply.body?, profile.usual_body()?);
                (
                    format!("{body} in place of {usual}"),
                    Some(Allowed::Content),
                )
            }
            (Fault::Opened, Ending::Status(status)) => {
                let what = format!("{status} in place of 401 or 403");
                (what, Some(Allowed::Status(status)))
            }
            // Nobody means to answer 500, so no flag is suggested for it.
            (_, Ending::Status(status)) => {
                let allowed = (status != 500).then_some(Allowed::Status(status));
                (status.to_string(), allowed)
            }
            (_, Ending::Dropped) => ("a dropped connection".to_owned(), Some(Allowed::Drop)),
            (_, Ending::TimedOut) => ("a timeout".to_owned(), None),
            (_, Ending::Abandoned | Ending::Overdue) => {
                let what = format!("a wait that the client gave up ({} ms)", wait.as_millis());
                (what, None)
            }
        };
        let (harmed, users) = (self.harmed, self.users.len());
        // A few users may each have met the fault on both sides, so their count says little.
        let rates = match users < FEW_USERS {
            true => format!(
                " ({:.0}% of requests, against {:.0}%)",
                100.0 * self.attempts.rate(),
                100.0 * usual_rate
            ),
            false => String::new(),
        };
        let allowed = allowed.filter(|_| self.reaches_most() && !endpoint.is_mixture());
        Some(Finding {
            summary: format!(
                "{endpoint}: {what} for {harmed} of {users} users, against {against}{rates}"
            ),
            endpoint: Some(endpoint.clone()),
            zones: self.zones.iter().cloned().collect(),
            requests: self.requests.clone(),
            may_change: allowed.map(|allowed| Allowance::of(endpoint, allowed)),
        })
    }
}
