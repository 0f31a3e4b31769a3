//! A flag that many threads share, and that clears itself after a given time.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::clock;

/// Holds the millisecond at which it expires, or 0 while it is clear. Requests mostly find it
/// clear, and then need not read the clock.
#[derive(Default)]
pub struct ExpiringFlag(AtomicU64);

impl ExpiringFlag {
    pub fn set_for(&self, lasting: Duration) {
        let until = clock::now().millis() + lasting.as_millis() as u64;
        self.0.store(until, Relaxed);
    }

    pub fn is_set(&self) -> bool {
        let until = self.0.load(Relaxed);
        until != 0
            && (clock::now().millis() < until
                || self.0.compare_exchange(until, 0, Relaxed, Relaxed).is_err())
    }
}
