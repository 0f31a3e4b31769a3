//! Judges a generation from the routers' samples of its attempts and of the baseline's.
//!
//! Each observation is read for every [`fault`]. A fault opens a [`case`] in four scopes: its endpoint
//! and all endpoints, each in its zone and in all zones. The case's [`sequential`] test then compares
//! what follows with what the [`baseline`] suffers, until the fault is proven or cleared.

mod baseline;
mod case;
mod chart;
mod conclusion;
mod exits;
mod fault;
mod identity;
mod instances;
mod outage;
mod profile;
mod sequential;
mod tally;
mod totals;
mod weighing;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub(crate) use chart::Chart;
pub(crate) use conclusion::Conclusion;
pub(crate) use exits::{ExitRates, Exited, Exposure};
pub(crate) use totals::Totals;

use self::{
    baseline::{Baseline, Count, Place},
    case::Case,
    fault::{ByFault, Fault},
    identity::Identities,
    instances::Instances,
    outage::Outage,
    tally::Tally,
};
use crate::{
    protocol::{EndpointName, Observation, Sample},
    requests::{
        local_answers::LocalAnswers,
        users::{EndpointIndex, Users},
    },
    rollouts::Budget,
    values::{BootId, Generation, RouterName, Span, Timestamp, Weight, Zone},
};

/// All routers' observations are gathered and judged in slots of this length.
const SLOT: Span = Span::from_millis(250);
const MOST_PER_SLOT: usize = 4096;
const MOST_ENDPOINTS: usize = 1024;
const MOST_ZONES: usize = 64;
const USERS_KEPT: usize = 200_000;

/// The traffic that a case is about. Unset means all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Scope {
    endpoint: Option<EndpointIndex>,
    zone: Option<usize>,
}

impl Scope {
    const ALL: Self = Self {
        endpoint: None,
        zone: None,
    };

    fn around(place: Place) -> [Self; 4] {
        let (endpoint, zone) = (Some(place.endpoint), Some(place.zone));
        let scope = |endpoint, zone| Self { endpoint, zone };
        [
            scope(endpoint, None),
            scope(endpoint, zone),
            scope(None, zone),
            Self::ALL,
        ]
    }
}

/// An observation that waits for its slot to close.
#[derive(Debug, Clone)]
struct Seen {
    observation: Observation,
    router: RouterName,
    endpoint: EndpointIndex,
    zone: usize,
}

impl Seen {
    fn place(&self) -> Place<'_> {
        Place {
            endpoint: self.endpoint,
            zone: self.zone,
            instance: &self.observation.instance,
        }
    }
}

/// What the judge needs to know of the rollout.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub budget: &'a Budget,
    pub baseline: Generation,
    pub weight: Weight,
    pub is_guard: bool,
    pub now: Timestamp,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Judge {
    /// For each router and side, the number of the first observation that has not come yet.
    received: BTreeMap<(RouterName, BootId), [u64; 2]>,
    slot_opened: Timestamp,
    slot: [Vec<Seen>; 2],
    endpoint_names: Vec<EndpointName>,
    endpoints: HashMap<EndpointName, EndpointIndex>,
    zones: BTreeMap<Zone, usize>,
    /// For each endpoint, figures that are shown and never judged.
    tallies: Vec<Tally>,

    identities: Identities,
    users: Users,
    baseline: Baseline,
    local_answers: LocalAnswers,
    /// For each endpoint, how many of the baseline's users have met each fault.
    baseline_harmed: Vec<ByFault<u32>>,

    /// The zones where the judged generation has served, and how many users it has had in all.
    reached: BTreeSet<usize>,
    user_count: u32,
    /// Its latest observations, without the repeats of clients that never succeed.
    present: ByFault<Count>,
    slot_counts: ByFault<Count>,
    cases: BTreeMap<(Fault, Scope), Case>,
    instances: Instances,
    outage: Outage,
}

