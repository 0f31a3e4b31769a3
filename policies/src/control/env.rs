//! What a config's decisions may read of the rest of the registry.

use std::collections::BTreeMap;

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

pub(crate) struct Env<'a> {
    pub now: Timestamp,
    pub settings: &'a ControlSettings,
    pub committed: Version,
    /// The version that the next commit will have.
    pub pending: Version,
    pub lineage: &'a Lineage,
    /// When this process took over or came out of a stall. No lease expires until one lease time
    /// after it.
    pub awake_since: Timestamp,
    pub routers: &'a Routers,
    /// The active generation of each config that has been published.
    pub pointers: &'a BTreeMap<ConfigName, Generation>,
    /// Why the store takes no writes.
    pub outage: Option<&'a str>,
}

impl Env<'_> {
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
