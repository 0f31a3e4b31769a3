//! Hears instances and routers, and works out what to tell them.

use std::collections::BTreeMap;

use super::{Control, MAX_CONFIGS};
use crate::{
    protocol::{Assignment, Feed, InstanceReport, Refusal, RouterReport, RouterView, Withheld},
    values::{ConfigName, InstanceName, Revision, Timestamp, Version},
};

impl Control {
    /// Takes in an instance's report. It can affect no config but the one that it is sent to.
    pub fn hear_instance(
        &mut self,
        config: &ConfigName,
        name: &InstanceName,
        report: InstanceReport,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        self.decide(config, now, |config, env| config.hear(name, report, env))
    }

    /// Takes in a router's report. It can affect only the configs that it lists.
    pub fn hear_router(&mut self, report: &RouterReport, now: Timestamp) -> Result<(), Refusal> {
        if report.configs.len().max(report.kept.len()) > MAX_CONFIGS {
            return Err(Refusal::Invalid(
                "a router may route at most 10,000 configs".to_owned(),
            ));
        }
        // The generation numbers in any other table may stand for other content.
        let own = self.version();
        let is_own = report.applied.is_none_or(|seen| seen.shares_store(own));
        let follows = |config: &ConfigName| is_own && !report.kept.contains_key(config);
        self.shared
            .routers
            .hear(report, now, |config, generation, traffic| {
                if let Some(config) = self.configs.get_mut(config).filter(|_| follows(config)) {
                    config.count_requests(traffic.requests);
                    config.observe(generation, traffic);
                }
            })?;
        for (config, view) in &report.configs {
            if let Some(sample) = view.sample.as_ref().filter(|_| follows(config))
                && let Some(config) = self.configs.get_mut(config)
            {
                config.observe_sample(&report.name, &report.boot, sample);
            }
            let Some(seen) = report.version_of(config) else {
                continue;
            };
            if view.latest.get() > 0 || own.precedes(seen) {
                self.decide(config, now, |config, env| {
                    config.check_peer(report.name.as_str(), seen, view.latest, env)
                })?;
            }
        }
        Ok(())
    }

    /// Whether an instance that follows the version `seen` should be answered without waiting.
    pub fn has_news_for_instance(
        &self,
        config: &ConfigName,
        name: &InstanceName,
        seen: Option<Version>,
    ) -> bool {
        let changed_at = self
            .configs
            .get(config)
            .and_then(|one| one.assigned_at(name));
        let version = changed_at.map(|revision| self.shared.version_at(revision));
        !seen
            .zip(version)
            .is_some_and(|(seen, version)| seen.has_reached(version))
    }

    /// The assignment for `boot`, unless another boot has taken the name.
    pub fn assignment(
        &self,
        config: &ConfigName,
        name: &InstanceName,
        boot: &crate::values::BootId,
        now: Timestamp,
    ) -> Result<Assignment, Refusal> {
        self.config(config)?
            .assignment(name, boot, &self.shared.at(now))
    }

    /// The configs of which this router should keep the table that it has.
    fn withheld(&self, report: &RouterReport) -> BTreeMap<ConfigName, Withheld> {
        let withhold = |(name, view): (&ConfigName, &RouterView)| {
            let kept = report.version_of(name).unwrap_or_default();
            let is_foreign = view.latest.get() > 0 && !kept.shares_store(self.version());
            let reason = match self.configs.get(name) {
                Some(config) => config.check_routable(is_foreign).err()?,
                None => is_foreign.then(|| Refusal::UnknownConfig(name.clone()))?,
            };
            let reason = reason.to_string();
            Some((name.clone(), Withheld { reason, kept }))
        };
        report.configs.iter().filter_map(withhold).collect()
    }

    /// The revision that a delta for this router starts from. It needs a snapshot if there is none,
    /// which is also the case whenever a config begins or ceases to be withheld.
    fn delta_base(
        &self,
        report: &RouterReport,
        withheld: &BTreeMap<ConfigName, Withheld>,
    ) -> Option<Revision> {
        let (applied, own) = (report.applied?, self.version());
        let names = report.configs.keys();
        let mut routed = names.filter_map(|name| self.configs.get(name));
        let is_logged = applied.incarnation == own.incarnation
            && applied.has_reached(self.loaded)
            && own.has_reached(applied)
            && routed.all(|config| config.has_deltas_since(applied.revision));
        let is_settled = !report.resync && report.kept.keys().eq(withheld.keys());
        (is_logged && is_settled).then_some(applied.revision)
    }

    /// Whether a router should be answered without waiting.
    pub fn has_news_for_router(&self, report: &RouterReport) -> bool {
        let withheld = self.withheld(report);
        let Some(since) = self.delta_base(report, &withheld) else {
            return true;
        };
        let mut offered = report
            .configs
            .iter()
            .filter(|(name, _)| !withheld.contains_key(*name));
        offered.any(|(name, view)| {
            view.lacks_table
                || self
                    .configs
                    .get(name)
                    .is_some_and(|one| one.table_changed_since(since))
        })
    }

    /// A snapshot or a delta of the tables that a router asks for.
    pub fn feed(&self, report: &RouterReport) -> Feed {
        let withheld = self.withheld(report);
        let since = self.delta_base(report, &withheld);
        let news = |(name, view): (&ConfigName, &RouterView)| {
            let feed = match (self.configs.get(name), since.filter(|_| !view.lacks_table)) {
                _ if withheld.contains_key(name) => None,
                (Some(config), Some(since)) => config
                    .table_changed_since(since)
                    .then(|| config.feed(Some(since))),
                (Some(config), None) => Some(config.feed(None)),
                (None, since) => since.is_none().then(Default::default),
            };
            Some((name.clone(), feed?))
        };
        Feed {
            version: self.version(),
            since: since.and(report.applied),
            configs: report.configs.iter().filter_map(news).collect(),
            withheld,
        }
    }
}
