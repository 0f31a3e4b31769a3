//! A registry, its store, instances that do as they are told, and one router.

use std::collections::BTreeMap;

pub use super::puppet::{Puppet, reject_second};
pub use crate::{
    control::{keys::Archive, *},
    protocol::*,
    releases::*,
    requests::{Asked, Attempted, Watch},
    rollouts::*,
    values::*,
};

pub const BEAT: Span = Span::from_millis(100);
pub const QUICK: &str = "stage = []\nguard = '0s'";
pub const MANUAL: &str = "guard = '0s'\n[[stage]]\nweight = '10%'\nmanual = true";

pub fn config() -> ConfigName {
    "checkout".parse().unwrap()
}

pub fn generation(number: u64) -> Option<Generation> {
    Some(Generation::new(number))
}

pub struct World {
    pub control: Control,
    pub store: BTreeMap<String, Vec<u8>>,
    pub now: Timestamp,
    pub puppets: BTreeMap<InstanceName, Puppet>,
    pub router: RouterReport,
    pub is_router_silent: bool,
    pub routing: Routing,
    /// Requests in each beat, split by the routing's weight.
    pub requests: u64,
    /// The share of each generation's requests that fail.
    pub failing: BTreeMap<u64, f64>,
    /// If set, no request reaches the candidate: because of pins, or else of buckets.
    pub bystanders_are_pinned: Option<bool>,
    watch: Watch,
    position: FeedPosition,
    revision: Revision,
    boots: u64,
}

impl World {
    pub fn empty() -> Self {
        let now = Timestamp::from_millis(1_800_000_000_000);
        let router = RouterReport {
            name: "edge".parse().unwrap(),
            boot: 1.into(),
            configs: [(config(), RouterView::default())].into(),
            applied: None,
            kept: BTreeMap::new(),
            resync: true,
            wait_ms: 0,
            leaving: false,
        };
        let mut world = Self {
            control: Control::load(ControlSettings::default(), Revision::default(), [], now)
                .unwrap(),
            store: BTreeMap::new(),
            now,
            puppets: BTreeMap::new(),
            router,
            is_router_silent: false,
            routing: Routing::default(),
            requests: 100,
            failing: BTreeMap::new(),
            revision: Revision::default(),
            bystanders_are_pinned: None,
            watch: Watch::default(),
            position: FeedPosition::default(),
            boots: 0,
        };
        world.restart();
        world
    }

    /// `per_zone` instances in each of the zones, named like `a1`, with generation 1 active.
    pub fn new(zones: &str, per_zone: usize, max_generations: u8) -> Self {
        let mut world = Self::empty();
        for (zone, number) in zones
            .chars()
            .flat_map(|zone| (1..=per_zone).map(move |number| (zone, number)))
        {
            world
                .start(&format!("{zone}{number}"))
                .report
                .profile
                .max_generations = max_generations;
        }
        world.run(1);
        world.activate("one");
        world
    }

    /// Starts a new boot, in the zone that is the name's first letter.
    pub fn start(&mut self, name: &str) -> &mut Puppet {
        self.boots += 1;
        let puppet = Puppet::new(name, self.boots.into());
        self.puppets.insert(name.parse().unwrap(), puppet);
        self.puppet(name)
    }

    pub fn puppet(&mut self, name: &str) -> &mut Puppet {
        self.puppets.get_mut(name).unwrap()
    }

    pub fn kill(&mut self, names: &[&str]) {
        names
            .iter()
            .for_each(|name| self.puppet(name).is_silent = true);
    }

    pub fn stop_gracefully(&mut self, names: &[&str]) {
        for name in names {
            let report = &mut self.puppet(name).report;
            report.status.presence = Presence::Leaving;
            report.sequence += 1;
        }
        self.beat();
        self.kill(names);
    }

    /// A new registry process on the same store.
    pub fn restart(&mut self) {
        self.revision = self.revision.next();
        let live = self
            .store
            .iter()
            .filter(|(key, _)| key.starts_with(keys::LIVE));
        let records = live.map(|(key, json)| (key.as_str(), json.as_slice()));
        let settings = ControlSettings {
            can_query_gates: true,
            ..ControlSettings::default()
        };
        self.control = Control::load(settings, self.revision, records, self.now).unwrap();
        self.watch.report_again();
        self.commit();
    }

    pub fn snapshot(&self) -> (BTreeMap<String, Vec<u8>>, Revision) {
        (self.store.clone(), self.revision)
    }

    pub fn restart_from(&mut self, snapshot: (BTreeMap<String, Vec<u8>>, Revision)) {
        (self.store, self.revision) = snapshot;
        self.restart();
    }

    pub fn commit(&mut self) {
        self.control.tick(self.now);
        let groups = self.control.seal(self.now).groups;
        if groups.is_empty() {
            return;
        }
        for (key, value) in groups.into_iter().flatten() {
            match value {
                Some(json) => self.store.insert(key, json),
                None => self.store.remove(&key),
            };
        }
        self.revision = self.revision.next();
        self.control.mark_committed();
    }

    /// Everyone reports, without a commit.
    pub fn report(&mut self) {
        self.now = self.now + BEAT;
        for (name, puppet) in self
            .puppets
            .iter_mut()
            .filter(|(_, puppet)| !puppet.is_silent)
        {
            puppet.follow(self.now);
            match self
                .control
                .hear_instance(&config(), name, puppet.report.clone(), self.now)
            {
                Err(Refusal::BootConflict(boot)) => puppet.report.supersedes = Some(boot),
                heard => heard.unwrap(),
            }
        }
        if !self.is_router_silent {
            self.route();
            self.control.hear_router(&self.router, self.now).unwrap();
        }
    }

