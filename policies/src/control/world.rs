//! The registry's state that belongs to no single config.

use std::collections::BTreeMap;

use super::{ControlSettings, config::Config, routers::Routers};
use crate::{
    control::env::Env,
    values::{ConfigName, Generation, Incarnation, Timestamp, Version},
};

#[derive(Debug)]
pub(super) struct World {
    pub settings: ControlSettings,
    pub committed: Version,
    /// Greater than the committed one while a commit is to raise it.
    pub incarnation: Incarnation,
    pub origin: Incarnation,
    pub awake_since: Timestamp,
    pub ticked_at: Timestamp,
    pub routers: Routers,
    pub pointers: BTreeMap<ConfigName, Generation>,
    pub outage: Option<String>,
}

impl World {
    pub fn at(&self, now: Timestamp) -> Env<'_> {
        Env {
            now,
            settings: &self.settings,
            committed: self.committed,
            pending: self.pending(),
            origin: self.origin,
            awake_since: self.awake_since,
            routers: &self.routers,
            pointers: &self.pointers,
            outage: self.outage.as_deref(),
        }
    }

    /// Lets the configs that require `config` see its active generation.
    pub fn note_pointer(&mut self, name: &ConfigName, config: &Config) {
        if let Some(pointer) = config.pointer() {
            self.pointers.insert(name.clone(), pointer);
        }
    }

    pub fn pending(&self) -> Version {
        Version {
            incarnation: self.incarnation,
            revision: self.committed.revision.next(),
        }
    }
}
