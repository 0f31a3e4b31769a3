//! Sums up for `quorate status` how the fleet's applications start and exit.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Config, quorum_count::CONCERNS_SHOWN};
use crate::{
    protocol::{FleetExits, Starts},
    rollouts::NoEvidence,
};

impl Config {
    pub(super) fn fleet_exits(&self) -> Vec<FleetExits> {
        let mut reported = Vec::new();
        for (name, instance) in self.roster.live() {
            let held = instance.record.status.generations.iter();
            let exited = held.filter(|status| !status.ends.is_empty());
            reported.extend(exited.map(|status| (name, status)));
        }
        // The worst instance of each generation comes first, and so gives the sum its cause.
        reported.sort_by_key(|(_, status)| Reverse((status.ends.exits, status.ends.worker_exits)));
        let mut sums = BTreeMap::new();
        for (name, status) in reported {
            let add = |sum: &mut FleetExits| {
                let ends = &mut sum.ends;
                sum.instances += 1;
                ends.exits = ends.exits.saturating_add(status.ends.exits);
                ends.worker_exits = ends.worker_exits.saturating_add(status.ends.worker_exits);
            };
            let first = || FleetExits {
                generation: status.generation,
                instances: 1,
                worst: name.clone(),
                ends: status.ends.clone(),
            };
            sums.entry(status.generation)
                .and_modify(add)
                .or_insert_with(first);
        }
        sums.into_values().collect()
    }

    pub(super) fn starts(&self) -> Starts {
        let mut starts = Starts {
            is_weighed: self.roster.news_at().is_none(),
            ..Starts::default()
        };
        let Some(active) = self.ledger.active() else {
            return starts;
        };
        let live = self.roster.live();
        for (name, instance) in live.filter(|(_, one)| one.profile().stops_predecessor) {
            if instance.has_rejected(active) {
                starts.failed += 1;
                if starts.failures.len() < CONCERNS_SHOWN {
                    let concern = self.concern(name, NoEvidence::Rejected, active);
                    starts.failures.push(concern);
                }
            } else if !instance.has_applied(active) {
                starts.pending += 1;
            }
        }
        starts
    }
}
