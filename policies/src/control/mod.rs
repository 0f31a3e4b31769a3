//! Everything that a registry decides, for all configs, without IO.
//!
//! Its driver repeats one round: pass on requests, [`Control::tick`], commit what
//! [`Control::seal`] returns on condition of [`Control::version`], and only then answer anyone.

mod census;
mod changes;
mod config;
mod env;
pub mod keys;
mod lineage;
mod overview;
mod peers;
mod records;
mod routers;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use changes::Changes;
pub use config::GateQuery;
pub use env::ControlSettings;
use env::Env;
pub use records::UnreadableRecord;

use crate::{
    control::config::Config,
    protocol::{Action, Actor, Done, InstanceView, Order, Refusal, Status},
    releases::{Publish, Published, Terms},
    values::{ConfigName, Generation, Timestamp, Version},
};

const MAX_CONFIGS: usize = 10_000;

#[derive(Debug)]
pub struct Control {
    shared: env::SharedState,
    configs: BTreeMap<ConfigName, Config>,
    /// The version at which this process took over. A router whose table is older needs a snapshot.
    loaded: Version,
    /// The store has no record of its incarnation yet.
    is_new: bool,
}

impl Control {
    /// The version of the last commit.
    pub fn version(&self) -> Version {
        self.shared.committed
    }

    pub fn configs(&self) -> impl Iterator<Item = &ConfigName> {
        self.existing().map(|(name, _)| name)
    }

    fn existing(&self) -> impl Iterator<Item = (&ConfigName, &Config)> {
        self.configs.iter().filter(|(_, one)| !one.is_deleted())
    }

    /// The configs that have a history, which deleted ones keep.
    pub fn configs_with_deleted(&self) -> impl Iterator<Item = &ConfigName> {
        self.configs.keys()
    }

    fn config(&self, name: &ConfigName) -> Result<&Config, Refusal> {
        self.configs
            .get(name)
            .filter(|config| !config.is_deleted())
            .ok_or_else(|| Refusal::UnknownConfig(name.clone()))
    }

    /// Runs a decision on a config. An unknown config is created for it, and dropped again if the
    /// decision leaves it blank.
    fn decide<T>(
        &mut self,
        name: &ConfigName,
        now: Timestamp,
        decision: impl FnOnce(&mut Config, &Env) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if self.configs.len() >= MAX_CONFIGS && !self.configs.contains_key(name) {
            return Err(Refusal::LimitReached(
                "the registry has reached its limit of 10,000 configs".to_owned(),
            ));
        }
        let blank = || Config::new(name.clone(), self.shared.lineage.present());
        let config = self.configs.entry(name.clone()).or_insert_with(blank);
        let answer = decision(config, &self.shared.at(now));
        self.shared.note_pointer(name, config.pointer());
        if config.is_blank() {
            self.configs.remove(name);
        }
        answer
    }

