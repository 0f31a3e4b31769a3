//! Keeps each generation's holders up to date, at a cost that does not grow with their number.

use std::{collections::BTreeMap, sync::Arc};

use quorate_policies::values::Generation;
use rustc_hash::FxHashMap;

use super::{
    GenerationHolder,
    holders::{Class, Holders, Members},
};

#[derive(Default)]
pub struct HolderIndex {
    pub by_generation: BTreeMap<Generation, Holders>,
    /// Each holder's position in its class, keyed by the holder's address in memory, so that
    /// removing one needs no search.
    positions: FxHashMap<usize, usize>,
}

fn identity(holder: &Arc<GenerationHolder>) -> usize {
    Arc::as_ptr(holder).addr()
}

impl HolderIndex {
    pub fn insert(&mut self, generation: Generation, class: Class, holder: &Arc<GenerationHolder>) {
        let classes = &mut self.by_generation.entry(generation).or_default().0;
        let at = classes.partition_point(|(other, _)| *other < class);
        if classes.get(at).is_none_or(|(other, _)| *other != class) {
            classes.insert(at, (class, Members::new_sync()));
        }
        let members = &mut classes[at].1;
        self.positions.insert(identity(holder), members.len());
        members.push_back_mut(holder.clone());
    }

    pub fn remove(&mut self, generation: Generation, class: Class, holder: &Arc<GenerationHolder>) {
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
    use crate::table::{Instance, holders::Tier};

    #[test]
    fn after_any_changes_exactly_the_present_holders_can_be_picked_and_old_views_stand() {
        let instance = Instance::example();
        let holders: Vec<_> = (0..40)
            .map(|_| GenerationHolder::new(instance.clone()))
            .collect();
        let (generation, mut index) = (Generation::new(1), HolderIndex::default());
        let (mut random, mut classes) = (StdRng::seed_from_u64(84), [None; 40]);
        for _ in 0..500 {
            let view = index
                .by_generation
                .get(&generation)
                .cloned()
                .unwrap_or_default();
            let before = classes;
            let at = random.random_range(0..holders.len());
            match classes[at].take() {
                Some(class) => index.remove(generation, class, &holders[at]),
                None => {
                    let tier = [Tier::Near, Tier::Far, Tier::Unhealthy][random.random_range(0..3)];
                    let class = classes[at].insert(Class {
                        tier,
                        weight: random.random_range(1..3),
                    });
                    index.insert(generation, *class, &holders[at]);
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
