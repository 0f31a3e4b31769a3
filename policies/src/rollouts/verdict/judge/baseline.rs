//! How often the baseline suffers each fault, and so how often the candidate may.

use std::collections::{BTreeMap, HashMap};

use super::{
    Scope,
    fault::{ByFault, Fault},
    profile::Profile,
};
use crate::{
    requests::users::EndpointIndex,
    rollouts::Budget,
    values::{InstanceName, Span, Timestamp},
};

/// A long-run rate forgets half of itself whenever it rests on more observations than this.
const MEMORY: f64 = 20_000.0;
/// What the baseline goes through right now is read from about this many observations.
const RECENT: f64 = 16.0;
/// Faults that come more densely than this count only in part toward the long run. The candidate's
/// bursts prove little, so the baseline's must not excuse a steady fault.
const BURST: f64 = 0.15;
const BURST_WEIGHT: f64 = 0.25;
/// A baseline without a request for this long says nothing about the present.
const FRESH: Span = Span::from_secs(10);
/// An endpoint that suffers a fault this often has trouble of its own, which excuses no other.
const TROUBLED: f64 = 0.3;
/// The candidate may suffer a fault this many times as often as the baseline.
const MARGIN: f64 = 1.5;
/// A p99 leaves this share of requests above it.
pub(super) const ABOVE_P99: f64 = 0.01;
/// A change that reaches this share of the users who had the usual answer is still a minority's.
const MINORITY: f64 = 0.35;
/// The loss of an answer is judged if at least this share of an endpoint's users get that answer, as
/// the signed-in half do on a page that redirects the others.
const USUAL: f64 = 0.35;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Count {
    pub seen: f64,
    pub faults: f64,
}

impl Count {
    pub fn add(&mut self, is_fault: bool, memory: f64) {
        self.seen += 1.0;
        self.faults += f64::from(is_fault);
        if self.seen > memory {
            (self.seen, self.faults) = (self.seen / 2.0, self.faults / 2.0);
        }
    }

    pub fn rate(self) -> f64 {
        self.faults / self.seen.max(1.0)
    }

    /// The rate less its standard error, so that one fault among few requests says nothing.
    fn least_rate(self) -> f64 {
        (self.faults - self.faults.sqrt()).max(0.0) / self.seen.max(1.0)
    }

    /// How far the true rate may lie above the measured one.
    fn uncertainty(self) -> f64 {
        (1.5 + self.faults.sqrt()) / self.seen.max(1.0)
    }
}

#[derive(Debug, Clone, Default)]
struct Rates {
    long_run: ByFault<Count>,
    recent: ByFault<f64>,
    served_at: Option<Timestamp>,
}

impl Rates {
    fn add(&mut self, faults: &ByFault<Option<bool>>, live_at: Option<Timestamp>) {
        self.served_at = live_at.or(self.served_at);
        for (index, is_fault) in faults.iter().enumerate() {
            let Some(is_fault) = *is_fault else { continue };
            let (long_run, recent) = (&mut self.long_run[index], self.recent[index]);
            let is_burst = recent > BURST.max(long_run.rate() / BURST_WEIGHT);
            long_run.add(is_fault, MEMORY);
            if is_fault && is_burst && live_at.is_some() {
                long_run.faults = (long_run.faults - (1.0 - BURST_WEIGHT)).max(0.0);
            }
            if live_at.is_some() {
                self.recent[index] += (f64::from(is_fault) - self.recent[index]) / RECENT;
            }
        }
    }

    /// The rate that is beyond doubt here, in the long run or right now.
    fn least_rate(&self, fault: Fault, now: Timestamp) -> f64 {
        let is_fresh = self.served_at.is_some_and(|at| now - at <= FRESH);
        let recent = f64::from(is_fresh) * (self.recent[fault as usize] - 1.0 / RECENT);
        self.long_run[fault as usize].least_rate().max(recent)
    }
}

/// Where an attempt ran.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub endpoint: EndpointIndex,
    pub zone: usize,
    pub instance: &'a InstanceName,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Baseline {
    pub profiles: Vec<Profile>,
    scopes: BTreeMap<Scope, Rates>,
    instances: HashMap<InstanceName, Rates>,
}

impl Baseline {
    /// Counts an observation. `live_at` is unset for one that does not show the present.
    pub fn add(
        &mut self,
        place: Place,
        faults: &ByFault<Option<bool>>,
        live_at: Option<Timestamp>,
    ) {
        let is_typical = |fault| self.long_run(Some(place.endpoint), fault).rate() < TROUBLED;
        let typical = Fault::ALL.map(|fault| faults[fault as usize].filter(|_| is_typical(fault)));
        for scope in Scope::around(place) {
            let faults = scope.endpoint.map_or(&typical, |_| faults);
            self.scopes.entry(scope).or_default().add(faults, live_at);
        }
        let instance = self.instances.entry(place.instance.clone());
        instance.or_default().add(&typical, None);
    }

    /// Of one endpoint, or of all that have no trouble of their own.
    pub fn long_run(&self, endpoint: Option<EndpointIndex>, fault: Fault) -> Count {
        let zone = None;
        let rates = self.scopes.get(&Scope { endpoint, zone });
        rates.map_or_else(Count::default, |rates| rates.long_run[fault as usize])
    }

    /// The greatest rate at which the baseline suffers `fault` on this endpoint, in this zone or on
    /// this instance, in the long run or right now.
    pub fn usual(&self, place: Place, fault: Fault, now: Timestamp) -> f64 {
        let is_comparable = |scope: &Scope| scope.endpoint.is_some() || !fault.is_change();
        let scopes = Scope::around(place).into_iter().filter(is_comparable);
        let instance = self.instances.get(place.instance);
        let rates = scopes.filter_map(|scope| self.scopes.get(&scope));
        let rates = rates.chain(instance.filter(|_| !fault.is_change()));
        let own = self.long_run(Some(place.endpoint), fault).rate();
        let rates = rates.map(|rates| rates.least_rate(fault, now));
        rates.fold(own, f64::max)
    }

    /// The rate of `fault` that is no breach in `scope`, given the `usual` one at `place`. Unset if
    /// the baseline suffers it so often that nothing can be told.
    pub fn tolerated(
        &self,
        (scope, fault): (Scope, Fault),
        place: Place,
        usual: f64,
        budget: &Budget,
    ) -> Option<f64> {
        if fault.is_change() {
            let share = self.profiles[place.endpoint].share_before(fault);
            let here = share.min(1.0 - usual);
            return (share >= USUAL && here >= USUAL / 3.0)
                .then_some(1.0 - here * (1.0 - MINORITY));
        }
        let most_uncertain = if scope.endpoint.is_some() { 0.1 } else { 0.02 };
        let uncertainty = self.long_run(scope.endpoint, fault).uncertainty();
        let likely = usual + uncertainty.min(most_uncertain);
        let relative = (MARGIN * likely).max(likely + 0.003);
        let tolerated = match fault {
            Fault::OverErrorBudget => budget.error_rate?.fraction().max(MARGIN * usual),
            Fault::OverLatencyBudget => ABOVE_P99.max(MARGIN * usual),
            Fault::Slow | Fault::SlowWhileNew => relative.max(ABOVE_P99),
            _ => relative,
        };
        (tolerated < 0.9).then_some(tolerated.max(1e-6))
    }
}
