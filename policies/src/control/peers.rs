//! Hears instances and routers, and works out what to tell them.

use super::Control;
use crate::{
    control::config::Config,
    protocol::{Assignment, Feed, InstanceReport, Refusal, RouterReport},
    values::{ConfigName, Incarnation, InstanceName, Revision, Span, Timestamp, Version},
};

/// Incarnations are readings of a clock, and no clock is wrong by more than this.
const CLOCK_ERROR: Span = Span::from_secs(365 * 86_400);

impl Control {
    pub fn hear_instance(
        &mut self,
        config: &ConfigName,
        name: &InstanceName,
        report: InstanceReport,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let seen = report.seen;
        let known = report
            .status
            .generations
            .iter()
            .map(|status| status.generation)
            .max()
            .unwrap_or_default();
        self.freeze_if_behind(name.as_str(), seen, now)?;
        self.decide(config, now, |config, env| {
            config.hear(name, report, env)?;
            seen.inspect(|seen| config.check_peer(name.as_str(), *seen, known, env));
            Ok(())
        })
    }

    pub fn hear_router(&mut self, report: &RouterReport, now: Timestamp) -> Result<(), Refusal> {
        let name = report.name.as_str();
        self.freeze_if_behind(name, report.applied, now)?;
        self.world
            .routers
            .hear(report, now, |config, generation, traffic| {
                if let Some(config) = self.configs.get_mut(config) {
                    config.observe(generation, traffic);
                }
            })?;
        for (config, view) in &report.configs {
            if let Some(applied) = report.applied.filter(|_| view.latest.get() > 0) {
                self.decide(config, now, |config, env| {
                    config.check_peer(name, applied, view.latest, env);
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    /// A peer that is ahead of the store proves that the store is an old copy. It then starts an
    /// incarnation that the peer will follow, and freezes every config as a restore does.
    fn freeze_if_behind(
        &mut self,
        peer: &str,
        seen: Option<Version>,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let own = Version {
            incarnation: self.world.incarnation,
            ..self.world.committed
        };
        let Some(seen) = seen.filter(|seen| *seen > own) else {
            return Ok(());
        };
        if seen.incarnation.get() > (now + CLOCK_ERROR).millis().max(own.incarnation.get()) {
            return Err(Refusal::Invalid(format!(
                "no registry has issued version {seen}"
            )));
        }
        self.world.incarnation = seen.incarnation.next().max(Incarnation::new(now.millis()));
        let why = format!("{peer} is ahead of the store, at version {seen}");
        self.configs
            .values_mut()
            .for_each(|config| config.freeze(&why, &self.world.at(now)));
        Ok(())
    }

    /// Whether an instance that follows the version `seen` should be answered without waiting.
    pub fn has_news_for_instance(
        &self,
        config: &ConfigName,
        name: &InstanceName,
        seen: Option<Version>,
    ) -> bool {
        let version = self
            .configs
            .get(config)
            .and_then(|config| config.assignment_version(name, self.version()));
        version.is_none() || version > seen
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
            .assignment(name, boot, &self.world.at(now))
    }

    fn routed<'a>(&'a self, report: &'a RouterReport) -> impl Iterator<Item = &'a Config> {
        report
            .configs
            .keys()
            .filter_map(|name| self.configs.get(name))
    }

    /// The revision that a delta for this router starts from, if one will do.
    fn delta_base(&self, report: &RouterReport) -> Option<Revision> {
        let applied = report
            .applied
            .filter(|applied| applied.incarnation == self.version().incarnation)?;
        let is_logged = applied.revision >= self.loaded.revision
            && self
                .routed(report)
                .all(|config| config.has_deltas_since(applied.revision));
        (is_logged && !report.resync).then_some(applied.revision)
    }

    pub fn has_news_for_router(&self, report: &RouterReport) -> bool {
        let since = self.delta_base(report);
        since.is_none_or(|since| {
            self.routed(report)
                .any(|config| config.table_changed_since(since))
        })
    }

    pub fn feed(&self, report: &RouterReport) -> Result<Feed, Refusal> {
        self.routed(report).try_for_each(Config::check_routable)?;
        let since = self.delta_base(report);
        let news = |name: &ConfigName| {
            let feed = match (self.configs.get(name), since) {
                (Some(config), Some(since)) => config
                    .table_changed_since(since)
                    .then(|| config.feed(Some(since))),
                (Some(config), None) => Some(config.feed(None)),
                (None, since) => since.is_none().then(Default::default),
            };
            Some((name.clone(), feed?))
        };
        Ok(Feed {
            version: self.version(),
            since: since.and(report.applied),
            configs: report.configs.keys().filter_map(news).collect(),
        })
    }
}
