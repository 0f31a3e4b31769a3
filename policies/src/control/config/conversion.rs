//! Moves in-place instances between generations, a batch at a time.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    Config,
    capacity::Capacity,
    rollout::{Phase, Reach},
    roster::Instance,
};
use crate::{
    control::env::Env,
    protocol::{Lifecycle, Profile},
    values::{Generation, InstanceName, Labels, Role, Span, Weight, Zone},
};

/// An instance that is stuck on its way to the active generation holds up the next one this long.
const PATIENCE: Span = Span::from_secs(60);

/// A set of instances that can take over each other's traffic: a whole role, or its part in one
/// zone.
type Pool<'a> = (&'a Role, Option<&'a Zone>);

fn pools(instance: &Instance) -> [Pool<'_>; 2] {
    let profile = instance.profile();
    [(&profile.role, None), (&profile.role, Some(&profile.zone))]
}

/// The parts of the fleet that the stages so far must test and that this instance belongs to. A part
/// is what one stage selects of one role, and workers form parts of their own.
fn parts<'a>(
    reach: &'a Reach,
    profile: &'a Profile,
) -> impl Iterator<Item = (&'a Labels, &'a Role, bool)> {
    let is_worker = profile.address.is_none();
    let selectors = reach.naming(profile);
    selectors.map(move |selector| (&selector.0, &profile.role, is_worker))
}

/// How many live instances a pool has, and how many of them are between generations.
#[derive(Default)]
struct Load {
    size: u64,
    switching: u64,
}

/// The weight of one role's instances.
#[derive(Default)]
struct Carriers {
    all: u64,
    side_by_side: u64,
    chosen: u64,
}

impl Config {
    /// Picks the fewest in-place instances that carry `weight` in each role, together with the
    /// side-by-side ones that the rollout has reached. A stage that selects a part of the fleet,
    /// such as a zone, gets an instance there even if the earlier stages' ones carry its weight.
    ///
    /// Converted instances are picked first, so that a wider stage sends none back. Silent ones
    /// keep their place too, or a candidate that kills its instances would be given ever more.
    pub(super) fn choose(
        &self,
        is_converted: impl Fn(&InstanceName, &Instance) -> bool,
        reach: &Reach,
        weight: Weight,
        capacity: &Capacity,
    ) -> BTreeSet<&InstanceName> {
        let mut roles = BTreeMap::<&Role, Carriers>::new();
        let mut turns = BTreeMap::<Pool, u64>::new();
        let mut queue = Vec::new();
        let mut side_by_side = Vec::new();
        let active = self.ledger.active();
        for (name, instance) in self.roster.iter() {
            let profile = instance.profile();
            let is_converted = is_converted(name, instance) && !instance.has_left();
            if !instance.is_live() && !is_converted {
                continue;
            }
            let carriers = roles.entry(&profile.role).or_default();
            carriers.all += u64::from(profile.weight);
            match reach.rank(profile) {
                Some(rank) if profile.is_in_place() => {
                    // The instances that the latest stage selected are picked first, from each of
                    // its zones in turn.
                    let turn = turns.entry(pools(instance)[1]).or_default();
                    *turn += 1;
                    // One that cannot even load the active generation would reject any candidate.
                    let is_broken =
                        !is_converted && active.is_some_and(|one| instance.has_rejected(one));
                    let order = (!is_converted, is_broken, Reverse(rank), *turn);
                    queue.push((order, name, profile));
                }
                Some(_) => {
                    carriers.side_by_side += u64::from(profile.weight);
                    side_by_side.push(profile);
                }
                None => {}
            }
        }
        queue.sort_by_key(|(order, ..)| *order);
        let mut chosen = BTreeSet::new();
        if queue.is_empty() {
            return chosen;
        }
        let mut tested = BTreeSet::from_iter(side_by_side.iter().flat_map(|one| parts(reach, one)));
        for (_, name, profile) in &queue {
            // A converted instance with an address takes traffic, which a weight of 0 rules out.
            let may_convert = weight > Weight::ZERO || profile.address.is_none();
            if may_convert && parts(reach, profile).any(|part| !tested.contains(&part)) {
                tested.extend(parts(reach, profile));
                roles.entry(&profile.role).or_default().chosen += u64::from(profile.weight);
                chosen.insert(*name);
            }
        }
        queue.retain(|(_, name, _)| !chosen.contains(name));
        for ((is_new, ..), name, profile) in queue {
            let carriers = roles.entry(&profile.role).or_default();
            let total = carriers.all.max(*capacity.get(&profile.role).unwrap_or(&0));
            if carriers.chosen + if is_new { carriers.side_by_side } else { 0 } < weight.of(total) {
                carriers.chosen += u64::from(profile.weight);
                chosen.insert(name);
            }
        }
        chosen
    }

