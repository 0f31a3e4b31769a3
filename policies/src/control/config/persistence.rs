//! Builds a config from its stored records, and collects its changes for the next commit.

use std::sync::Arc;

use super::{Config, Ledger, directive::Directive, rollout::Phase, table};
use crate::{
    control::{changes::Changes, env::Env},
    values::Revision,
};

impl Config {
    /// Adds what has changed to the next commit. The ledger goes before the instances' records,
    /// because those refer to it and a store may land only the first groups of a commit.
    pub fn seal(&mut self, changes: &mut Changes, env: &Env) {
        let membership = self.membership.seal(&self.name);
        if self.ledger.seal(membership, changes, env) && self.derive(env.pending().revision) {
            changes.redirected.push(self.name.clone());
        }
        self.roster.seal(&self.name, changes);
    }

    /// Works out from the ledger what routers and instances are told. Returns whether the
    /// instances' part has changed.
    fn derive(&mut self, revision: Revision) -> bool {
        let routing = table::routing(&self.ledger);
        if routing != *self.routing {
            (self.routing, self.routed_at) = (Arc::new(routing), revision);
        }
        let directive = Directive::from(&self.ledger);
        let has_changed = directive != self.directive;
        if has_changed {
            (self.directive, self.directed_at) = (directive, revision);
        }
        has_changed
    }

    pub fn has_changes(&self) -> bool {
        self.ledger.has_changes() || self.roster.has_changes()
    }

    pub fn mark_committed(&mut self) {
        self.ledger.mark_committed();
    }

    pub fn revert(&mut self, is_unknown: bool) {
        self.ledger.revert(is_unknown);
    }

    /// Reads one stored record. `kind` and `rest` are the parts of its key before and after the
    /// config's name. The ledger must be read before the instances.
    pub fn load(
        &mut self,
        kind: &str,
        rest: Option<&str>,
        json: &[u8],
        env: &Env,
    ) -> Result<(), Box<dyn std::error::Error>> {
        match (kind, rest) {
            ("ledger", None) => {
                self.ledger = Ledger::new(self.name.clone(), serde_json::from_slice(json)?)
            }
            ("membership", None) => self.membership.load(serde_json::from_slice(json)?),
            (_, name) => {
                let name = name.unwrap_or_default().parse()?;
                let record = serde_json::from_slice(json)?;
                self.roster.load(name, record, &self.ledger, env);
            }
        }
        Ok(())
    }

    /// Prepares the config to go on from its stored records, once all of them have been read.
    pub fn take_over(&mut self, env: &Env) {
        self.derive(env.committed.revision);
        self.directed_at = env.committed.revision;
        if let Some(rollout) = self.ledger.rollout_mut() {
            rollout.take_over(env.now, env.settings.lease);
            if let Phase::Guard { baseline, .. } = rollout.phase() {
                self.analysis.restart(baseline.clone());
            }
        }
        self.needs_step = true;
        if self.ledger.incarnation < env.lineage.first() {
            self.ledger
                .freeze("the store was restored from a backup", None, env);
        }
    }
}
