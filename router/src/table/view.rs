//! What requests read of the table: for each route, one immutable view of its config.

use std::{
    cell::LazyCell,
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use http::HeaderValue;
use parking_lot::Mutex;
use quorate_policies::{
    protocol::{Routable, Routing},
    requests::{Admission, Demand, Denial, Stamp},
    values::{ConfigName, Digest, Generation},
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{GenerationHolder, Holders, SharedWatch, instance::header_value, outliers::Outliers};
use crate::metrics::{ConfigMeter, Meter};

/// Retries may add a fifth to the attempts of each window, and this many in any case.
const FREE_RETRIES: u64 = 100;
const RETRY_WINDOW: Duration = Duration::from_secs(10);

/// What all routes to one config share.
pub struct RoutedConfig {
    pub name: ConfigName,
    pub meter: ConfigMeter,
    pub watch: SharedWatch,
    /// Wakes the requests that wait for a holder.
    pub changed: Notify,
}

/// The instances of a config that one selector picks.
pub struct Selection {
    pub config: Arc<RoutedConfig>,
    pub view: ArcSwap<View>,
}

#[derive(Default)]
pub struct View {
    pub routing: Arc<Routing>,
    pub served: BTreeMap<Generation, Arc<ServedGeneration>>,
    pub holders: BTreeMap<Generation, Holders>,
    /// Some instance is alive and holds nothing, so it is likely to be back soon.
    pub switching: bool,
}

/// A generation for as long as it is in the table.
pub struct ServedGeneration {
    pub generation: Generation,
    pub digest: Digest,
    pub stamp: Stamp<HeaderValue>,
    pub meter: Meter,
    pub outliers: Outliers,
    /// Cancelled at the drain deadline after it has left the table.
    pub ended: CancellationToken,
    retries: Mutex<RetryWindow>,
}

struct RetryWindow {
    opened: Instant,
    attempts_before: u64,
    retries: u64,
}

impl ServedGeneration {
    pub fn new(routable: &Routable, meter: Meter) -> Arc<Self> {
        Arc::new(Self {
            generation: routable.generation,
            digest: routable.digest,
            stamp: Stamp {
                generation: header_value(routable.generation),
                digest: header_value(routable.digest),
            },
            meter,
            outliers: Outliers::default(),
            ended: CancellationToken::new(),
            retries: Mutex::new(RetryWindow {
                opened: Instant::now(),
                attempts_before: 0,
                retries: 0,
            }),
        })
    }

    /// Spends from the budget that keeps retries from multiplying an overload.
    pub fn take_retry(&self) -> bool {
        let attempts = self.meter.attempts();
        let mut window = self.retries.lock();
        if window.opened.elapsed() > RETRY_WINDOW {
            *window = RetryWindow {
                opened: Instant::now(),
                attempts_before: attempts,
                retries: 0,
            };
        }
        let budget = FREE_RETRIES + attempts.saturating_sub(window.attempts_before) / 5;
        let granted = window.retries < budget;
        window.retries += u64::from(granted);
        granted
    }
}

/// Where one attempt goes.
#[derive(Clone)]
pub struct Target {
    pub served: Arc<ServedGeneration>,
    pub holder: Arc<GenerationHolder>,
}

impl View {
    /// Chooses among holders that `eligible` allows, the doubtful ones last. `is_admitted` is the
    /// breaker, which is asked only if the request's bucket points at the candidate.
    pub fn choose(
        &self,
        demand: &Demand,
        is_admitted: impl FnOnce() -> bool,
        eligible: impl Fn(Generation, &Arc<GenerationHolder>) -> bool,
    ) -> Result<Admission<Target>, Denial> {
        let admitted = LazyCell::new(is_admitted);
        let admit = |doubtful_too: bool| {
            self.routing.admit(
                demand,
                || *admitted,
                |generation| {
                    let holder = self.holders.get(&generation)?.pick(|holder| {
                        (doubtful_too || !holder.is_doubtful())
                            && !holder.instance.is_quarantined()
                            && eligible(generation, holder)
                    })?;
                    Some(Target {
                        served: self.served.get(&generation)?.clone(),
                        holder: holder.clone(),
                    })
                },
            )
        };
        match admit(false) {
            Err(Denial::NoHolder(_)) => admit(true),
            chosen => chosen,
        }
    }
}
