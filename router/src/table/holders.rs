//! The holders of each generation, arranged so that a pick need not look at them all.

use std::{cell::Cell, sync::Arc};

use rpds::VectorSync;

use super::Holder;

/// Random draws before a pick falls back to looking at every holder.
const DRAWS: usize = 12;
/// In a larger fleet, a thread first tries for an idle holder among this many neighbours. Drawn from
/// all, nearly every request would meet a connection that is cold, or closed by now.
const WINDOW: usize = 256;
const WINDOW_DRAWS: usize = 6;
/// The window moves on by one holder after this many draws, so all have the same share in the end.
const DRAWS_PER_STEP: u64 = 128;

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
pub type Members = VectorSync<Arc<Holder>>;

/// Of one generation.
#[derive(Clone, Default)]
pub struct Holders(pub(super) Vec<(Class, Members)>);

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

/// Maps any of `count` places to one in this thread's window, and moves the window.
fn in_window(place: usize, count: usize) -> usize {
    thread_local! {
        /// As a fraction of the way round, so that it stays put when the count changes.
        static START: Cell<u64> = Cell::new(rand::random());
    }
    let start = START.get();
    START.set(start.wrapping_add(u64::MAX / (DRAWS_PER_STEP * count as u64)));
    let first = (u128::from(start) * count as u128) >> u64::BITS;
    (first as usize + place % WINDOW) % count
}

fn pick_within(
    tier: &[(Class, Members)],
    usable: impl Fn(&Arc<Holder>) -> bool,
) -> Option<&Arc<Holder>> {
    let share =
        |(class, members): &(Class, Members)| u64::from(class.weight) * members.len() as u64;
    let total: u64 = tier.iter().map(share).sum();
    let draw = |windowed: bool| {
        let mut point = rand::random_range(0..total);
        let (class, members) = tier.iter().find(|class| {
            let beyond = point.checked_sub(share(class));
            point = beyond.unwrap_or(point);
            beyond.is_none()
        })?;
        let weight = u64::from(class.weight);
        let place = match (point / weight) as usize {
            place if windowed && members.len() > WINDOW => in_window(place, members.len()),
            place => place,
        };
        Some((members.get(place)?, weight))
    };
    if tier.iter().any(|(_, members)| members.len() > WINDOW) {
        let mut near = (0..WINDOW_DRAWS).filter_map(|_| Some(draw(true)?.0));
        if let Some(idle) = near.find(|near| near.instance.in_flight() == 0 && usable(near)) {
            return Some(idle);
        }
    }
    let mut drawn = (0..DRAWS)
        .filter_map(|_| draw(false))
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
    use std::collections::HashMap;

    use super::*;
    use crate::table::Instance;

    const FLEET: usize = 2000;

    fn fleet() -> Holders {
        let members = (0..FLEET).map(|_| Holder::new(Instance::example()));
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
        assert!(shares(1000).len() < 2 * WINDOW);
        let two_rounds = shares(2 * FLEET * DRAWS_PER_STEP as usize);
        assert_eq!(two_rounds.len(), FLEET);
        assert!(two_rounds.values().all(|share| (96..448).contains(share)));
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
