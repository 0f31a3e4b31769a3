//! What this router itself has learned of an instance: its load, and whether to avoid it.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use http::HeaderValue;
use quorate_policies::{
    protocol::Endpoint,
    values::{BootId, InstanceName},
};

use crate::relay::Upstream;

const QUARANTINE: Duration = Duration::from_secs(60);
/// How long a fence's refusal outweighs a table that says otherwise.
const REFUSAL_MEMORY: Duration = Duration::from_secs(1);

/// Names, numbers and digests are all valid in a header.
pub fn header_value(text: impl ToString) -> HeaderValue {
    HeaderValue::try_from(text.to_string()).unwrap_or(HeaderValue::from_static("-"))
}

/// A flag that clears itself. While clear, reading it costs no look at the clock.
#[derive(Default)]
pub struct Spell(AtomicU64);

impl Spell {
    fn now() -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_millis() as u64
    }

    pub fn cast(&self, lasting: Duration) {
        let until = Self::now() + lasting.as_millis() as u64;
        self.0.store(until, Relaxed);
    }

    pub fn holds(&self) -> bool {
        let until = self.0.load(Relaxed);
        until != 0
            && (Self::now() < until || self.0.compare_exchange(until, 0, Relaxed, Relaxed).is_err())
    }
}

/// One boot at one address.
pub struct Instance {
    pub name: InstanceName,
    pub boot: BootId,
    pub name_field: HeaderValue,
    pub boot_field: HeaderValue,
    pub upstream: Arc<Upstream>,
    in_flight: AtomicU32,
    /// A connection or a health check failed, and no check has passed since.
    down: AtomicBool,
    quarantine: Spell,
    /// Set while a health check runs, and until the next one is due.
    pub checked: Spell,
    /// It should be checked, though nothing is proven against it.
    pub suspect: Spell,
}

impl Instance {
    pub fn new(name: &InstanceName, endpoint: &Endpoint) -> Arc<Self> {
        Arc::new(Self {
            name: name.clone(),
            boot: endpoint.boot.clone(),
            name_field: header_value(name),
            boot_field: header_value(&endpoint.boot),
            upstream: Upstream::new(endpoint.address.clone()),
            in_flight: AtomicU32::new(0),
            down: AtomicBool::new(false),
            quarantine: Spell::default(),
            checked: Spell::default(),
            suspect: Spell::default(),
        })
    }

    #[cfg(test)]
    pub fn example() -> Arc<Self> {
        let endpoint = r#"{"boot":"b","address":"a:1","zone":"z","role":"r","weight":1,"holds":[],"lapsed":false}"#;
        let endpoint = serde_json::from_str(endpoint).unwrap();
        Self::new(&"web".parse().unwrap(), &endpoint)
    }

    pub fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    /// True if that is news.
    pub fn set_down(&self, down: bool) -> bool {
        self.is_down() != down && self.down.swap(down, Relaxed) != down
    }

    pub fn quarantine(&self) {
        self.quarantine.cast(QUARANTINE);
    }

    pub fn is_quarantined(&self) -> bool {
        self.quarantine.holds()
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }

    pub fn enter(&self) -> InFlight<'_> {
        self.in_flight.fetch_add(1, Relaxed);
        InFlight(self)
    }
}

/// Counts a request until it ends, in whatever way.
pub struct InFlight<'a>(&'a Instance);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

/// An instance as the holder of one generation. A bad candidate must not get an instance ejected
/// for the active generation that it holds as well.
pub struct Holder {
    pub instance: Arc<Instance>,
    failures: AtomicU32,
    pub ejected: Spell,
    refusing: Spell,
}

impl Holder {
    pub fn new(instance: Arc<Instance>) -> Arc<Self> {
        Arc::new(Self {
            instance,
            failures: AtomicU32::new(0),
            ejected: Spell::default(),
            refusing: Spell::default(),
        })
    }

    pub fn refused(&self) {
        self.refusing.cast(REFUSAL_MEMORY);
    }

    /// It is tried only when no generation that the request allows has any other holder.
    pub fn is_doubtful(&self) -> bool {
        self.instance.is_down() || self.refusing.holds()
    }

    pub fn succeeded(&self) {
        if self.failures.load(Relaxed) > 0 {
            self.failures.store(0, Relaxed);
        }
    }

    /// Returns how many failures in a row that makes.
    pub fn failed(&self) -> u32 {
        self.failures.fetch_add(1, Relaxed).saturating_add(1)
    }
}
