//! Picks a bounded sample of one generation's attempts, and keeps the latest for the promoter.
//!
//! The choice never depends on how an attempt ended, so the sample's rates are the true ones. It
//! favours rare endpoints, zones and users over busy ones.

use std::collections::VecDeque;

use crate::{
    protocol::{Batch, Observation, UserId},
    requests::users::EndpointIndex,
    values::{Span, Timestamp, Zone},
};

/// The limits below hold for each slot of this length.
const SLOT: Span = Span::from_millis(250);
const PER_USER_AND_ENDPOINT: u8 = 4;
const PER_ENDPOINT_AND_ZONE: u8 = 64;
/// Past this many, only the first few of each zone and the first of each endpoint are taken.
const PLENTY: usize = 256;
const PER_ZONE_REGARDLESS: u8 = 8;
const MOST: usize = 512;
const KEPT: usize = 1024;
/// Counters are shared by hash. A collision only makes the sample a little smaller.
const COUNTER_BITS: u32 = 12;

#[derive(Debug, Clone, Default)]
pub(super) struct Log {
    slot_opened: Timestamp,
    taken: usize,
    counters: Vec<u8>,
    kept: VecDeque<(Timestamp, Observation)>,
    /// How many observations there have been, and how many of them have been reported.
    count: u64,
    reported: u64,
}

impl Log {
    /// Whether the sample has room for an attempt, which then uses that room up.
    pub fn takes(
        &mut self,
        user: UserId,
        endpoint: EndpointIndex,
        zone: &Zone,
        now: Timestamp,
    ) -> bool {
        if now - self.slot_opened >= SLOT || self.counters.is_empty() {
            (self.slot_opened, self.taken) = (now, 0);
            self.counters.clear();
            self.counters.resize(1 << COUNTER_BITS, 0);
        }
        let mix = |hash: u32, more: u32| (hash.rotate_left(5) ^ more).wrapping_mul(0x9e37_79b9);
        let zone = zone.as_str().bytes().map(u32::from).fold(1, mix);
        let endpoint = endpoint as u32;
        let places = [mix(user.0, endpoint), mix(zone, endpoint), zone]
            .map(|hash| (hash >> (u32::BITS - COUNTER_BITS)) as usize);
        let [of_user, of_endpoint, of_zone] = places.map(|place| self.counters[place]);
        let has_room = of_zone < PER_ZONE_REGARDLESS
            || of_endpoint == 0
            || of_endpoint < PER_ENDPOINT_AND_ZONE && self.taken < PLENTY;
        let takes = has_room && of_user < PER_USER_AND_ENDPOINT && self.taken < MOST;
        if takes {
            self.taken += 1;
            for place in places {
                self.counters[place] = self.counters[place].saturating_add(1);
            }
        }
        takes
    }

    pub fn push(&mut self, observation: Observation, now: Timestamp) {
        if self.kept.len() == KEPT {
            self.kept.pop_front();
        }
        self.kept.push_back((now, observation));
        self.count += 1;
    }

    /// The newest observations that have not been reported, at most `most` of them.
    pub fn report(&mut self, most: usize, now: Timestamp) -> Batch {
        let unreported = self.count - std::mem::replace(&mut self.reported, self.count);
        let length = (unreported as usize).min(self.kept.len()).min(most);
        let aged = |(at, observation): &(Timestamp, Observation)| Observation {
            age_ms: (now - *at).millis().try_into().unwrap_or(u32::MAX),
            ..observation.clone()
        };
        let newest = self.kept.range(self.kept.len() - length..);
        Batch {
            first: self.count - length as u64,
            observations: newest.map(aged).collect(),
        }
    }

    /// Forgets all but the latest `most` observations.
    pub fn keep(&mut self, most: usize) {
        self.kept.drain(..self.kept.len().saturating_sub(most));
    }

    pub fn report_again(&mut self) {
        self.reported = 0;
    }
}
