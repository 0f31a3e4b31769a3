//! Ejects a holder of one generation that fails again and again while others do not.
//!
//! A client that loops a request which fails everywhere would get one healthy holder after another
//! ejected. So once a client has failed on two holders with no success in between, it is stuck, and
//! its failures count against no holder until it succeeds.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use quorate_policies::protocol::UserId;

use super::{GenerationHolder, expiring_flag::ExpiringFlag};

/// Failures in a row that get a holder ejected.
const STREAK: u32 = 5;
const EJECTION: Duration = Duration::from_secs(10);
const CLIENTS_KEPT: usize = 64;
/// Successes are compared with the failing clients for this long after a failure.
const REMEMBERED: Duration = Duration::from_secs(1);

/// The ways to recognise a client that repeats itself: by its key, by its key with the path, and by
/// its address with the path.
pub type ClientIds = [UserId; 3];

/// A client's failures since its last success.
struct Failing {
    id: UserId,
    holder: Weak<GenerationHolder>,
    on_holder: u32,
    is_stuck: bool,
}

#[derive(Default)]
pub struct Outliers {
    ejections: Mutex<Vec<Instant>>,
    /// The latest comes last.
    failing: Mutex<Vec<Failing>>,
    has_failing: ExpiringFlag,
}

impl Outliers {
    pub fn succeeded(&self, holder: &GenerationHolder, client: impl FnOnce() -> ClientIds) {
        holder.succeeded();
        if self.has_failing.is_set() {
            let client = client();
            let mut failing = self.failing.lock();
            failing.retain(|one| !client.contains(&one.id));
            if failing.is_empty() {
                self.has_failing.set_for(Duration::ZERO);
            }
        }
    }

    /// Notes an error on one of `holders` holders, and returns whether that ejects it.
    pub fn failed(
        &self,
        holder: &Arc<GenerationHolder>,
        client: ClientIds,
        holders: usize,
    ) -> bool {
        let ejects = !self.is_stuck(holder, client)
            && holder.failed() >= STREAK
            && !holder.ejected.is_set()
            && self.take_ejection(holders);
        if ejects {
            holder.ejected.set_for(EJECTION);
        }
        ejects
    }

    fn is_stuck(&self, holder: &Arc<GenerationHolder>, client: ClientIds) -> bool {
        let mut failing = self.failing.lock();
        if !self.has_failing.is_set() {
            failing.retain(|one| one.is_stuck);
        }
        self.has_failing.set_for(REMEMBERED);
        let mut is_stuck = false;
        for id in client {
            let known = failing.iter().position(|one| one.id == id);
            let mut one = known.map(|place| failing.remove(place)).unwrap_or(Failing {
                id,
                holder: Arc::downgrade(holder),
                on_holder: 0,
                is_stuck: false,
            });
            if one.holder.as_ptr() == Arc::as_ptr(holder) {
                one.on_holder = one.on_holder.saturating_add(1);
            } else if !std::mem::replace(&mut one.is_stuck, true)
                && let Some(first) = one.holder.upgrade().filter(|_| one.on_holder >= STREAK)
            {
                // This client alone had that holder ejected, before it showed itself to be stuck.
                first.succeeded();
                first.ejected.set_for(Duration::ZERO);
            }
            is_stuck |= one.is_stuck;
            if failing.len() == CLIENTS_KEPT {
                failing.remove(0);
            }
            failing.push(one);
        }
        is_stuck
    }

    /// At most a third of the holders are out at once, or one of two.
    fn take_ejection(&self, holders: usize) -> bool {
        let mut ejections = self.ejections.lock();
        ejections.retain(|began| began.elapsed() < EJECTION);
        let granted = ejections.len() < (holders + 1) / 3;
        ejections.extend(granted.then(Instant::now));
        granted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Instance;

    fn client(key: u32, address: u32) -> ClientIds {
        let [key, address] = [key, address].map(|number| UserId::of(&number.to_le_bytes()));
        [key, key.asking_for("/"), address.asking_for("/")]
    }

    fn holders() -> [Arc<GenerationHolder>; 3] {
        std::array::from_fn(|_| GenerationHolder::new(Instance::example()))
    }

    #[test]
    fn one_caller_gets_a_broken_holder_ejected() {
        let (outliers, [broken, well, _]) = (Outliers::default(), holders());
        for count in 1..=STREAK {
            assert_eq!(outliers.failed(&broken, client(1, 0), 3), count == STREAK);
            outliers.succeeded(&well, || client(1, 0));
        }
    }

    #[test]
    fn a_loop_leaves_every_holder_in_whether_or_not_it_rotates_its_key() {
        for rotation in [0, 1] {
            let (outliers, holders) = (Outliers::default(), holders());
            // Its first requests happen to meet the same holder.
            for (count, place) in (0..).zip([0; 5].into_iter().chain((0..3).cycle().take(300))) {
                outliers.failed(&holders[place], client(1 + count * rotation, 0), 3);
            }
            assert!(holders.iter().all(|holder| !holder.ejected.is_set()));
        }
    }

    #[test]
    fn a_loop_does_not_hide_a_broken_holder() {
        let (outliers, holders) = (Outliers::default(), holders());
        for user in 2..10 {
            for holder in &holders {
                outliers.failed(holder, client(1, 0), 3);
            }
            outliers.failed(&holders[2], client(user, user), 3);
        }
        assert!(holders[2].ejected.is_set());
    }
}