/// A router remembers fewer users than a judge, and so states its own limit.
impl Default for Users {
    fn default() -> Self {
        Self::new(USERS_KEPT)
    }
}

impl Judge {
    /// Takes in what is new in one router's sample, and returns the baseline's attempts since that
    /// router's previous sample. Its first sample has none, as it tells of the past.
    pub fn observe<'a>(
        &mut self,
        router: &RouterName,
        boot: &BootId,
        sample: &'a Sample,
    ) -> &'a [Observation] {
        let key = (router.clone(), boot.clone());
        let earlier = self.received.get(&key).copied();
        let mut received = earlier.unwrap_or_default();
        let sides = [(0, &sample.baseline), (1, &sample.candidate)];
        let [baseline, _] = sides.map(|(side, batch)| {
            let (first, observations) = (batch.first, &batch.observations);
            let known = received[side].saturating_sub(first) as usize;
            received[side] = received[side].max(first.saturating_add(observations.len() as u64));
            let new = observations.get(known..).unwrap_or_default();
            let room = MOST_PER_SLOT.saturating_sub(self.slot[side].len());
            for observation in new.iter().take(room) {
                let seen = self.index(observation, router);
                self.slot[side].extend(seen);
            }
            new
        });
        self.received.insert(key, received);
        earlier.map_or(&[], |_| baseline)
    }

    fn index(&mut self, observation: &Observation, router: &RouterName) -> Option<Seen> {
        let name = &observation.endpoint;
        if !self.endpoints.contains_key(name) && self.endpoints.len() < MOST_ENDPOINTS {
            self.endpoints.insert(name.clone(), self.endpoints.len());
            self.endpoint_names.push(name.clone());
            self.baseline.profiles.push(Default::default());
            self.baseline_harmed.push(Default::default());
            self.tallies.push(Tally::default());
        }
        let zone = &observation.zone;
        if !self.zones.contains_key(zone) && self.zones.len() < MOST_ZONES {
            self.zones.insert(zone.clone(), self.zones.len());
        }
        let mut observation = observation.clone();
        let is_plain = |id: &String| id.len() <= 128 && id.bytes().all(|b| b.is_ascii_graphic());
        observation.request_id.take_if(|id| !is_plain(id));
        Some(Seen {
            endpoint: *self.endpoints.get(name)?,
            observation,
            router: router.clone(),
            zone: self.zones.get(zone).copied().unwrap_or(MOST_ZONES),
        })
    }

    /// Whether any router has sent an observation of the judged generation.
    pub fn has_evidence(&self) -> bool {
        self.received.values().any(|[_, candidate]| *candidate > 0)
    }

    /// Forgets what speaks against the judged generation, and keeps the baseline.
    pub fn forget_evidence(&mut self) {
        self.cases.clear();
        (self.present, self.instances) = Default::default();
    }

    /// Judges the open slot if its time is up, and returns whether it was.
    pub fn tick(&mut self, setting: Setting) -> bool {
        if setting.now - self.slot_opened < SLOT {
            return false;
        }
        self.slot_opened = setting.now;
        for (side, slot) in self.slot.iter().enumerate() {
            for seen in slot {
                self.tallies[seen.endpoint].add(side, &seen.observation, setting.is_guard);
            }
        }
        let [baseline, candidate] = std::mem::take(&mut self.slot);
        baseline.iter().for_each(|seen| self.learn(seen, setting));
        let was_out = self.outage.is_on(setting.now);
        candidate.iter().for_each(|seen| self.weigh(seen, setting));
        if self.outage.is_on(setting.now) {
            self.instances.excuse_ejections(setting.now);
            if !was_out {
                self.cases.clear();
            }
        }
        self.outage.close_slot();
        let bursts = std::mem::take(&mut self.slot_counts).map(case::is_burst);
        self.cases
            .retain(|(fault, _), case| case.close_slot(bursts[*fault as usize]));
        true
    }
}
