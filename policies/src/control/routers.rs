//! The live routers: their leases, what they have applied and what they have seen.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    control::keys::{self, Write},
    protocol::{Refusal, RouterReport, RouterView, Traffic},
    values::{BootId, ConfigName, Generation, InstanceName, RouterName, Span, Timestamp, Version},
};

const MAX_ROUTERS: usize = 1000;

#[derive(Debug, Default)]
pub(crate) struct Router {
    /// The only part that is stored, so that a registry that takes over knows whom to wait for.
    configs: BTreeSet<ConfigName>,
    boot: Option<BootId>,
    /// Unset until it reports to this registry process.
    pub heard_at: Option<Timestamp>,
    applied: Option<Version>,
    /// The configs that it routes by an older table, because their news was withheld from it.
    kept: BTreeSet<ConfigName>,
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
}

#[derive(Debug, Default)]
pub(crate) struct Routers {
    live: BTreeMap<RouterName, Router>,
    changed: BTreeSet<RouterName>,
}

impl Routers {
    pub fn load(&mut self, name: RouterName, configs: BTreeSet<ConfigName>) {
        self.live.insert(
            name,
            Router {
                configs,
                ..Router::default()
            },
        );
    }

    pub fn of<'a>(
        &'a self,
        config: &'a ConfigName,
    ) -> impl Iterator<Item = (&'a RouterName, &'a Router)> {
        self.live
            .iter()
            .filter(|(_, router)| router.configs.contains(config))
    }

    pub fn have_tripped(&self, config: &ConfigName, candidate: Generation) -> bool {
        let mut views = self
            .live
            .values()
            .filter_map(|router| router.views.get(config));
        views.any(|view| view.tripped == Some(candidate))
    }

    /// How long a client may stay pinned to a generation of `config`, on any router.
    pub fn longest_pin(&self, config: &ConfigName) -> Span {
        let stated = self
            .of(config)
            .filter_map(|(_, router)| router.views.get(config)?.pin_for);
        stated.max().unwrap_or(RouterView::DEFAULT_PIN_FOR)
    }

    pub fn none_reach(&self, config: &ConfigName, instance: &InstanceName) -> bool {
        let has_given_up = |router: &Router| {
            router
                .views
                .get(config)
                .is_some_and(|view| view.unreachable.contains(instance))
        };
        self.of(config).all(|(_, router)| has_given_up(router))
    }

    /// Renews a router's lease, and passes on the traffic that it has seen since its last report.
    pub fn hear(
        &mut self,
        report: &RouterReport,
        now: Timestamp,
        mut observe: impl FnMut(&ConfigName, Generation, &Traffic),
    ) -> Result<(), Refusal> {
        let name = &report.name;
        if self.live.len() >= MAX_ROUTERS && !self.live.contains_key(name) {
            return Err(Refusal::LimitReached(
                "the registry has reached its limit of 1,000 routers".to_owned(),
            ));
        }
        if report.leaving {
            // During an upgrade the new boot may have reported already.
            if self
                .live
                .get(name)
                .is_some_and(|router| router.boot.as_ref().is_none_or(|boot| *boot == report.boot))
            {
                self.live.remove(name);
                self.changed.insert(name.clone());
            }
            return Ok(());
        }
        let router = self.live.entry(name.clone()).or_default();
        if router.boot.replace(report.boot.clone()).as_ref() != Some(&report.boot) {
            (router.applied, router.views) = Default::default();
        }
        if !router.configs.iter().eq(report.configs.keys()) {
            router.configs = report.configs.keys().cloned().collect();
            self.changed.insert(name.clone());
        }
        router.heard_at = Some(now);
        let versions = report.applied.zip(router.applied);
        if !versions.is_some_and(|(reported, known)| reported.precedes(known)) {
            router.applied = report.applied;
            router.kept = report.kept.keys().cloned().collect();
        }
        let mut earlier = std::mem::replace(&mut router.views, report.configs.clone());
        for (config, view) in &mut router.views {
            // Totals from before the first report could be of any age, so they are not judged.
            let Some(mut earlier) = earlier.remove(config) else {
                continue;
            };
            for (generation, totals) in &mut view.traffic {
                let earlier = earlier.traffic.remove(generation).unwrap_or_default();
                if totals.requests > earlier.requests {
                    observe(config, *generation, &totals.since(&earlier));
                } else {
                    *totals = earlier;
                }
            }
        }
        Ok(())
    }

    pub fn expire(&mut self, lease: Span, awake_since: Timestamp, now: Timestamp) {
        let has_lapsed = |_: &_, router: &mut Router| {
            now - router.heard_at.unwrap_or_default().max(awake_since) >= lease
        };
        self.changed
            .extend(self.live.extract_if(.., has_lapsed).map(|(name, _)| name));
    }

    pub fn seal(&mut self) -> Vec<Write> {
        let record = |name| match self.live.get(&name) {
            Some(router) => keys::put(keys::router(&name), &router.configs),
            None => (keys::router(&name), None),
        };
        std::mem::take(&mut self.changed)
            .into_iter()
            .map(record)
            .collect()
    }
}