    /// Publishes a release. The caller has checked the bundle against its rules, and `terms` is
    /// what those rules ask of instances.
    pub fn publish<'a>(
        &mut self,
        name: &ConfigName,
        publish: &Publish,
        terms: Terms,
        by: impl Into<Actor<'a>>,
        now: Timestamp,
    ) -> Result<Published, Refusal> {
        self.decide(name, now, |config, env| {
            config.publish(publish, terms, by.into(), env)
        })
    }

    pub fn dry_run<'a>(
        &self,
        name: &ConfigName,
        publish: &Publish,
        by: impl Into<Actor<'a>>,
        now: Timestamp,
    ) -> Result<Published, Refusal> {
        let blank = Config::new(name.clone(), self.shared.lineage.present());
        let config = self.configs.get(name).unwrap_or(&blank);
        let proposal = config.propose(publish, by.into(), &self.shared.at(now))?;
        Ok(proposal.answer)
    }

    pub fn order<'a>(
        &mut self,
        name: &ConfigName,
        order: &Order,
        by: impl Into<Actor<'a>>,
        now: Timestamp,
    ) -> Result<Done, Refusal> {
        match order.action {
            Action::DefaultPlan(Some(_)) | Action::Policy(Some(_)) => {}
            // A repeat of a delete must reach the config, which remembers the first answer.
            Action::Delete if self.configs.contains_key(name) => self.check_not_required(name)?,
            _ => drop(self.config(name)?),
        }
        let mut done = self.decide(name, now, |config, env| config.order(order, by.into(), env))?;
        if let Some(confirmed) = self.configs.get(name).and_then(Config::confirmed) {
            self.shared.lineage.raise(confirmed, self.shared.committed);
        }
        if matches!(order.action, Action::Rollback { .. } | Action::Abort) {
            let active = self.shared.pointers.get(name).copied().unwrap_or_default();
            done.warnings.extend(self.broken_dependencies(name, active));
        }
        Ok(done)
    }

    fn check_not_required(&self, name: &ConfigName) -> Result<(), Refusal> {
        let mut configs = self.configs.iter();
        match configs.find(|(_, config)| config.requirement_on(name).is_some()) {
            Some((other, _)) => Err(Refusal::WrongState(format!(
                "{other} requires {name}: publish {other} without that first"
            ))),
            None => Ok(()),
        }
    }

    /// Names the configs that require more of `name` than `active`.
    fn broken_dependencies(&self, name: &ConfigName, active: Generation) -> Vec<String> {
        let warning = |(other, config): (&ConfigName, &Config)| {
            let (need, generation) = config
                .requirement_on(name)
                .filter(|(need, _)| *need > active)?;
            Some(format!(
                "generation {generation} of {other} requires {name} at {need} or later, and {active} is active"
            ))
        };
        self.configs.iter().filter_map(warning).collect()
    }

    /// Expires leases and lets the promoter act.
    pub fn tick(&mut self, now: Timestamp) {
        let shared = &mut self.shared;
        let gap = now - std::mem::replace(&mut shared.ticked_at, now);
        if gap.millis() > shared.settings.lease.millis() / 2 {
            // This process stalled and could hear nobody, so every lease starts again from now.
            shared.awake_since = now;
        }
        let lease = shared.settings.lease;
        shared.routers.expire(lease, shared.awake_since, now);
        // A blank config stays while a router routes it, because that router may not yet have heard
        // that its last instance is gone.
        self.configs
            .retain(|name, config| !config.is_blank() || shared.routers.of(name).next().is_some());
        for (name, config) in &mut self.configs {
            let before = config.pointer();
            config.tick(&shared.at(now));
            if config.pointer() != before {
                shared.note_pointer(name, config.pointer());
            }
        }
    }

    /// When the promoter has work next. The caller must also tick several times a second, for the
    /// leases.
    pub fn next_step(&self) -> Option<Timestamp> {
        self.configs.values().filter_map(Config::next_step).min()
    }

    pub fn status(&self, name: &ConfigName, now: Timestamp) -> Result<Status, Refusal> {
        Ok(self.config(name)?.status(&self.shared.at(now)))
    }

    pub fn instances(
        &self,
        name: &ConfigName,
        now: Timestamp,
    ) -> Result<Vec<InstanceView>, Refusal> {
        Ok(self.config(name)?.instances(&self.shared.at(now)))
    }

    /// For each config, the generations whose files must be kept.
    pub fn retained(&self) -> BTreeMap<ConfigName, Vec<Generation>> {
        self.configs
            .iter()
            .map(|(name, config)| (name.clone(), config.retained()))
            .collect()
    }

    pub fn gate_queries(&self) -> Vec<GateQuery> {
        self.configs
            .values()
            .flat_map(Config::gate_queries)
            .collect()
    }

    /// Takes the number that a gate's query yielded, or why it yielded none.
    pub fn read_gate(&mut self, query: &GateQuery, answer: Result<f64, String>, now: Timestamp) {
        if let Some(config) = self.configs.get_mut(&query.config) {
            config.read_gate(query, answer, now);
        }
    }
}
