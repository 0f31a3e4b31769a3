//! The holders of each generation, arranged so that neither a pick nor a change looks at them all.

use std::{collections::BTreeMap, sync::Arc};

use quorate_policies::Generation;
use rpds::VectorSync;
use rustc_hash::FxHashMap;

use super::Holder;

/// Random draws before a pick falls back to looking at every holder.
const DRAWS: usize = 12;

/// A later tier serves only when no earlier one can.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Near,
    Far,
    Unhealthy,
}

/// Holders that are equally likely to be drawn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub tier: Tier,
    pub weight: u32,
}

/// A persistent vector: a copy shares all but what later changes.
type Members = VectorSync<Arc<Holder>>;

/// Of one generation.
#[derive(Clone, Default)]
pub struct Holders(Vec<(Class, Members)>);

impl Holders {
    pub fn count(&self) -> usize {
        self.0.iter().map(|(_, members)| members.len()).sum()
    }

    /// Weighted least-request: the less loaded of two holders drawn by weight.
    pub fn pick(&self, usable: impl Fn(&Arc<Holder>) -> bool) -> Option<&Arc<Holder>> {
        let tiers = || self.0.chunk_by(|one, next| one.0.tier == next.0.tier);
        let unejected = |holder: &Arc<Holder>| !holder.ejected.holds() && usable(holder);
        tiers()
            .find_map(|tier| pick_within(tier, unejected))
            .or_else(|| tiers().find_map(|tier| pick_within(tier, &usable)))
    }
}

fn pick_within(
    tier: &[(Class, Members)],
    usable: impl Fn(&Arc<Holder>) -> bool,
) -> Option<&Arc<Holder>> {
    let share =
        |(class, members): &(Class, Members)| u64::from(class.weight) * members.len() as u64;
    let total: u64 = tier.iter().map(share).sum();
    let draw = || {
        let mut point = rand::random_range(0..total);
        let (class, members) = tier.iter().find(|class| {
            let beyond = point.checked_sub(share(class));
            point = beyond.unwrap_or(point);
            beyond.is_none()
        })?;
        let weight = u64::from(class.weight);
        Some((members.get((point / weight) as usize)?, weight))
    };
    let mut drawn = (0..DRAWS)
        .filter_map(|_| draw())
        .filter(|(holder, _)| usable(holder));
    let Some((first, first_weight)) = drawn.next() else {
        let all = tier.iter().flat_map(|(_, members)| members);
        let usable = all.filter(|holder| usable(holder));
        return usable.min_by_key(|holder| holder.instance.in_flight());
    };
    let load = u64::from(first.instance.in_flight());
    if load == 0 {
        return Some(first);
    }
    let second = drawn
        .take(3)
        .find(|(second, _)| !Arc::ptr_eq(second, first));
    let lighter = second.filter(|(second, weight)| {
        u64::from(second.instance.in_flight()) * first_weight < load * weight
    });
    Some(lighter.map_or(first, |(second, _)| second))
}

/// Keeps [`Holders`] up to date, one holding at a time.
#[derive(Default)]
pub struct Shelves {
    pub by_generation: BTreeMap<Generation, Holders>,
    /// Each holder's index in its class, by the holder's address in memory.
    positions: FxHashMap<usize, usize>,
}

fn identity(holder: &Arc<Holder>) -> usize {
    Arc::as_ptr(holder).addr()
}

impl Shelves {
    pub fn insert(&mut self, generation: Generation, class: Class, holder: &Arc<Holder>) {
        let classes = &mut self.by_generation.entry(generation).or_default().0;
        let at = classes.partition_point(|(other, _)| *other < class);
        if classes.get(at).is_none_or(|(other, _)| *other != class) {
            classes.insert(at, (class, Members::new_sync()));
        }
        let members = &mut classes[at].1;
        self.positions.insert(identity(holder), members.len());
        members.push_back_mut(holder.clone());
    }

    pub fn remove(&mut self, generation: Generation, class: Class, holder: &Arc<Holder>) {
        let Some(position) = self.positions.remove(&identity(holder)) else {
            return;
        };
        let classes = &mut self.by_generation.entry(generation).or_default().0;
        let at = classes.partition_point(|(other, _)| *other < class);
        let members = &mut classes[at].1;
        if let Some(last) = members.last().filter(|last| !Arc::ptr_eq(last, holder)) {
            self.positions.insert(identity(last), position);
            members.set_mut(position, last.clone());
        }
        members.drop_last_mut();
        if members.is_empty() {
            classes.remove(at);
        }
        if classes.is_empty() {
            self.by_generation.remove(&generation);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::table::Instance;

    #[test]
    fn after_any_changes_exactly_the_present_holders_can_be_picked_and_old_views_stand() {
        let endpoint = r#"{"boot":"b","address":"a:1","zone":"z","role":"r","weight":1,"holds":[],"lapsed":false}"#;
        let instance = Instance::new(
            &"web".parse().unwrap(),
            &serde_json::from_str(endpoint).unwrap(),
        );
        let holders: Vec<_> = (0..40).map(|_| Holder::new(instance.clone())).collect();
        let (generation, mut shelves) = (Generation::new(1), Shelves::default());
        let (mut random, mut classes) = (StdRng::seed_from_u64(84), [None; 40]);
        for _ in 0..500 {
            let view = shelves
                .by_generation
                .get(&generation)
                .cloned()
                .unwrap_or_default();
            let before = classes;
            let at = random.random_range(0..holders.len());
            match classes[at].take() {
                Some(class) => shelves.remove(generation, class, &holders[at]),
                None => {
                    let tier = [Tier::Near, Tier::Far, Tier::Unhealthy][random.random_range(0..3)];
                    let class = classes[at].insert(Class {
                        tier,
                        weight: random.random_range(1..3),
                    });
                    shelves.insert(generation, *class, &holders[at]);
                }
            }
            assert_eq!(view.count(), before.iter().flatten().count());
            for (holder, class) in holders.iter().zip(before) {
                let picked = view.pick(|other| Arc::ptr_eq(other, holder));
                assert_eq!(picked.is_some(), class.is_some());
            }
        }
    }
}
