//! Decides whether an observation's user is its bucket key or its address.
//!
//! One client can invent a key for each request, so failures under keys that have never succeeded
//! belong to their address. But behind a balancer all users share an address, and each connection may
//! have a key of its own. There a new key is believed, on endpoints that the baseline serves.

use std::collections::{HashMap, HashSet};

use crate::protocol::{Observation, UserId};

/// Past this many keys or addresses, all are forgotten and learned again.
const KEPT: usize = 100_000;
/// An address that sends one in this many ordinary requests is a balancer.
const BALANCER: u64 = 16;

#[derive(Debug, Clone, Default)]
pub(super) struct Identities {
    succeeded: HashSet<UserId>,
    by_address: HashMap<UserId, u64>,
    total: u64,
}

impl Identities {
    /// Learns from a success, or from any observation of the baseline.
    pub fn learn(&mut self, observation: &Observation) {
        if self.succeeded.len().max(self.by_address.len()) >= KEPT {
            *self = Self::default();
        }
        if observation.reply.is_success() && !observation.user.is_connection() {
            self.succeeded.insert(observation.user);
        }
        *self.by_address.entry(observation.address).or_default() += 1;
        self.total += 1;
    }

    pub fn user(&self, observation: &Observation, is_endpoint_known: bool) -> UserId {
        let sent = self.by_address.get(&observation.address).copied();
        let is_balancer = sent.is_some_and(|sent| sent * BALANCER >= self.total);
        let is_believed = self.succeeded.contains(&observation.user)
            || is_balancer && is_endpoint_known
            // With nothing to go by, a total failure must still be a breach.
            || self.total < BALANCER;
        match is_believed {
            true => observation.user,
            false => observation.address,
        }
    }
}
