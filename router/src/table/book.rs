//! One config's part of the table. It turns news from the feed into views, at a cost that follows
//! the news and not the fleet.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use arc_swap::ArcSwap;
use quorate_policies::{
    protocol::{ConfigFeed, Endpoint, RouterView, Routing},
    values::{ConfigName, Generation, InstanceName, Selector, Zone},
};

use super::{
    Config, Holder, Instance, Lane, Served, View,
    holders::{Class, Tier},
    shelves::Shelves,
};
use crate::metrics::Metrics;

pub struct Book {
    pub config: Arc<Config>,
    /// False until a snapshot has brought this config.
    pub whole: bool,
    routing: Arc<Routing>,
    served: BTreeMap<Generation, Arc<Served>>,
    entries: BTreeMap<InstanceName, Entry>,
    lapsed: BTreeSet<InstanceName>,
    lanes: HashMap<LaneKey, Stock>,
}

/// What makes two routes to one config see different holders.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LaneKey {
    pub select: Selector,
    pub prefer_zone: Option<Zone>,
}

pub struct Entry {
    pub endpoint: Arc<Endpoint>,
    pub instance: Arc<Instance>,
    /// Each with whether it is healthy.
    holders: BTreeMap<Generation, (Arc<Holder>, bool)>,
}

struct Stock {
    lane: Arc<Lane>,
    shelves: Shelves,
    switching: usize,
}

impl Stock {
    /// Adds an entry's holdings, or takes them away.
    fn file(&mut self, key: &LaneKey, entry: &Entry, present: bool) {
        let endpoint = &entry.endpoint;
        if !key
            .select
            .matches(&endpoint.zone, &endpoint.role, &endpoint.labels)
        {
            return;
        }
        if entry.holders.is_empty() && !endpoint.lapsed {
            self.switching = if present {
                self.switching + 1
            } else {
                self.switching - 1
            };
        }
        let near = key
            .prefer_zone
            .as_ref()
            .is_none_or(|zone| *zone == endpoint.zone);
        for (generation, (holder, healthy)) in &entry.holders {
            let tier = match (healthy, near) {
                (true, true) => Tier::Near,
                (true, false) => Tier::Far,
                (false, _) => Tier::Unhealthy,
            };
            let weight = endpoint.weight.max(1);
            let class = Class { tier, weight };
            match present {
                true => self.shelves.insert(*generation, class, holder),
                false => self.shelves.remove(*generation, class, holder),
            }
        }
    }
}

impl Entry {
    /// What the router has learned carries over while boot and address stay the same.
    fn new(name: &InstanceName, endpoint: Arc<Endpoint>, before: Option<Self>) -> Self {
        let same = |before: &Self| {
            (&before.endpoint.boot, &before.endpoint.address) == (&endpoint.boot, &endpoint.address)
        };
        let (instance, mut known) = match before.filter(same) {
            Some(before) => (before.instance, before.holders),
            None => (Instance::new(name, &endpoint), BTreeMap::new()),
        };
        let holders = endpoint.holds.iter().map(|holding| {
            let known = known.remove(&holding.generation).map(|(holder, _)| holder);
            let holder = known.unwrap_or_else(|| Holder::new(instance.clone()));
            (holding.generation, (holder, holding.healthy))
        });
        Self {
            holders: holders.collect(),
            endpoint,
            instance,
        }
    }
}