    fn route(&mut self) {
        let canary = self
            .routing
            .candidate
            .filter(|_| self.bystanders_are_pinned.is_none())
            .map(|candidate| (candidate.generation, candidate.weight.of(self.requests)));
        let stable = self.routing.active.map(|active| {
            (
                active,
                self.requests - canary.map_or(0, |(_, requests)| requests),
            )
        });
        let view = self.router.configs.get_mut("checkout").unwrap();
        view.latest = self.routing.latest;
        self.watch.follow(&self.routing);
        let (instance, zone) = ("a1".parse().unwrap(), "a".parse().unwrap());
        for (generation, requests) in canary.into_iter().chain(stable) {
            let totals = view.traffic.entry(generation).or_default();
            let rate = self.failing.get(&generation.get()).copied().unwrap_or(0.0);
            let errors_by = |requests: u64| (requests as f64 * rate) as u64;
            let errors = errors_by(totals.requests + requests) - errors_by(totals.requests);
            // A few observations do where nothing fails, and keep long runs quick.
            let observed = if self.failing.is_empty() {
                requests.min(1)
            } else {
                requests
            };
            for number in totals.requests..totals.requests + observed {
                let user = UserId::of(&(number ^ generation.get() << 32).to_le_bytes());
                let asked = Asked {
                    id: b"r",
                    method: "POST",
                    path: "/",
                    query: "",
                    user,
                    address: user,
                    is_pinned: false,
                    has_pin_cookie: self.bystanders_are_pinned == Some(true),
                };
                let status = if errors_by(number + 1) > errors_by(number) {
                    500
                } else {
                    200
                };
                let attempted = Attempted {
                    generation,
                    instance: &instance,
                    zone: &zone,
                    reply: Reply::new(Ending::Status(status), None, BEAT.duration() / 100),
                    opinion: None,
                    ejected: false,
                };
                self.watch.note(&asked, &attempted, self.now);
            }
            totals.add(&Traffic {
                requests,
                errors,
                latency: [(40, requests)].into(),
            });
        }
        view.sample = self.watch.sample(1024, self.now);
    }

    pub fn beat(&mut self) {
        self.report();
        self.commit();
        for (name, puppet) in self
            .puppets
            .iter_mut()
            .filter(|(_, puppet)| !puppet.is_silent)
        {
            if let Ok(assignment) =
                self.control
                    .assignment(&config(), name, &puppet.report.boot, self.now)
            {
                puppet.report.seen = Some(assignment.version);
                puppet.assignment = assignment;
            }
        }
        let feed = self.control.feed(&self.router);
        if !self.is_router_silent && self.position.advance(&feed).is_ok() {
            (self.router.applied, self.router.kept) = (Some(feed.version), self.position.kept());
            if let Some(news) = feed.configs.get("checkout") {
                self.routing = Routing::clone(&news.routing);
            }
        }
    }

    pub fn run(&mut self, secs: u64) {
        (0..secs * 10).for_each(|_| self.beat());
    }

    #[track_caller]
    pub fn run_until(&mut self, state: RolloutState) {
        for _ in 0..6000 {
            if self.rollout().state == state {
                return;
            }
            self.beat();
        }
        panic!("never {state}: {:#?}", self.rollout());
    }

    pub fn request(content: &str, plan: &str) -> Publish {
        let file = FileEntry {
            path: "app.toml".parse().unwrap(),
            hash: Digest::of(content.as_bytes()),
            length: 1,
        };
        Publish {
            files: vec![file].try_into().unwrap(),
            plan: Some(toml::from_str(plan).unwrap()),
            ..Publish::default()
        }
    }

    pub fn send(&mut self, publish: &Publish) -> Result<Published, Refusal> {
        let answer = self
            .control
            .publish(&config(), publish, Terms::default(), "ci", self.now);
        self.commit();
        answer
    }

    #[track_caller]
    pub fn publish(&mut self, content: &str, plan: &str) -> Published {
        self.send(&Self::request(content, plan)).unwrap()
    }

    #[track_caller]
    pub fn activate(&mut self, content: &str) {
        self.publish(content, QUICK);
        self.run_until(RolloutState::Complete);
        self.run(5);
    }

    pub fn order(&mut self, order: impl Into<Order>) -> Result<Done, Refusal> {
        let answer = self
            .control
            .order(&config(), &order.into(), "sre", self.now);
        self.commit();
        answer
    }

    pub fn set_weight(&mut self, weight: &str) -> Result<Done, Refusal> {
        self.order(Action::Weight {
            weight: weight.parse().unwrap(),
            expires_after: None,
        })
    }

    pub fn status(&self) -> Status {
        self.control.status(&config(), self.now).unwrap()
    }

    pub fn rollout(&self) -> RolloutStatus {
        self.status().rollout.unwrap()
    }

    pub fn active(&self) -> u64 {
        self.status()
            .active
            .map_or(0, |active| active.generation.get())
    }

    #[track_caller]
    pub fn blocker(&self, code: BlockerCode) -> Blocker {
        let blockers = self.rollout().blockers;
        let found = blockers
            .iter()
            .find(|blocker| blocker.code == code)
            .cloned();
        found.unwrap_or_else(|| panic!("no {code} in {blockers:#?}"))
    }

    pub fn archived<T: serde::de::DeserializeOwned>(&self, series: Archive) -> Vec<T> {
        let prefix = series.prefix(&config());
        let stored = self
            .store
            .iter()
            .filter(|(key, _)| key.starts_with(&prefix));
        stored
            .map(|(_, json)| serde_json::from_slice(json).unwrap())
            .collect()
    }
}
