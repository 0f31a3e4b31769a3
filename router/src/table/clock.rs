//! A clock that never steps, for what the router times by itself.

use std::{sync::LazyLock, time::Instant};

use quorate_policies::values::Timestamp;

/// The time since the clock was first read.
pub fn now() -> Timestamp {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Timestamp::from_millis(START.elapsed().as_millis() as u64)
}
