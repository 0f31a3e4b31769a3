//! Counts how much of a resource all of a relay's threads hold together, so that the total can be
//! limited.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

#[derive(Default)]
pub struct Quota(Arc<AtomicUsize>);

/// A part of a quota, which is given back when this is dropped.
pub struct Reservation {
    used: Arc<AtomicUsize>,
    amount: usize,
}

impl Quota {
    pub fn used(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Reserves `amount`, unless the total would then pass `limit`.
    pub fn take(&self, amount: usize, limit: usize) -> Option<Reservation> {
        let total = self.0.fetch_add(amount, Relaxed) + amount;
        let used = self.0.clone();
        // A refused reservation is made all the same, so that dropping it takes the amount back.
        let reservation = Reservation { used, amount };
        (total <= limit).then_some(reservation)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.used.fetch_sub(self.amount, Relaxed);
    }
}
