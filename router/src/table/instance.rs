//! What this router itself has learned of an instance: its load, and whether to avoid it.

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU32,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::Duration,
};

use http::{HeaderMap, HeaderValue};
use quorate_policies::{
    protocol::Endpoint,
    values::{BootId, InstanceName, Zone},
};

use super::expiring_flag::ExpiringFlag;
use crate::relay::{Responder, Upstream};

const QUARANTINE: Duration = Duration::from_secs(60);
/// How long an instance is checked after a request to it has timed out.
const SUSPICION: Duration = Duration::from_secs(1);
/// The pause between the checks of a dead instance starts at the first and doubles up to the second.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// How long a fence's refusal outweighs a table that says otherwise.
const REFUSAL_MEMORY: Duration = Duration::from_secs(1);

/// Names, numbers and digests are all valid in a header.
pub fn header_value(text: impl ToString) -> HeaderValue {
    HeaderValue::try_from(text.to_string()).unwrap_or(HeaderValue::from_static("-"))
}

/// Says that some instance of a config may be down or suspect. While it is not raised, the health
/// checks need not look through that config's instances. Only an [`Instance`] raises it.
#[derive(Clone, Default)]
pub struct SuspectsFlag(Arc<AtomicBool>);

impl SuspectsFlag {
    fn raise(&self) {
        self.0.store(true, Release);
    }

    /// Lowers the flag, and returns whether it was raised.
    pub fn take(&self) -> bool {
        self.0.swap(false, Acquire)
    }
}

/// One boot of an instance at one address. A restart or a move makes a new one, with no history.
pub struct Instance {
    pub name: InstanceName,
    pub boot: BootId,
    pub zone: Zone,
    pub name_field: HeaderValue,
    pub boot_field: HeaderValue,
    pub upstream: Arc<Upstream>,
    in_flight: AtomicU32,
    /// A connection or a health check failed, and no check has passed since.
    down: AtomicBool,
    quarantine: ExpiringFlag,
    /// Set while a health check runs, and until the next one is due.
    pub checked: ExpiringFlag,
    /// Set while the instance should be checked although nothing is proven against it.
    suspect: ExpiringFlag,
    /// Set while the next check of a dead instance is put off.
    backoff: ExpiringFlag,
    backoffs_in_a_row: AtomicU32,
    config_suspects: SuspectsFlag,
}

impl Instance {
    pub fn new(
        name: &InstanceName,
        endpoint: &Endpoint,
        config_suspects: &SuspectsFlag,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: name.clone(),
            boot: endpoint.boot.clone(),
            zone: endpoint.zone.clone(),
            name_field: header_value(name),
            boot_field: header_value(&endpoint.boot),
            upstream: Upstream::of_instance(endpoint.address.clone(), Some(header_value(name))),
            in_flight: AtomicU32::new(0),
            down: AtomicBool::new(false),
            quarantine: ExpiringFlag::default(),
            checked: ExpiringFlag::default(),
            suspect: ExpiringFlag::default(),
            backoff: ExpiringFlag::default(),
            backoffs_in_a_row: AtomicU32::new(0),
            config_suspects: config_suspects.clone(),
        })
    }

    #[cfg(test)]
    pub fn example() -> Arc<Self> {
        let endpoint = r#"{"boot":"b","address":"a:1","zone":"z","role":"r","weight":1,"holds":[],"lapsed":false}"#;
        let endpoint = serde_json::from_str(endpoint).unwrap();
        Self::new(&"web".parse().unwrap(), &endpoint, &SuspectsFlag::default())
    }

    pub fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    /// Keeps requests away from the instance until a health check passes, and has it checked at once.
    pub fn mark_down(&self, cause: impl Display) {
        if !self.is_down() && !self.down.swap(true, Relaxed) {
            self.checked.set_for(Duration::ZERO);
            self.config_suspects.raise();
            tracing::warn!("{} at {}: {cause}", self.name, self.upstream.address());
        }
    }

    /// Has the instance checked, while it goes on getting requests.
    pub fn mark_suspect(&self) {
        self.suspect.set_for(SUSPICION);
        self.config_suspects.raise();
    }

    /// Lets the instance have requests again, after a health check has passed.
    pub fn mark_up(&self) {
        if self.down.swap(false, Relaxed) {
            self.backoffs_in_a_row.store(0, Relaxed);
            self.backoff.set_for(Duration::ZERO);
            let address = self.upstream.address();
            tracing::info!("{} at {address} passes its check again", self.name);
        }
    }

    /// Returns whether the instance is down or suspect. If so, the next round of health checks
    /// looks at it again.
    pub fn stays_under_watch(&self) -> bool {
        let is_watched = self.is_down() || self.suspect.is_set();
        if is_watched {
            self.config_suspects.raise();
        }
        is_watched
    }

    /// Puts off the next check, for twice as long as the last time.
    pub fn back_off(&self) {
        let doublings = self.backoffs_in_a_row.fetch_add(1, Relaxed).min(16);
        self.backoff
            .set_for(LONGEST_BACKOFF.min(FIRST_BACKOFF * (1 << doublings)));
    }

    pub fn is_backing_off(&self) -> bool {
        self.backoff.is_set()
    }

    pub fn quarantine(&self) {
        self.quarantine.set_for(QUARANTINE);
    }

    pub fn is_quarantined(&self) -> bool {
        self.quarantine.is_set()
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
pub struct GenerationHolder {
    pub instance: Arc<Instance>,
    failures: AtomicU32,
    pub ejected: ExpiringFlag,
    refusing: ExpiringFlag,
}

impl GenerationHolder {
    pub fn new(instance: Arc<Instance>) -> Arc<Self> {
        Arc::new(Self {
            instance,
            failures: AtomicU32::new(0),
            ejected: ExpiringFlag::default(),
            refusing: ExpiringFlag::default(),
        })
    }

    /// Notes that a fence refused a request for this holder, with these `response` fields.
    pub fn refused(&self, response: &HeaderMap) {
        if Responder::of(response) == Responder::OtherInstance {
            self.instance.mark_down(Responder::OTHER_INSTANCE);
        }
        self.refusing.set_for(REFUSAL_MEMORY);
    }

    /// Whether it is a last resort, which is tried only when no generation that the request allows
    /// has any other holder.
    pub fn is_doubtful(&self) -> bool {
        self.instance.is_down() || self.refusing.is_set()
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
