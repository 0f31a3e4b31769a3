//! Works out the share of traffic that a generation gets from the instances that hold it. For
//! example, a candidate that one of four equal instances holds gets at most 25%, whatever was
//! requested.

use std::collections::BTreeMap;

use super::{Config, rollout::Rollout, roster::Instance};
use crate::{
    control::env::Env,
    protocol::{Lifecycle, Outgoing},
    rollouts::{Group, Membership},
    values::{Generation, InstanceName, Role, Weight},
};

/// Traffic weight by role.
pub(super) type Capacity = BTreeMap<Role, u64>;

/// The bounds that the fleet puts on a candidate's weight.
pub(super) struct Bounds {
    /// The least weight. In-place instances serve nothing else once they are converted, so their
    /// share of the traffic must go to the candidate.
    floor: Weight,
    /// The greatest weight. It is the holders' share of the capacity in the role where that is
    /// smallest.
    ceiling: Weight,
    scarcest: Option<Role>,
}

impl Bounds {
    pub fn clamp(&self, requested: Weight) -> Weight {
        requested.max(self.floor).min(self.ceiling)
    }

    /// Says why the effective weight differs from the requested one, if it does.
    pub fn explain(&self, requested: Weight) -> Option<String> {
        let effective = self.clamp(requested);
        if effective > requested {
            return Some(format!(
                "converted in-place instances are {} of the fleet's capacity",
                self.floor
            ));
        }
        (effective < requested).then(|| match &self.scarcest {
            Some(role) => {
                format!("capped: the candidate's holders are {effective} of role {role}'s capacity")
            }
            None => "no member takes traffic through a router".to_owned(),
        })
    }
}

impl Config {
    /// Starts `capacity` from the members' weights, and raises it wherever the live instances weigh
    /// more.
    pub(super) fn measure(&self, membership: &Membership, capacity: &mut Capacity) {
        if capacity.is_empty() {
            for member in membership.within(&Group::Weight) {
                *capacity.entry(member.role.clone()).or_default() += u64::from(member.weight);
            }
        }
        for (role, live) in traffic_weight(self.roster.iter(), |_, instance| instance.is_live()) {
            if membership.roles.contains(role) {
                let greatest = capacity.entry(role.clone()).or_default();
                *greatest = live.max(*greatest);
            }
        }
    }

    pub(super) fn bounds(
        &self,
        capacity: &Capacity,
        holds: impl Fn(&InstanceName, &Instance) -> bool,
    ) -> Bounds {
        let holders = traffic_weight(self.roster.iter(), &holds);
        let converted = traffic_weight(self.roster.in_place(), &holds);
        let share = |role, total| Weight::ratio(*holders.get(role).unwrap_or(&0), total);
        let shares = capacity
            .iter()
            .map(|(role, total)| (share(role, *total), role));
        let scarcest = shares.min();
        Bounds {
            floor: Weight::ratio(converted.values().sum(), capacity.values().sum()),
            ceiling: scarcest.map_or(Weight::ZERO, |(share, _)| share),
            scarcest: scarcest.map(|(_, role)| role.clone()),
        }
    }

    /// The bounds that follow from the instances that serve the candidate at present.
    pub(super) fn present_bounds(&self, capacity: &Capacity, candidate: Generation) -> Bounds {
        self.bounds(capacity, |_, instance| {
            instance.may_hold(candidate) && instance.serves(candidate)
        })
    }

    pub(super) fn reweigh(&mut self, env: &Env) {
        // A first release takes no traffic until it is active.
        let (Some(rollout), Some(_)) = (self.ledger.candidacy(), self.ledger.active()) else {
            return;
        };
        let mut capacity = rollout.capacity().clone();
        self.measure(&self.membership, &mut capacity);
        let effective = match self.ledger.urgent_candidate() {
            // No loss of instances gives traffic back to the generation that an emergency replaced.
            Some(_) => self.urgent_weight(rollout, env).max(rollout.effective()),
            None => self
                .present_bounds(&capacity, rollout.generation())
                .clamp(rollout.requested()),
        };
        if let Some(rollout) = self.ledger.rollout_mut() {
            rollout.reweigh(effective, capacity);
        }
    }

    /// Keeps the outgoing generation routable while some instance holds it and not the active one.
    /// While the active one's holders would get more than twice their usual load, the outgoing one
    /// serves the overflow.
    pub(super) fn next_outgoing(&self) -> Option<Outgoing> {
        let (generation, active) = (self.ledger.outgoing()?, self.ledger.active()?);
        let is_relieved = |next: &Rollout| !next.is_urgent() || next.effective() == Weight::FULL;
        if self.ledger.is_urgent(generation) && !self.ledger.candidacy().is_none_or(is_relieved) {
            // One emergency follows another, whose switch must stay on until the next one has loaded.
            let spill = Weight::FULL;
            return Some(Outgoing { generation, spill });
        }
        let sum = |counts: &dyn Fn(&Instance) -> bool| {
            let weights = traffic_weight(self.roster.iter(), |_, instance| counts(instance));
            weights.values().sum::<u64>()
        };
        let behind = sum(&|instance| instance.serves(generation) && !instance.serves(active));
        let ahead = sum(&|instance| instance.serves(active));
        // An instance may have stopped its predecessor just before a rollback, and its report of
        // that may still be on its way. Only an ACK from after the rollback rules this out.
        let may_be_behind = sum(&|instance| {
            let is_outdated = matches!(
                instance.state_of(active),
                Some(Lifecycle::HealthyAcked { ack }) if ack.rollout_epoch != self.ledger.rollout_epoch
            );
            instance.profile().stops_predecessor && instance.serves(generation) && is_outdated
        });
        (behind + may_be_behind > 0).then(|| Outgoing {
            generation,
            spill: Weight::ratio(behind.saturating_sub(ahead), behind + ahead),
        })
    }
}

pub(super) fn traffic_weight<'a>(
    instances: impl IntoIterator<Item = (&'a InstanceName, &'a Instance)>,
    counts: impl Fn(&InstanceName, &Instance) -> bool,
) -> BTreeMap<&'a Role, u64> {
    let mut sums = BTreeMap::new();
    for (name, instance) in instances {
        let profile = instance.profile();
        if profile.address.is_some() && counts(name, instance) {
            *sums.entry(&profile.role).or_default() += u64::from(profile.weight);
        }
    }
    sums
}
