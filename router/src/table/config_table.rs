//! One config's part of the table. It turns news from the feed into views, at a cost that follows
//! the news and not the fleet.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use arc_swap::ArcSwap;
use quorate_policies::{
    protocol::{ConfigFeed, Endpoint, RouterView, Routing},
    requests::Current,
    values::{ConfigName, Generation, InstanceName, Selector, Zone},
};

use super::{
    GenerationHolder, Instance, RoutedConfig, Selection, ServedGeneration, View, WatchBudget,
    holder_index::HolderIndex,
    holders::{Class, Tier},
    instance::SuspectsFlag,
};
use crate::metrics::Metrics;

pub struct ConfigTable {
    pub config: Arc<RoutedConfig>,
    /// False until a snapshot has brought this config.
    pub whole: bool,
    pub suspects: SuspectsFlag,
    routing: Arc<Routing>,
    served: BTreeMap<Generation, Arc<ServedGeneration>>,
    entries: BTreeMap<InstanceName, Entry>,
    lapsed: BTreeSet<InstanceName>,
    selections: HashMap<SelectionKey, SelectionIndex>,
}

/// What makes two routes to one config see different holders.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SelectionKey {
    pub select: Selector,
    pub prefer_zone: Option<Zone>,
}

pub struct Entry {
    pub endpoint: Arc<Endpoint>,
    pub instance: Arc<Instance>,
    /// Its lease has lapsed, and this router has either seen it fail a check or never seen it alive.
    /// It gets no request, not even as a last resort, until it passes a check or renews its lease.
    pub is_presumed_dead: bool,
    /// One for each generation that it holds, with whether it is healthy on that one.
    holders: BTreeMap<Generation, (Arc<GenerationHolder>, bool)>,
}

struct SelectionIndex {
    selection: Arc<Selection>,
    holders: HolderIndex,
    switching: usize,
}

impl SelectionIndex {
    /// Adds an instance to the holders of each generation that it holds, or removes it from them.
    fn update(&mut self, key: &SelectionKey, entry: &Entry, present: bool) {
        let endpoint = &entry.endpoint;
        if entry.is_presumed_dead
            || !key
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
                true => self.holders.insert(*generation, class, holder),
                false => self.holders.remove(*generation, class, holder),
            }
        }
    }
}

impl Entry {
    /// What the router has learned of the instance `before` carries over, if its boot and address
    /// are the same.
    fn new(
        name: &InstanceName,
        endpoint: Arc<Endpoint>,
        before: Option<Self>,
        suspects: &SuspectsFlag,
    ) -> Self {
        let same = |before: &Self| {
            (&before.endpoint.boot, &before.endpoint.address) == (&endpoint.boot, &endpoint.address)
        };
        let before = before.filter(same);
        let was_alive = before
            .as_ref()
            .is_some_and(|before| !before.is_presumed_dead && !before.instance.is_down());
        let is_presumed_dead = endpoint.lapsed && !was_alive;
        // Checks of a lapsed instance go by the lapse, and must go on if it is still down after it.
        if let Some(before) = before.as_ref().filter(|before| before.endpoint.lapsed) {
            before.instance.mark_suspect();
        }
        let (instance, mut known) = match before {
            Some(before) => (before.instance, before.holders),
            None => (Instance::new(name, &endpoint, suspects), BTreeMap::new()),
        };
        let holders = endpoint.holds.iter().map(|holding| {
            let known = known.remove(&holding.generation).map(|(holder, _)| holder);
            let holder = known.unwrap_or_else(|| GenerationHolder::new(instance.clone()));
            (holding.generation, (holder, holding.healthy))
        });
        Self {
            is_presumed_dead,
            holders: holders.collect(),
            endpoint,
            instance,
        }
    }
}

