//! Works out each instance's assignment from the part of the ledger that all of them share.

use super::{Config, ledger::Ledger, rollout::Reach, roster::Instance, table};
use crate::{
    control::env::Env,
    protocol::{Assigned, Assignment, Goal, Refusal},
    values::{BootId, Generation, InstanceName, MembershipEpoch, Revision, RolloutEpoch},
};

/// The part of the ledger that assignments are made from. Instances are woken only when this
/// changes, so a new weight disturbs none of them.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Directive {
    membership_epoch: MembershipEpoch,
    rollout_epoch: RolloutEpoch,
    active: Option<Generation>,
    candidate: Option<(Generation, Reach)>,
    /// Generations on their way out. An instance that holds one keeps it, but no instance starts
    /// one.
    leaving: Vec<Generation>,
    predecessor: Option<Generation>,
    /// Whether a breach would still roll back to the predecessor, which must then be running.
    is_in_guard: bool,
    /// The candidate, if it is urgent and has started.
    urgent: Option<Generation>,
    /// No router sends requests to a generation before this one.
    mandatory: Option<Generation>,
}

impl From<&Ledger> for Directive {
    fn from(ledger: &Ledger) -> Self {
        let lingering = ledger.lingering.keys().rev().copied();
        Self {
            membership_epoch: ledger.membership_epoch,
            rollout_epoch: ledger.rollout_epoch,
            active: ledger.active(),
            candidate: ledger
                .candidacy()
                .map(|one| (one.generation(), one.reach())),
            leaving: ledger.outgoing().into_iter().chain(lingering).collect(),
            predecessor: ledger.predecessor().map(|target| target.generation),
            urgent: ledger.urgent_candidate(),
            mandatory: table::routing(ledger).mandatory(),
            is_in_guard: ledger.is_in_guard(),
        }
    }
}

impl Directive {
    /// The candidate, if it is meant for the instance, and whether the rollout has reached it.
    fn candidate_for(&self, instance: &Instance) -> Option<(Generation, bool)> {
        let (generation, reach) = self.candidate.as_ref()?;
        let profile = instance.profile();
        profile
            .matches(&reach.target)
            .then(|| (*generation, reach.rank(profile).is_some()))
    }

    /// The generations that the instance should know of, most important first, each with whether
    /// to apply it if there is room.
    fn wishes(&self, instance: &Instance, current: Option<Generation>) -> Vec<(Generation, bool)> {
        // A worker acts on whatever it applies, so it keeps no old generation running.
        let is_routed = instance.profile().address.is_some();
        let applies_active = is_routed || self.urgent.is_none();
        let mut wishes = Vec::from_iter(current.map(|current| (current, true)));
        wishes.extend(self.active.map(|active| (active, applies_active)));
        wishes.extend(self.candidate_for(instance));
        let leaving = self.leaving.iter().copied();
        let held = leaving.filter(|one| is_routed && instance.has_applied(*one));
        wishes.extend(held.map(|generation| (generation, true)));
        wishes.extend(self.predecessor.map(|generation| (generation, is_routed)));
        wishes
    }
}

impl Config {
    /// The revision at which the instance's assignment last changed.
    pub fn assigned_at(&self, name: &InstanceName) -> Option<Revision> {
        Some(self.roster.get(name)?.assigned_at.max(self.directed_at))
    }

    pub fn assignment(
        &self,
        name: &InstanceName,
        boot: &BootId,
        env: &Env,
    ) -> Result<Assignment, Refusal> {
        self.check_not_frozen()?;
        let unknown = || Refusal::WrongState(format!("{name} is not registered: report again"));
        let (instance, directive) = (self.roster.get(name).ok_or_else(unknown)?, &self.directive);
        if instance.record.boot != *boot {
            return Err(Refusal::Superseded(instance.record.boot.clone()));
        }
        Ok(Assignment {
            version: env.version_at(instance.assigned_at.max(self.directed_at)),
            membership_epoch: directive.membership_epoch,
            rollout_epoch: directive.rollout_epoch,
            active: directive.active,
            current: self.current_for(instance),
            generations: self.generations_for(instance, env),
            drain_confirmed: instance.record.drain_confirmed,
            lease_ms: env.settings.lease.millis(),
            enclosure: None,
        })
    }

    /// The generation that the instance runs unstamped requests on.
    fn current_for(&self, instance: &Instance) -> Option<Generation> {
        let active = self.directive.active;
        if instance.profile().is_in_place() {
            let is_retained = |pinned: &Generation| self.ledger.retained.contains_key(pinned);
            return instance.record.pinned.filter(is_retained).or(active);
        }
        // A first release is current before it is active, since there is nothing else to serve.
        // After a restore an instance may already be serving something, so it gets no current
        // generation and keeps what it has.
        let is_first = self.ledger.confirmed.is_none();
        let candidate = self.directive.candidate_for(instance);
        self.directive.urgent.or(active).or(candidate
            .and_then(|(generation, is_reached)| (is_first && is_reached).then_some(generation)))
    }

    /// Returns the goal for a generation that `instance` has room to run. An instance that stops old
    /// generations gets them on standby, so that their timers and consumers do not run for ever.
    fn running_goal(&self, instance: &Instance, generation: Generation, env: &Env) -> Goal {
        let (directive, profile) = (&self.directive, instance.profile());
        let is_predecessor = directive.predecessor == Some(generation);
        let pin_for = if !profile.stops_predecessor || profile.is_in_place() {
            return Goal::Apply;
        } else if Some(generation) < directive.mandatory {
            // Its background work must not go on doing what the emergency is meant to stop.
            env.settings.lease
        } else if is_predecessor && !directive.is_in_guard {
            env.routers.longest_pin(&self.name)
        } else if !is_predecessor && directive.leaving.contains(&generation) {
            // It cannot be required any more, so it is needed only until routers have heard that.
            env.settings.lease
        } else {
            return Goal::Apply;
        };
        let pin_for_ms = pin_for.millis();
        Goal::Standby { pin_for_ms }
    }

    /// Applies as many of the wished generations as the instance has room for, and stages the rest.
    fn generations_for(&self, instance: &Instance, env: &Env) -> Vec<Assigned> {
        let current = self.current_for(instance);
        let mut room = if instance.profile().is_in_place() {
            current.iter().count()
        } else {
            instance.profile().max_generations.into()
        };
        let mut generations: Vec<Assigned> = Vec::new();
        for (generation, wants_applied) in self.directive.wishes(instance, current) {
            if generations.iter().any(|one| one.generation == generation) {
                continue;
            }
            let Some(retained) = self.ledger.retained.get(&generation) else {
                continue;
            };
            let applies = wants_applied && room > 0;
            room -= usize::from(applies);
            generations.push(Assigned {
                generation,
                digest: retained.content.digest,
                goal: match applies {
                    true => self.running_goal(instance, generation, env),
                    false => Goal::Stage,
                },
                health_window_ms: retained.health_window.millis(),
            });
        }
        generations
    }
}
