//! The holders of each generation, arranged so that a pick need not look at them all.

use std::sync::Arc;

use rpds::VectorSync;

use super::{GenerationHolder, window};

/// How many random draws a pick makes before it falls back to looking at every holder.
const DRAWS: usize = 12;
/// In a class with more holders, a thread first tries for an idle one in its [`window`].
const FEW: usize = 256;
/// The window is widened after this many busy holders in a row.
const WINDOW_DRAWS: usize = 6;

/// Ranks holders by health and zone. A later tier serves only when no earlier one can.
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
pub type Members = VectorSync<Arc<GenerationHolder>>;

/// The holders of one generation, in classes that are sorted by tier.
#[derive(Clone, Default)]
pub struct Holders(pub(super) Vec<(Class, Members)>);

impl Holders {
    pub fn count(&self) -> usize {
        self.0.iter().map(|(_, members)| members.len()).sum()
    }

    /// Weighted least-request: the less loaded of two holders drawn by weight.
    pub fn pick(
        &self,
        usable: impl Fn(&Arc<GenerationHolder>) -> bool,
    ) -> Option<&Arc<GenerationHolder>> {
        let tiers = || self.0.chunk_by(|one, next| one.0.tier == next.0.tier);
        let unejected = |holder: &Arc<GenerationHolder>| !holder.ejected.is_set() && usable(holder);
        tiers()
            .find_map(|tier| pick_within(tier, unejected))
            .or_else(|| tiers().find_map(|tier| pick_within(tier, &usable)))
    }
}

fn pick_within(
    tier: &[(Class, Members)],
    usable: impl Fn(&Arc<GenerationHolder>) -> bool,
) -> Option<&Arc<GenerationHolder>> {
    let share =
        |(class, members): &(Class, Members)| u64::from(class.weight) * members.len() as u64;
    let total: u64 = tier.iter().map(share).sum();
    let draw = |among_many: Option<fn(usize) -> usize>| {
        let mut point = rand::random_range(0..total);
        let (class, members) = tier.iter().find(|class| {
            let beyond = point.checked_sub(share(class));
            point = beyond.unwrap_or(point);
            beyond.is_none()
        })?;
        let weight = u64::from(class.weight);
        let place = match among_many.filter(|_| members.len() > FEW) {
            Some(place_among) => place_among(members.len()),
            None => (point / weight) as usize,
        };
        Some((members.get(place)?, weight))
    };
    if tier.iter().any(|(_, members)| members.len() > FEW) {
        let mut near = (0..=WINDOW_DRAWS).filter_map(|tried| {
            let place = if tried < WINDOW_DRAWS {
                window::next
            } else {
                window::widen
            };
            Some(draw(Some(place))?.0)
        });
        if let Some(idle) = near.find(|near| near.instance.in_flight() == 0 && usable(near)) {
            return Some(idle);
        }
    }
    let mut drawn = (0..DRAWS)
        .filter_map(|_| draw(None))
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

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet, VecDeque};

    use super::*;
    use crate::table::Instance;

    const FLEET: usize = 2000;

    fn fleet() -> Holders {
        let members = (0..FLEET).map(|_| GenerationHolder::new(Instance::example()));
        let (tier, weight) = (Tier::Near, 1);
        Holders(vec![(Class { tier, weight }, members.collect())])
    }

    #[test]
    fn a_large_idle_fleet_is_used_a_few_at_a_time_and_all_alike_in_the_end() {
        let holders = fleet();
        let shares = |picks: usize| {
            let mut shares = HashMap::<_, u64>::new();
            for _ in 0..picks {
                let picked = holders.pick(|_| true).unwrap();
                *shares.entry(Arc::as_ptr(picked)).or_default() += 1;
            }
            shares
        };
        assert!(shares(1000).len() < 64);
        let two_rounds = shares(2 * FLEET * window::TURNS_PER_STEP as usize);
        assert_eq!(two_rounds.len(), FLEET);
        assert!(two_rounds.values().all(|share| (192..320).contains(share)));
    }

    #[test]
    fn a_steady_load_stays_on_about_as_many_holders_as_it_has_requests_in_flight() {
        let holders = fleet();
        let (mut in_flight, mut used) = (VecDeque::new(), HashSet::new());
        for _ in 0..5000 {
            let picked = holders.pick(|_| true).unwrap();
            used.insert(Arc::as_ptr(picked));
            in_flight.push_front(picked.instance.enter());
            in_flight.truncate(100);
        }
        assert!((100..300).contains(&used.len()), "{}", used.len());
    }

    #[test]
    fn requests_that_last_spread_beyond_the_window() {
        let holders = fleet();
        let picks = (0..FLEET).map(|_| holders.pick(|_| true).unwrap().instance.enter());
        let _in_flight: Vec<_> = picks.collect();
        let members = holders.0[0].1.iter();
        let busy = members.filter(|holder| holder.instance.in_flight() > 0);
        assert!(busy.count() > FLEET / 2);
    }
}