impl ConfigTable {
    pub fn new(name: ConfigName, metrics: &Metrics) -> Self {
        let config = RoutedConfig {
            meter: metrics.of_config(&name),
            name,
            watch: Default::default(),
            changed: Default::default(),
        };
        Self {
            config: Arc::new(config),
            whole: false,
            suspects: SuspectsFlag::default(),
            routing: Arc::default(),
            served: BTreeMap::new(),
            entries: BTreeMap::new(),
            lapsed: BTreeSet::new(),
            selections: HashMap::new(),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// The instances whose leases have lapsed.
    pub fn lapsed(&self) -> impl Iterator<Item = &Entry> {
        self.lapsed.iter().filter_map(|name| self.entries.get(name))
    }

    /// Takes a lapsed instance out of the views or puts it back, after a check of it has ended.
    pub fn apply_check(&mut self, instance: &Arc<Instance>) {
        let is_dead = instance.is_down();
        let changes = |entry: &Entry| {
            Arc::ptr_eq(&entry.instance, instance)
                && entry.endpoint.lapsed
                && entry.is_presumed_dead != is_dead
        };
        if self.entries.get(&instance.name).is_some_and(changes)
            && let Some(mut entry) = self.remove(&instance.name)
        {
            entry.is_presumed_dead = is_dead;
            self.insert(entry);
            self.publish_views();
        }
    }

    pub fn selection(&mut self, key: SelectionKey) -> Arc<Selection> {
        if let Some(index) = self.selections.get(&key) {
            return index.selection.clone();
        }
        let selection = Arc::new(Selection {
            config: self.config.clone(),
            view: ArcSwap::default(),
        });
        let mut index = SelectionIndex {
            selection: selection.clone(),
            holders: HolderIndex::default(),
            switching: 0,
        };
        self.entries()
            .for_each(|entry| index.update(&key, entry, true));
        self.publish_view(&index);
        self.selections.insert(key, index);
        selection
    }

    /// Drops the selections that no route or request uses any more. Returns false if that leaves
    /// none.
    pub fn prune(&mut self) -> bool {
        self.selections
            .retain(|_, index| Arc::strong_count(&index.selection) > 1);
        !self.selections.is_empty()
    }

    /// Applies a snapshot or a delta from the registry, and returns the generations that left the
    /// table.
    pub fn apply(
        &mut self,
        feed: ConfigFeed,
        snapshot: bool,
        metrics: &Metrics,
    ) -> Vec<Arc<ServedGeneration>> {
        let mut removed = feed.removed;
        if snapshot {
            self.whole = true;
            // The registry may be a new one, or may have missed a report.
            self.config.watch.with(|watch, _| watch.report_again());
            let absent = self
                .entries
                .keys()
                .filter(|name| !feed.endpoints.contains_key(*name));
            removed = absent.cloned().collect();
        }
        for name in &removed {
            self.remove(name);
        }
        for (name, endpoint) in feed.endpoints {
            let entry = Entry::new(&name, endpoint, self.remove(&name), &self.suspects);
            self.insert(entry);
        }
        let left = self.set_routing(feed.routing, metrics);
        self.publish_views();
        left
    }

    fn insert(&mut self, entry: Entry) {
        for (key, index) in &mut self.selections {
            index.update(key, &entry, true);
        }
        let name = entry.instance.name.clone();
        self.lapsed
            .extend(entry.endpoint.lapsed.then(|| name.clone()));
        self.entries.insert(name, entry);
    }

    fn remove(&mut self, name: &InstanceName) -> Option<Entry> {
        let entry = self.entries.remove(name)?;
        self.lapsed.remove(name);
        for (key, index) in &mut self.selections {
            index.update(key, &entry, false);
        }
        Some(entry)
    }

    pub fn set_routing(
        &mut self,
        routing: Arc<Routing>,
        metrics: &Metrics,
    ) -> Vec<Arc<ServedGeneration>> {
        let name = &self.config.name;
        let stays = |served: &ServedGeneration| {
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
            served.or_insert_with(|| ServedGeneration::new(routable, meter()));
        }
        self.config.watch.follow(&routing);
        self.routing = routing;
        left
    }

    /// Shows every route the table as it is now, and wakes the requests that wait for a holder.
    fn publish_views(&self) {
        self.selections
            .values()
            .for_each(|index| self.publish_view(index));
        self.config.changed.notify_waiters();
    }

    fn publish_view(&self, index: &SelectionIndex) {
        index.selection.view.store(Arc::new(View {
            routing: self.routing.clone(),
            served: self.served.clone(),
            holders: index.holders.by_generation.clone(),
            switching: index.switching > 0,
        }));
    }

    pub fn is_judged(&self) -> bool {
        self.routing.judged().is_some()
    }

    /// Whether a rollout runs or an outgoing generation exists, in which case the promoter wants
    /// frequent reports.
    pub fn is_moving(&self) -> bool {
        self.is_judged() || self.routing.candidate.is_some() || self.routing.outgoing.is_some()
    }

    pub fn report(&self, budget: WatchBudget) -> RouterView {
        let RoutedConfig { watch, meter, .. } = &*self.config;
        let (sample, tripped) = watch.report(budget);
        meter.breaker_open.set(watch.is_breaker_open().into());
        let unreachable = self.lapsed().filter(|entry| entry.instance.is_down());
        let traffic = |served: &Arc<ServedGeneration>| (served.generation, served.meter.traffic());
        RouterView {
            latest: self.routing.latest,
            traffic: self.served.values().map(traffic).collect(),
            sample,
            tripped,
            unreachable: unreachable
                .map(|entry| entry.instance.name.clone())
                .collect(),
            pin_for: None,
            lacks_table: !self.whole,
        }
    }

    /// The delta that makes the instance `name` a holder of `current`, if it is none yet.
    pub fn amendment(&self, name: &InstanceName, current: Current) -> Option<ConfigFeed> {
        let mut endpoint = self.entries.get(name)?.endpoint.clone();
        let mut routing = self.routing.clone();
        let holds = |entry: &&Entry| entry.holders.contains_key(&current.generation);
        current
            .amend(&mut routing, &mut endpoint, || {
                self.entries().filter(holds).count()
            })
            .then(|| ConfigFeed {
                routing,
                endpoints: [(name.clone(), endpoint)].into(),
                removed: Vec::new(),
            })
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