    /// Lists the in-place instances that should switch, each with the generation that it should
    /// hold.
    fn moves(&self) -> Vec<(&InstanceName, &Instance, Generation)> {
        let mut chosen = BTreeSet::new();
        if let Some(rollout) = self.ledger.candidacy() {
            let weight = match rollout.phase() {
                Phase::Quorum => Weight::FULL,
                _ => rollout.requested(),
            };
            let is_pinned = |_: &_, one: &Instance| one.record.pinned == Some(rollout.generation());
            chosen = self.choose(is_pinned, &rollout.reach(), weight, rollout.capacity());
            if self.is_held(rollout) {
                chosen.retain(|name| is_pinned(name, &self.roster[*name]));
            }
        }
        let mut moves = Vec::new();
        for (name, instance) in self.roster.in_place() {
            let candidate = self.ledger.candidate().filter(|_| chosen.contains(name));
            let place = candidate.or(self.ledger.active());
            if let Some(place) = place.filter(|place| instance.record.pinned != Some(*place)) {
                moves.push((name, instance, place));
            }
        }
        moves
    }

    /// Whether the instance counts as still switching, and so takes up room in a batch. One that
    /// moves to a candidate counts until it has passed its health window.
    fn is_switching(&self, instance: &Instance, env: &Env) -> bool {
        let Some(pinned) = instance.record.pinned.filter(|_| instance.is_live()) else {
            return false;
        };
        match instance.state_of(pinned) {
            Some(Lifecycle::HealthyAcked { .. } | Lifecycle::Rejected { .. }) => false,
            _ if self.ledger.candidate() == Some(pinned) => true,
            Some(Lifecycle::Applied { .. }) => false,
            _ => env.now - instance.pinned_at < PATIENCE,
        }
    }

    fn loads(&self, env: &Env) -> BTreeMap<Pool<'_>, Load> {
        let mut loads = BTreeMap::<Pool, Load>::new();
        for (_, instance) in self.roster.in_place().filter(|(_, one)| one.is_live()) {
            for pool in pools(instance) {
                let load = loads.entry(pool).or_default();
                load.size += 1;
                load.switching += u64::from(self.is_switching(instance, env));
            }
        }
        loads
    }

    /// Starts the moves that there is room for: a quarter of a pool at a time toward a candidate,
    /// half toward the active generation, and always at least one.
    pub(super) fn convert(&mut self, env: &Env) {
        if self.roster.in_place().next().is_none() {
            self.unconverted = 0;
            return;
        }
        if let Some(urgent) = self.ledger.urgent_candidate() {
            return self.convert_urgently(urgent, env);
        }
        let mut loads = self.loads(env);
        let moves = self.moves();
        let mut started = Vec::new();
        for &(name, instance, place) in &moves {
            let works = |status: &crate::protocol::GenerationStatus| {
                status.generation != place && status.state.is_healthy()
            };
            // No capacity is lost by moving an instance that serves nothing or is switching anyway.
            let is_free = !instance.is_live()
                || !instance.record.status.generations.iter().any(works)
                || self.is_switching(instance, env);
            let is_candidate = self.ledger.candidate() == Some(place);
            let share = if is_candidate { 4 } else { 2 };
            let is_full = |load: &Load| load.switching >= (load.size / share).max(1);
            let has_room = |pool| !loads.get(pool).is_some_and(is_full);
            if is_free || pools(instance).iter().all(has_room) {
                started.push((name.clone(), place));
                for pool in pools(instance).into_iter().filter(|_| !is_free) {
                    loads.entry(pool).or_default().switching += 1;
                }
            }
        }
        self.unconverted = (moves.len() - started.len()) as u64;
        for (name, place) in started {
            self.roster.pin(&name, place, &self.ledger, env);
        }
    }
}
