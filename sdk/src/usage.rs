//! Counts who holds a generation's snapshots and for how long, without a lock.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use quorate_policies::values::Generation;

/// What a snapshot is held for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    /// A request that the fence admitted.
    Request,
    /// Code that called [`Instance::snapshot`](crate::Instance::snapshot).
    Task,
    /// An event that a subscriber is handling.
    Subscriber,
}

/// A generation that is in memory, because the instance holds it or because a snapshot of it is
/// still kept.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Usage {
    /// The number of the generation.
    pub generation: Generation,
    /// The size of its files.
    pub bytes: u64,
    /// How many snapshots of it exist, by kind of holder.
    pub references: [(Holder, u64); 3],
    /// The longest finished hold or, if greater, the mean age of one kind's live references.
    pub longest_hold: Duration,
}

/// A tally is one number. Its low bits count the live snapshots, and the rest hold the wrapping sum
/// of their start times. One atomic addition thus updates both.
const COUNT_BITS: u32 = 24;

/// The counters behind one generation's [`Usage`].
pub(crate) struct Holds {
    born: Instant,
    tallies: [AtomicU64; 3],
    longest_ms: AtomicU64,
    /// When a request last let go of the generation.
    last_request_ms: AtomicU64,
}

impl Holds {
    pub fn new() -> Self {
        Self {
            born: Instant::now(),
            tallies: Default::default(),
            longest_ms: AtomicU64::new(0),
            last_request_ms: AtomicU64::new(0),
        }
    }

    /// Counts a new snapshot and returns its start time, which `release` needs back.
    pub fn acquire(&self, holder: Holder) -> u64 {
        let since = self.now();
        self.tallies[holder as usize].fetch_add(since << COUNT_BITS | 1, Relaxed);
        since
    }

    pub fn release(&self, holder: Holder, since: u64) {
        self.tallies[holder as usize].fetch_sub(since << COUNT_BITS | 1, Relaxed);
        let now = self.now();
        if holder == Holder::Request && now > self.last_request_ms.load(Relaxed) {
            self.last_request_ms.store(now, Relaxed);
        }
        let held = now.saturating_sub(since);
        if held > self.longest_ms.load(Relaxed) {
            self.longest_ms.fetch_max(held, Relaxed);
        }
    }

    /// The time since the last request ended, which is zero while one is open.
    pub fn idle_for(&self) -> Duration {
        let open = self.tallies[Holder::Request as usize].load(Relaxed) & ((1 << COUNT_BITS) - 1);
        let since_last = self
            .now()
            .saturating_sub(self.last_request_ms.load(Relaxed));
        Duration::from_millis(if open > 0 { 0 } else { since_last })
    }

    pub fn usage(&self, generation: Generation, bytes: u64) -> Usage {
        let mut longest = self.longest_ms.load(Relaxed);
        let references = [Holder::Request, Holder::Task, Holder::Subscriber].map(|holder| {
            let tally = self.tallies[holder as usize].load(Relaxed);
            let count = tally & ((1 << COUNT_BITS) - 1);
            let ages = (count.wrapping_mul(self.now()) << COUNT_BITS).wrapping_sub(tally - count);
            longest = longest.max((ages >> COUNT_BITS).checked_div(count).unwrap_or(0));
            (holder, count)
        });
        Usage {
            generation,
            bytes,
            references,
            longest_hold: Duration::from_millis(longest),
        }
    }

    fn now(&self) -> u64 {
        self.born.elapsed().as_millis() as u64
    }
}
