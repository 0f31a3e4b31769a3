//! A flag that many threads share, and that clears itself after a given time.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

/// Holds the millisecond at which it expires, or 0 while it is clear. Requests mostly find it
/// clear, and then need not read the clock.
#[derive(Default)]
pub struct ExpiringFlag(AtomicU64);

impl ExpiringFlag {
    fn now() -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_millis() as u64
    }

    pub fn set_for(&self, lasting: Duration) {
        let until = Self::now() + lasting.as_millis() as u64;
        self.0.store(until, Relaxed);
    }

    pub fn is_set(&self) -> bool {
        let until = self.0.load(Relaxed);
        until != 0
            && (Self::now() < until || self.0.compare_exchange(until, 0, Relaxed, Relaxed).is_err())
    }
}
