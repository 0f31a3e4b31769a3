//! The live routers: their leases, what they have applied and what they have seen.
//!
//! State is kept for each boot, because a router's totals count from its start and several
//! processes may run under one name: briefly in an upgrade, or for good by mistake.

use std::collections::{BTreeMap, BTreeSet};

use super::changes::Changes;
use crate::{
    control::keys,
    protocol::{Refusal, RouterReport, RouterView, Traffic},
    values::{BootId, ConfigName, Generation, InstanceName, RouterName, Span, Timestamp, Version},
};

const MAX_ROUTERS: usize = 1000;
const MAX_BOOTS_PER_NAME: usize = 32;
/// A boot that still reports this long after a newer one took its name is a router in its own right.
const HANDOVER: Span = Span::from_secs(3);

/// One router process.
#[derive(Debug, Default)]
pub(crate) struct Router {
    /// The configs whose rollouts wait for it. Only these are stored, so that a registry that takes
    /// over knows whom to wait for.
    configs: BTreeSet<ConfigName>,
    /// Unset for a router that is known only from the store.
    boot: Option<BootId>,
    /// Unset until it reports to this registry process.
    pub heard_at: Option<Timestamp>,
    /// When a newer boot appeared under its name and took its configs over.
    replaced_at: Option<Timestamp>,
    applied: Option<Version>,
    /// The configs that it routes by an older table, because their news was withheld from it.
    kept: BTreeSet<ConfigName>,
    /// Its latest view of each config, without the sample.
    views: BTreeMap<ConfigName, RouterView>,
}

impl Router {
    pub fn has_applied(&self, config: &ConfigName, version: Version) -> bool {
        !self.kept.contains(config)
            && self
                .applied
                .is_some_and(|applied| applied.has_reached(version))
    }

    pub fn was_heard_within(&self, span: Span, now: Timestamp) -> bool {
        self.heard_at.is_some_and(|at| now - at <= span)
    }

    /// Stops rollouts from waiting for this boot in the configs that `successor` routes.
    fn give_way_to(&mut self, successor: &RouterReport, now: Timestamp) {
        let taken = |config: &ConfigName| successor.configs.contains_key(config);
        if self.configs.extract_if(.., taken).count() > 0 {
            self.replaced_at.get_or_insert(now);
        }
    }

    fn renew(&mut self, report: &RouterReport, now: Timestamp) {
        self.heard_at = Some(now);
        self.replaced_at.take_if(|at| now - *at >= HANDOVER);
        if self.replaced_at.is_none() && !self.configs.iter().eq(report.configs.keys()) {
            self.configs = report.configs.keys().cloned().collect();
        }
        let versions = report.applied.zip(self.applied);
        if !versions.is_some_and(|(reported, known)| reported.precedes(known)) {
            self.applied = report.applied;
            self.kept = report.kept.keys().cloned().collect();
        }
    }

