//! Remembers how each user has fared on each endpoint, to decide how often one user may count.
//!
//! Users stick to one side of a rollout, so a client that loops a failing request must count once.
//! A backend with three callers would then never give enough evidence. So where an endpoint has
//! few users and they keep returning, one whose requests used to succeed counts several times.

use std::collections::HashMap;

use crate::{
    protocol::UserId,
    values::{Span, Timestamp, Weight},
};

/// An endpoint's place in the list of those that a router or a judge knows.
pub(crate) type EndpointIndex = usize;

/// A user with this many successes on an endpoint is a regular there.
const REGULAR: u8 = 3;
/// A user who never succeeds adds one failure in this time to an endpoint's rates.
const REPEAT_AFTER: Span = Span::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Baseline,
    Candidate,
}

/// One user on one endpoint.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct History {
    successes: u8,
    /// Observations on the baseline, of any kind.
    pub on_baseline: u8,
    on_candidate: bool,
    /// The kinds of fault that the user has met on the baseline, one bit for each.
    pub baseline_faults: u16,
    failed_at: Option<Timestamp>,
}

impl History {
    pub fn has_succeeded(&self) -> bool {
        self.successes > 0
    }

    /// Notes a failure, and says whether it only repeats that of a client that never succeeds.
    pub fn fails_again(&mut self, now: Timestamp) -> bool {
        let is_recent = self.failed_at.is_some_and(|at| now - at < REPEAT_AFTER);
        if !is_recent {
            self.failed_at = Some(now);
        }
        is_recent && !self.has_succeeded()
    }
}

/// How many users one endpoint has had.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Population {
    pub on_baseline: u32,
    /// Those seen more than once on the baseline.
    returning: u32,
    pub on_candidate: u32,
}

#[derive(Debug, Clone)]
pub(crate) struct Users {
    histories: HashMap<(UserId, EndpointIndex), History>,
    populations: Vec<Population>,
    most: usize,
}

impl Users {
    /// Past `most` histories it forgets them all and starts again.
    pub fn new(most: usize) -> Self {
        Self {
            histories: HashMap::new(),
            populations: Vec::new(),
            most,
        }
    }

    /// Forgets all histories if there are `most` or more.
    pub fn keep(&mut self, most: usize) {
        if self.histories.len() >= most {
            self.histories.clear();
            // Users who are met again count again, which errs toward counting each failure once.
            self.populations
                .iter_mut()
                .for_each(|all| all.returning = 0);
        }
    }

    pub fn note(
        &mut self,
        user: UserId,
        endpoint: EndpointIndex,
        side: Side,
        succeeded: bool,
    ) -> &mut History {
        self.keep(self.most);
        if self.populations.len() <= endpoint {
            self.populations.resize(endpoint + 1, Population::default());
        }
        let population = &mut self.populations[endpoint];
        let history = self.histories.entry((user, endpoint)).or_default();
        history.successes = history.successes.saturating_add(succeeded.into());
        let count = match (side, history.on_baseline) {
            (Side::Baseline, 0) => Some(&mut population.on_baseline),
            (Side::Baseline, 1) => Some(&mut population.returning),
            (Side::Candidate, _) if !history.on_candidate => Some(&mut population.on_candidate),
            _ => None,
        };
        if let Some(count) = count {
            *count = count.saturating_add(1);
        }
        match side {
            Side::Baseline => history.on_baseline = history.on_baseline.saturating_add(1),
            Side::Candidate => history.on_candidate = true,
        }
        history
    }

    pub fn population(&self, endpoint: EndpointIndex) -> Population {
        self.populations.get(endpoint).copied().unwrap_or_default()
    }

    /// Among how many users the evidence on `endpoint` must be shared out, if `user` may count
    /// more than once. `weight` is the candidate's share of the traffic.
    pub fn peers(&self, user: UserId, endpoint: EndpointIndex, weight: Weight) -> Option<u32> {
        let history = self.histories.get(&(user, endpoint))?;
        let population = self.population(endpoint);
        let is_closed = population.returning >= population.on_baseline.div_ceil(2).max(1);
        // The busiest user reaches the candidate first, so the others are expected before they come.
        let expected = weight.of(population.on_baseline.into()) as u32 / 2;
        (is_closed && history.successes >= REGULAR)
            .then(|| population.on_candidate.max(expected).max(1))
    }

    /// Forgets who has been on the candidate, since the next one picks other users.
    pub fn forget_candidate(&mut self) {
        let histories = self.histories.values_mut();
        histories.for_each(|history| history.on_candidate = false);
        let populations = self.populations.iter_mut();
        populations.for_each(|population| population.on_candidate = 0);
    }
}

/// How often one user may count where `needed` counts from all of its `peers` make a case.
pub(crate) fn share_of(needed: u32, peers: Option<u32>) -> u32 {
    peers.map_or(1, |peers| needed.div_ceil(peers))
}
