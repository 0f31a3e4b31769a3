//! Follows the instances that serve the judged generation: how warm each is, and whether routers
//! eject it. An ejection hides an instance's errors, so it must count in their place.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    protocol::Observation,
    rollouts::Finding,
    values::{InstanceName, RouterName, Span, Timestamp, Zone},
};

const MOST_INSTANCES: usize = 50_000;
/// An ejection that no success or further ejection follows is forgotten after this long.
const REMEMBERED: Span = Span::from_secs(15);
/// An instance that is still being ejected after this long has returned twice, and failed each time.
const AGAIN_AFTER: Span = Span::from_secs(18);

#[derive(Debug, Clone)]
struct Ejected {
    zone: Zone,
    first: Timestamp,
    last: Timestamp,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Instances {
    /// Each instance's requests so far, by router.
    served: BTreeMap<InstanceName, BTreeMap<RouterName, u32>>,
    /// Those that have not succeeded since.
    ejected: BTreeMap<InstanceName, Ejected>,
    baseline_ejected_at: Option<Timestamp>,
}

impl Instances {
    /// Notes an attempt of the judged generation, and returns how many its instance has had.
    pub fn add(&mut self, observation: &Observation, router: &RouterName, now: Timestamp) -> u32 {
        let name = &observation.instance;
        if self.served.len() >= MOST_INSTANCES && !self.served.contains_key(name) {
            return observation.nth;
        }
        if observation.ejected {
            let (zone, first, last) = (observation.zone.clone(), now, now);
            let ejected = self.ejected.entry(name.clone());
            ejected.or_insert(Ejected { zone, first, last }).last = now;
        } else if observation.reply.is_success() {
            self.ejected.remove(name);
        }
        let by_router = self.served.entry(name.clone()).or_default();
        by_router.insert(router.clone(), observation.nth);
        by_router
            .values()
            .fold(0, |sum, nth| sum.saturating_add(*nth))
    }

    /// The baseline suffers ejections or an outage, which excuses the judged generation's.
    pub fn excuse_ejections(&mut self, now: Timestamp) {
        self.baseline_ejected_at = Some(now);
        self.ejected.clear();
    }

    /// A finding if more instances are ejected than a quorum can spare. With `is_lasting`, only those
    /// count that were let back in and failed again.
    pub fn finding(&self, is_lasting: bool, now: Timestamp) -> Option<Finding> {
        let is_recent = |at: Timestamp| now - at <= REMEMBERED;
        let counts = |ejected: &Ejected| {
            is_recent(ejected.last) && (!is_lasting || ejected.last - ejected.first >= AGAIN_AFTER)
        };
        let ejected: Vec<_> = self.ejected.iter().filter(|(_, one)| counts(one)).collect();
        let (count, all) = (ejected.len(), self.served.len());
        if count * 5 <= all || self.baseline_ejected_at.is_some_and(is_recent) {
            return None;
        }
        let zones: BTreeSet<_> = ejected.iter().map(|(_, one)| one.zone.clone()).collect();
        Some(Finding {
            summary: format!(
                "routers eject {count} of its {all} instances, such as {}, for errors in a row",
                ejected.first()?.0
            ),
            zones: zones.into_iter().take(3).collect(),
            ..Finding::default()
        })
    }
}