    /// Remembers the report's views, and passes on by how much each total has grown.
    fn take_views(
        &mut self,
        report: &RouterReport,
        mut observe: impl FnMut(&ConfigName, Generation, &Traffic),
    ) {
        let mut earlier = std::mem::take(&mut self.views);
        for (config, view) in &report.configs {
            let mut totals = view.traffic.clone();
            // The totals in a first report could be of any age, so they are not judged.
            if let Some(mut earlier) = earlier.remove(config) {
                for (generation, total) in &mut totals {
                    let before = earlier.traffic.remove(generation).unwrap_or_default();
                    if total.requests > before.requests {
                        observe(config, *generation, &total.since(&before));
                    } else {
                        *total = before;
                    }
                }
            }
            let view = RouterView {
                traffic: totals,
                sample: None,
                unreachable: view.unreachable.clone(),
                ..*view
            };
            self.views.insert(config.clone(), view);
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Routers {
    /// The boots under each name.
    live: BTreeMap<RouterName, Vec<Router>>,
    /// The names whose record the next commit must write.
    changed: BTreeSet<RouterName>,
}

impl Routers {
    pub fn load(&mut self, name: RouterName, configs: BTreeSet<ConfigName>) {
        let router = Router {
            configs,
            ..Router::default()
        };
        self.live.insert(name, vec![router]);
    }

    /// The processes that route `config`, sorted by name. Those that share a name each appear.
    pub fn of<'a>(
        &'a self,
        config: &'a ConfigName,
    ) -> impl Iterator<Item = (&'a RouterName, &'a Router)> {
        self.live
            .iter()
            .flat_map(|(name, boots)| boots.iter().map(move |router| (name, router)))
            .filter(|(_, router)| router.configs.contains(config))
    }

    /// Whether more than one process routes `config` under `name`.
    pub fn is_name_shared(&self, config: &ConfigName, name: &RouterName) -> bool {
        let boots = self.live.get(name).into_iter().flatten();
        boots.filter(|one| one.configs.contains(config)).count() > 1
    }

    /// Each router's view of `config`, or `None` for a router that has not reported yet.
    fn views<'a>(&'a self, config: &'a ConfigName) -> impl Iterator<Item = Option<&'a RouterView>> {
        self.of(config).map(|(_, router)| router.views.get(config))
    }

    pub fn have_tripped(&self, config: &ConfigName, candidate: Generation) -> bool {
        let mut views = self.views(config).flatten();
        views.any(|view| view.tripped == Some(candidate))
    }

    /// How long a client may stay pinned to a generation of `config`, on any router.
    pub fn longest_pin(&self, config: &ConfigName) -> Span {
        let stated = self.views(config).filter_map(|view| view?.pin_for);
        stated.max().unwrap_or(RouterView::DEFAULT_PIN_FOR)
    }

    pub fn none_reach(&self, config: &ConfigName, instance: &InstanceName) -> bool {
        self.views(config)
            .all(|view| view.is_some_and(|view| view.unreachable.contains(instance)))
    }

    /// Renews a router's lease, and passes on the traffic that it has seen since its last report.
    pub fn hear(
        &mut self,
        report: &RouterReport,
        now: Timestamp,
        observe: impl FnMut(&ConfigName, Generation, &Traffic),
    ) -> Result<(), Refusal> {
        let name = &report.name;
        if self.live.len() >= MAX_ROUTERS && !self.live.contains_key(name) {
            return Err(Refusal::LimitReached(
                "the registry has reached its limit of 1,000 routers".to_owned(),
            ));
        }
        let boots = self.live.entry(name.clone()).or_default();
        let stored = configs_of(boots);
        let mut router = take_boot(boots, report, now);
        router.renew(report, now);
        router.take_views(report, observe);
        if !report.leaving {
            boots.push(router);
        }
        if configs_of(boots) != stored {
            self.changed.insert(name.clone());
        }
        Ok(())
    }

    pub fn expire(&mut self, lease: Span, awake_since: Timestamp, now: Timestamp) {
        let has_lapsed = |router: &mut Router| {
            now - router.heard_at.unwrap_or_default().max(awake_since) >= lease
        };
        self.live.retain(|name, boots| {
            for lapsed in boots.extract_if(.., has_lapsed) {
                if !lapsed.configs.is_empty() {
                    self.changed.insert(name.clone());
                }
            }
            !boots.is_empty()
        });
    }

    /// Adds the records that have changed to `changes`, each as a write of its own.
    pub fn seal(&mut self, changes: &mut Changes) {
        for name in std::mem::take(&mut self.changed) {
            let (key, boots) = (keys::router(&name), self.live.get(&name));
            changes
                .groups
                .push(vec![match boots.map(|boots| configs_of(boots)) {
                    Some(configs) if !configs.is_empty() => keys::put(key, &configs),
                    _ => (key, None),
                }]);
        }
    }
}

fn configs_of(boots: &[Router]) -> BTreeSet<ConfigName> {
    let configs = boots.iter().flat_map(|router| &router.configs);
    configs.cloned().collect()
}

/// Takes the boot that sent `report` out of `boots`. A boot that is new there is most likely a
/// restart, so it replaces the others at once, and nobody waits a whole lease for a dead process.
fn take_boot(boots: &mut Vec<Router>, report: &RouterReport, now: Timestamp) -> Router {
    let is_sender = |router: &Router| router.boot.as_ref() == Some(&report.boot);
    if let Some(index) = boots.iter().position(is_sender) {
        return boots.swap_remove(index);
    }
    for other in boots.iter_mut() {
        // A boot that is about to exit may be the stored one, but it is nobody's successor.
        if !report.leaving || other.boot.is_none() {
            other.give_way_to(report, now);
        }
    }
    boots.sort_by_key(|router| std::cmp::Reverse((!router.configs.is_empty(), router.heard_at)));
    boots.truncate(MAX_BOOTS_PER_NAME - 1);
    Router {
        boot: Some(report.boot.clone()),
        ..Router::default()
    }
}
