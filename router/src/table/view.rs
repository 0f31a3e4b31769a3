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

use super::{GenerationHolder, breaker::Breaker, holders::Holders, instance::header_value};
use crate::metrics::{ConfigMeter, Event, Meter, Tally};

/// Failures in a row that get a holder ejected.
const OUTLIER_STREAK: u32 = 5;
const EJECTION: Duration = Duration::from_secs(10);
/// Retries may add a fifth to the attempts of each window, and this many in any case.
const FREE_RETRIES: u64 = 100;
const RETRY_WINDOW: Duration = Duration::from_secs(10);

/// What all routes to one config share.
pub struct RoutedConfig {
    pub name: ConfigName,
    pub meter: ConfigMeter,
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
    pub breaker: Breaker,
    /// Cancelled at the drain deadline after it has left the table.
    pub ended: CancellationToken,
    ejections: Mutex<Vec<Instant>>,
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
            breaker: Breaker::default(),
            ended: CancellationToken::new(),
            ejections: Mutex::default(),
            retries: Mutex::new(RetryWindow {
                opened: Instant::now(),
                attempts_before: 0,
                retries: 0,
            }),
        })
    }

    /// Spends from the budget that keeps retries from multiplying an overload.
    pub fn take_retry(&self) -> bool {
        let attempts = self.meter.tally().attempts;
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

    /// At most a third of the holders are out at once, or one of two.
    fn take_ejection(&self, holders: usize) -> bool {
        let mut ejections = self.ejections.lock();
        ejections.retain(|began| began.elapsed() < EJECTION);
        let granted = ejections.len() < (holders + 1) / 3;
        ejections.extend(granted.then(Instant::now));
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
    pub fn candidate(&self) -> Option<&Arc<ServedGeneration>> {
        self.served.get(&self.routing.candidate?.generation)
    }

    pub fn active_tally(&self) -> Tally {
        let active = self
            .routing
            .active
            .and_then(|active| self.served.get(&active));
        active
            .map(|active| active.meter.tally())
            .unwrap_or_default()
    }

    /// Chooses among holders that `eligible` allows, the doubtful ones last. Only with `may_probe`
    /// can the request be one that an open breaker lets through.
    pub fn choose(
        &self,
        demand: &Demand,
        may_probe: bool,
        eligible: impl Fn(Generation, &Arc<GenerationHolder>) -> bool,
    ) -> Result<Admission<Target>, Denial> {
        let admitted = LazyCell::new(|| {
            self.candidate().is_none_or(|candidate| match may_probe {
                true => candidate
                    .breaker
                    .admits(|| self.active_tally(), Instant::now),
                false => !candidate.breaker.is_open(),
            })
        });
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

impl Selection {
    /// Tells the totals, the breaker and outlier ejection how a counted attempt ended.
    pub fn judge(&self, Target { served, holder }: &Target, failed: bool) {
        if !failed {
            served.breaker.succeeded();
            return holder.succeeded();
        }
        let view = self.view.load();
        served.meter.failed();
        if view.candidate().is_some_and(|own| Arc::ptr_eq(own, served)) {
            served.breaker.failed(view.active_tally());
        }
        let holders = view
            .holders
            .get(&served.generation)
            .map_or(0, Holders::count);
        if holder.failed() >= OUTLIER_STREAK
            && !holder.ejected.is_set()
            && served.take_ejection(holders)
        {
            holder.ejected.set_for(EJECTION);
            self.config.meter.count(Event::Ejection);
        }
    }
}
