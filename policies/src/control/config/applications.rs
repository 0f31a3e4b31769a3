//! Sums up for `quorate status` how the fleet's applications start and exit.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Config, quorum_count::CONCERNS_SHOWN};
use crate::{
    protocol::{FleetExits, Lifecycle, Starts},
    rollouts::NoEvidence,
};

impl Config {
    pub(super) fn fleet_exits(&self) -> Vec<FleetExits> {
        let live = self.roster.iter().filter(|(_, one)| one.is_live());
        let mut reported: Vec<_> = live
            .flat_map(|(name, one)| {
                let held = one.record.status.generations.iter();
                held.filter(|status| !status.ends.is_empty())
                    .map(move |status| (name, status))
            })
            .collect();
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
        let concerned = self.roster.iter();
        let concerned =
            concerned.filter(|(_, one)| one.is_live() && one.profile().stops_predecessor);
        for (name, instance) in concerned {
            if instance.has_rejected(active) {
                starts.failed += 1;
                if starts.failures.len() < CONCERNS_SHOWN {
                    starts
                        .failures
                        .push(self.concern(name, NoEvidence::Rejected, active));
                }
            } else if !instance.state_of(active).is_some_and(Lifecycle::is_applied) {
                starts.pending += 1;
            }
        }
        starts
    }
}
