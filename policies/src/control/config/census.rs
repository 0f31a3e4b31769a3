//! Groups a config's instances by zone and condition, so that a large fleet can be shown in a few
//! rows.

use std::collections::BTreeMap;

use super::Config;
use crate::{
    protocol::{Census, Cohort, GenerationState, GenerationStatus},
    rollouts::{Budget, NoEvidence},
    values::{Generation, InstanceName},
};

impl Config {
    pub fn census(&self) -> Census {
        let mut cohorts = BTreeMap::<_, Vec<InstanceName>>::new();
        for (name, instance) in self.roster.iter().filter(|(_, one)| !one.has_left()) {
            let (live, status) = (instance.is_live(), &instance.record.status);
            let trouble = self.trouble(name, instance).filter(|_| live);
            let states = status.generations.iter();
            let states =
                states.map(|status| (status.generation, (status.state.name(), self.fault(status))));
            let condition = (
                &instance.profile().zone,
                live,
                status.presence,
                trouble.map(|concern| concern.reason),
                states.collect::<BTreeMap<_, _>>(),
            );
            cohorts.entry(condition).or_default().push(name.clone());
        }
        let cohorts = cohorts.into_iter().map(|(condition, instances)| {
            let (zone, live, presence, trouble, states) = condition;
            let states = states.into_iter();
            let generations = states.map(|(generation, (state, fault))| GenerationState {
                generation,
                state: state.to_owned(),
                fault,
            });
            Cohort {
                zone: zone.clone(),
                live,
                presence,
                trouble,
                generations: generations.collect(),
                instances,
            }
        });
        Census {
            cohorts: cohorts.collect(),
            attempts: self.roster.attempts(),
        }
    }

    /// What is wrong with a generation that an instance has applied.
    pub(super) fn fault(&self, status: &GenerationStatus) -> Option<NoEvidence> {
        let digest = self.ledger.digest(status.generation);
        if !status.state.is_applied() {
            None
        } else if digest.is_some_and(|digest| digest != status.digest) {
            Some(NoEvidence::WrongDigest)
        } else {
            (!status.state.is_healthy()).then_some(NoEvidence::Unhealthy)
        }
    }

    pub fn is_revoked(&self, generation: Generation) -> bool {
        self.ledger.revoked.contains_key(&generation)
    }

    pub fn budget(&self) -> Option<&Budget> {
        Some(&self.ledger.rollout.as_ref()?.plan().budget)
    }
}
