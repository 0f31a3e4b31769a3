//! Turns a config's decisions into writes, and stored records back into a config.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;

use super::{
    Config, Env, analysis::Analysis, directive::Directive, rollout::Phase, roster::Instance, table,
};
use crate::{
    control::{
        Changes,
        keys::{self, Archive, Write},
    },
    protocol::Event,
    values::{InstanceName, Revision},
};

/// What has changed since the last commit.
#[derive(Debug, Default)]
pub(super) struct Journal {
    /// The ledger may differ from the committed one.
    pub is_touched: bool,
    /// Written in one transaction with the ledger.
    pub archive: Vec<Write>,
    /// Written after it, each on its own.
    pub separate: Vec<Write>,
    pub events: Vec<Event>,
    pub instances: BTreeSet<InstanceName>,
    pub reassigned: BTreeSet<InstanceName>,
}

impl Config {
    pub(super) fn archive(&mut self, series: Archive, number: u64, record: &impl Serialize) {
        self.journal
            .archive
            .push(keys::put(series.key(&self.name, number), record));
    }

    /// Adds what has changed to the next commit. The ledger goes before the instances' records,
    /// since a store may land only the first groups, and those records refer to it.
    pub fn seal(&mut self, changes: &mut Changes, env: &Env) {
        let journal = std::mem::take(&mut self.journal);
        if journal.is_touched && self.ledger != self.committed {
            self.seal_ledger(journal.archive, changes, env);
        }
        let record = |name: &InstanceName| match self.roster.get(name) {
            Some(instance) => keys::put(keys::instance(&self.name, name), &instance.record),
            None => (keys::instance(&self.name, name), None),
        };
        let separate = journal.instances.iter().map(record).chain(journal.separate);
        changes.groups.extend(separate.map(|write| vec![write]));
        let reassigned = journal.reassigned.into_iter();
        changes
            .reassigned
            .extend(reassigned.map(|name| (self.name.clone(), name)));
        changes.events.extend(journal.events);
    }

    /// Adds the ledger to `group`, the writes that must land with it or not at all.
    fn seal_ledger(&mut self, mut group: Vec<Write>, changes: &mut Changes, env: &Env) {
        let (ledger, before, revision) = (&mut self.ledger, &self.committed, env.pending.revision);
        let routable = ledger.routable();
        for generation in before.routable() {
            ledger.lingering.insert(generation, revision);
        }
        ledger
            .lingering
            .retain(|generation, _| !routable.contains(generation));
        ledger.retain(env.settings.retain);
        group.push(keys::put(keys::ledger(&self.name), ledger));
        if ledger.membership_epoch != before.membership_epoch {
            group.push(keys::put(keys::membership(&self.name), &self.membership));
        }
        changes.groups.push(group);
        if self.derive(revision) {
            changes.redirected.push(self.name.clone());
        }
        self.is_sealed = true;
    }

    /// Brings the table and the directive in line with the ledger. Says if the directive changed.
    fn derive(&mut self, revision: Revision) -> bool {
        let routing = table::routing(&self.ledger);
        if routing != *self.table.routing {
            self.table.routing = Arc::new(routing);
            self.table.routing_at = revision;
        }
        let directive = Directive::from(&self.ledger);
        let has_changed = directive != self.directive;
        if has_changed {
            self.directive = directive;
            self.directed_at = revision;
        }
        has_changed
    }

    pub fn has_changes(&self) -> bool {
        self.journal.is_touched || !self.journal.instances.is_empty()
    }

    pub fn mark_committed(&mut self) {
        if std::mem::take(&mut self.is_sealed) {
            self.committed = self.ledger.clone();
        }
    }

    /// Goes back to what the store is known to hold, after a commit that may not have landed.
    pub fn revert(&mut self, is_unknown: bool) {
        let candidate = self.committed.candidate();
        self.is_promotion_unknown =
            is_unknown && candidate.is_some() && self.ledger.active() == candidate;
        self.ledger = self.committed.clone();
    }

    /// Reads one stored record: `kind` and `rest` are the parts of its key around the config's
    /// name.
    pub fn load(
        &mut self,
        kind: &str,
        rest: Option<&str>,
        json: &[u8],
        env: &Env,
    ) -> Result<(), String> {
        let unreadable = |error: serde_json::Error| error.to_string();
        match (kind, rest) {
            ("ledger", None) => self.ledger = serde_json::from_slice(json).map_err(unreadable)?,
            ("membership", None) => {
                self.membership = serde_json::from_slice(json).map_err(unreadable)?
            }
            (_, name) => {
                let name = name
                    .unwrap_or_default()
                    .parse()
                    .map_err(|error: crate::values::ParseError| error.to_string())?;
                let record = serde_json::from_slice(json).map_err(unreadable)?;
                self.roster.insert(name, Instance::new(record, env.now));
            }
        }
        Ok(())
    }

    /// Picks up where the store's records leave off.
    pub fn take_over(&mut self, env: &Env) {
        let revision = env.committed.revision;
        self.committed = self.ledger.clone();
        self.derive(revision);
        self.directed_at = revision;
        for name in self.roster.keys().cloned().collect::<Vec<_>>() {
            self.index(&name, revision);
        }
        if let Some(rollout) = &mut self.ledger.rollout {
            rollout.clamp_times(env.now);
            if let Phase::Guard { until, baseline } = &mut rollout.phase {
                // Nobody watched while the registry was away, so the guard goes on for a while.
                let at_least = rollout.plan.guard.min(env.settings.lease);
                *until = (*until).max(rollout.clock.read(env.now) + at_least);
                self.analysis = Analysis::against(baseline.clone());
            }
        }
        self.needs_step = true;
        if self.ledger.incarnation < env.committed.incarnation {
            self.freeze("the store was restored from a backup", env);
        }
    }
}