impl Book {
    pub fn new(name: ConfigName, metrics: &Metrics) -> Self {
        let config = Config {
            meter: metrics.of_config(&name),
            name,
            changed: Default::default(),
            has_suspects: Default::default(),
        };
        Self {
            config: Arc::new(config),
            whole: false,
            routing: Arc::default(),
            served: BTreeMap::new(),
            entries: BTreeMap::new(),
            lapsed: BTreeSet::new(),
            lanes: HashMap::new(),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn has_lapsed(&self) -> bool {
        !self.lapsed.is_empty()
    }

    pub fn lane(&mut self, key: LaneKey) -> Arc<Lane> {
        if let Some(stock) = self.lanes.get(&key) {
            return stock.lane.clone();
        }
        let lane = Arc::new(Lane {
            config: self.config.clone(),
            view: ArcSwap::default(),
        });
        let mut stock = Stock {
            lane: lane.clone(),
            shelves: Shelves::default(),
            switching: 0,
        };
        self.entries()
            .for_each(|entry| stock.file(&key, entry, true));
        self.show(&stock);
        self.lanes.insert(key, stock);
        lane
    }

    /// Drops lanes that no route or request uses any more. False if that leaves none.
    pub fn prune(&mut self) -> bool {
        self.lanes
            .retain(|_, stock| Arc::strong_count(&stock.lane) > 1);
        !self.lanes.is_empty()
    }

    /// Returns the generations that left the table.
    pub fn apply(
        &mut self,
        feed: ConfigFeed,
        snapshot: bool,
        metrics: &Metrics,
    ) -> Vec<Arc<Served>> {
        let mut removed = feed.removed;
        if snapshot {
            self.whole = true;
            let absent = self
                .entries
                .keys()
                .filter(|name| !feed.endpoints.contains_key(*name));
            removed = absent.cloned().collect();
        }
        for name in &removed {
            self.take(name);
        }
        for (name, endpoint) in feed.endpoints {
            let entry = Entry::new(&name, endpoint, self.take(&name));
            for (key, stock) in &mut self.lanes {
                stock.file(key, &entry, true);
            }
            self.lapsed
                .extend(entry.endpoint.lapsed.then(|| name.clone()));
            self.entries.insert(name, entry);
        }
        let left = self.set_routing(feed.routing, metrics);
        self.lanes.values().for_each(|stock| self.show(stock));
        self.config.changed.notify_waiters();
        left
    }

    fn take(&mut self, name: &InstanceName) -> Option<Entry> {
        let entry = self.entries.remove(name)?;
        self.lapsed.remove(name);
        for (key, stock) in &mut self.lanes {
            stock.file(key, &entry, false);
        }
        Some(entry)
    }

    pub fn set_routing(&mut self, routing: Arc<Routing>, metrics: &Metrics) -> Vec<Arc<Served>> {
        let name = &self.config.name;
        let stays = |served: &Served| {
            let mut listed = routing.generations.iter();
            listed.any(|one| (one.generation, one.digest) == (served.generation, served.digest))
        };
        let left = self.served.extract_if(.., |_, served| !stays(served));
        let left: Vec<_> = left.map(|(_, served)| served).collect();
        for served in &left {
            metrics.forget_generation(name, served.generation);
        }
        for routable in &routing.generations {
            let meter = || metrics.of_generation(name, routable.generation);
            let served = self.served.entry(routable.generation);
            served.or_insert_with(|| Served::new(routable, meter()));
        }
        self.routing = routing;
        left
    }

    fn show(&self, stock: &Stock) {
        stock.lane.view.store(Arc::new(View {
            routing: self.routing.clone(),
            served: self.served.clone(),
            holders: stock.shelves.by_generation.clone(),
            switching: stock.switching > 0,
        }));
    }

    /// A candidate or an outgoing generation exists, so the promoter wants fresh figures.
    pub fn is_moving(&self) -> bool {
        self.routing.candidate.is_some() || self.routing.outgoing.is_some()
    }

    pub fn report(&self) -> RouterView {
        let view = self
            .lanes
            .values()
            .next()
            .map(|stock| stock.lane.view.load());
        let tripped = view.and_then(|view| {
            let candidate = view.candidate();
            let open = candidate.is_some_and(|candidate| candidate.breaker.is_open());
            self.config.meter.breaker_open.set(open.into());
            let tripped = candidate?
                .breaker
                .is_tripped(view.active_tally(), Instant::now());
            tripped.then_some(candidate?.generation)
        });
        let unreachable = self.lapsed.iter().filter_map(|name| self.entries.get(name));
        let unreachable = unreachable.filter(|entry| entry.instance.is_down());
        let traffic = |served: &Arc<Served>| (served.generation, served.meter.traffic());
        RouterView {
            latest: self.routing.latest,
            traffic: self.served.values().map(traffic).collect(),
            tripped,
            unreachable: unreachable
                .map(|entry| entry.instance.name.clone())
                .collect(),
        }
    }

    pub fn snapshot(&self) -> ConfigFeed {
        let endpoint = |entry: &Entry| (entry.instance.name.clone(), entry.endpoint.clone());
        ConfigFeed {
            routing: self.routing.clone(),
            endpoints: self.entries().map(endpoint).collect(),
            removed: Vec::new(),
        }
    }
}
