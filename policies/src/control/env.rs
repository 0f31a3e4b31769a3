//! What a config's decisions may read of the rest of the registry.

use std::{collections::BTreeMap, ops::Deref};

use super::{lineage::Lineage, routers::Routers};
use crate::values::{ConfigName, Generation, Revision, Span, Timestamp, Version};

/// The registry's own options that bear on decisions.
#[derive(Debug, Clone)]
pub struct ControlSettings {
    /// How long an instance or a router may stay silent.
    pub lease: Span,
    /// How many generations of each config keep their files, beside those in use.
    pub retain: usize,
    pub can_query_gates: bool,
}

impl Default for ControlSettings {
    fn default() -> Self {
        Self {
            lease: Span::from_secs(10),
            retain: 10,
            can_query_gates: false,
        }
    }
}

/// The registry's state that belongs to no single config.
#[derive(Debug)]
pub(crate) struct SharedState {
    pub settings: ControlSettings,
    pub committed: Version,
    /// Its present incarnation is greater than the committed one while a commit is to raise that.
    pub lineage: Lineage,
    /// When this process took over or came out of a stall. No lease expires until one lease time
    /// after it.
    pub awake_since: Timestamp,
    pub ticked_at: Timestamp,
    pub routers: Routers,
    /// The active generation of each config that has been published.
    pub pointers: BTreeMap<ConfigName, Generation>,
    /// Why the store takes no writes.
    pub outage: Option<String>,
}

/// The shared state at one moment, for reading only.
pub(crate) struct Env<'a> {
    pub now: Timestamp,
    shared: &'a SharedState,
}

impl Deref for Env<'_> {
    type Target = SharedState;

    fn deref(&self) -> &SharedState {
        self.shared
    }
}

impl SharedState {
    pub fn at(&self, now: Timestamp) -> Env<'_> {
        Env { now, shared: self }
    }

    /// Lets the configs that require `name` see its active generation.
    pub fn note_pointer(&mut self, name: &ConfigName, pointer: Option<Generation>) {
        match pointer {
            Some(pointer) => self.pointers.insert(name.clone(), pointer),
            None => self.pointers.remove(name),
        };
    }

    /// The version that the next commit will have.
    pub fn pending(&self) -> Version {
        Version {
            store: self.committed.store,
            incarnation: self.lineage.present(),
            revision: self.committed.revision.next(),
        }
    }

    pub fn version_at(&self, revision: Revision) -> Version {
        Version {
            revision,
            ..self.committed
        }
    }

    /// Whether every live router of `config` routes by `revision` or a later one.
    pub fn routers_have(&self, config: &ConfigName, revision: Revision) -> bool {
        self.routers
            .of(config)
            .all(|(_, router)| router.has_applied(config, self.version_at(revision)))
    }
}
