//! What routers know: each config's pointer and weights, and who holds what.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    protocol::{Sample, Traffic},
    rollouts::{Allowance, Audience, Preview},
    values::{
        Address, BootId, ConfigName, Digest, Generation, InstanceName, Labels, Role, RouterName,
        Span, Version, Weight, Zone,
    },
};

/// Which generations of a config may serve, and in what shares.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Routing {
    pub active: Option<Generation>,
    pub candidate: Option<Candidate>,
    pub outgoing: Option<Outgoing>,
    /// The active generation, the candidate, the outgoing one and retained predecessors. Any
    /// other up to `latest` is retired or revoked.
    pub generations: Vec<Routable>,
    /// Recent generations that an abort or a rollback revoked. They cannot be required.
    pub revoked: BTreeSet<Generation>,
    /// The highest number published; a requirement above it is ahead of this table.
    pub latest: Generation,
    /// Set while the active generation is in its guard: the one that it is compared with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predecessor_in_guard: Option<Generation>,
    /// What the judged generation changes on purpose.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub may_change: Vec<Allowance>,
    /// Requests that get the candidate whatever its weight.
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "crate::values::newer_keys::ignore"
    )]
    pub audiences: Vec<Audience>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub previews: Vec<Preview>,
    /// The candidate, or else the active generation, if it was published urgently.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub urgent: Option<Generation>,
}

impl Routing {
    /// The generation that a running rollout judges: its candidate, or the active one in its guard.
    pub fn judged(&self) -> Option<Generation> {
        let active = self.active?;
        let guarded = self.predecessor_in_guard.map(|_| active);
        let judged = self.candidate.map(|one| one.generation).or(guarded);
        judged.filter(|_| judged != self.urgent)
    }

    /// The urgent generation, once it has all traffic. No older one serves from then on.
    pub fn mandatory(&self) -> Option<Generation> {
        let is_partial =
            |one: Candidate| Some(one.generation) == self.urgent && one.weight < Weight::FULL;
        self.urgent
            .filter(|_| !self.candidate.is_some_and(is_partial))
    }

    /// The generation that a judged one is compared with.
    pub fn baseline(&self) -> Option<Generation> {
        self.predecessor_in_guard.or(self.active)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Candidate {
    pub generation: Generation,
    /// The effective weight. A user whose bucket is below it goes to the candidate.
    pub weight: Weight,
    /// It has taken live traffic, so it can be required and can serve as a fallback.
    pub live: bool,
}

/// The generation that instances still hold after the pointer or an abort left it behind. Even
/// when revoked, it serves unpinned requests while the active one has no holder or too few.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Outgoing {
    pub generation: Generation,
    /// While too few instances hold the active generation, this share of users overflows to the
    /// outgoing one. Their requests count as fallbacks.
    pub spill: Weight,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Routable {
    pub generation: Generation,
    pub digest: Digest,
    pub stands_in_for: BTreeSet<Generation>,
    /// Only an instance has named it, to a router without a registry, so it cannot be required.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[cfg_attr(feature = "openapi", schema(ignore))]
    pub is_unconfirmed: bool,
}

/// An instance that has an address.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Endpoint {
    pub boot: BootId,
    pub address: Address,
    pub zone: Zone,
    pub role: Role,
    pub weight: u32,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// The generations that it has applied with the right digest. The list is empty while it
    /// drains. Routers ignore any generation that `Routing` does not list.
    pub holds: Vec<Holding>,
    /// Its lease has run out. It may only be cut off from the registry, so a router goes on using
    /// it while it passes that router's own checks.
    pub lapsed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Holding {
    pub generation: Generation,
    /// An unhealthy holder serves only when there is no healthy one.
    pub healthy: bool,
}

/// What a router sends each time it asks for news. It also renews the router's lease.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RouterReport {
    pub name: RouterName,
    pub boot: BootId,
    /// The configs that it routes.
    pub configs: BTreeMap<ConfigName, RouterView>,
    /// The version of the table that it routes by, which may be a saved one.
    pub applied: Option<Version>,
    /// For each config that the last feed withheld, the version of the table that it has kept.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kept: BTreeMap<ConfigName, Version>,
    /// Asks for a snapshot: at start, and after a call that failed.
    #[serde(default)]
    pub resync: bool,
    /// Holds the answer this long at most while there is no news.
    #[serde(default)]
    pub wait_ms: u64,
    /// It is about to exit, so nobody should wait for it.
    #[serde(default)]
    pub leaving: bool,
}

impl RouterReport {
    /// The version of the table that the router routes `config` by.
    pub fn version_of(&self, config: &ConfigName) -> Option<Version> {
        self.kept.get(config).copied().or(self.applied)
    }
}

/// What a router has seen of one config.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct RouterView {
    /// `Routing::latest` of its table, so that a restored registry reuses no number.
    pub latest: Generation,
    /// Totals since this boot, for the generations in its table.
    pub traffic: BTreeMap<Generation, Traffic>,
    /// Single attempts since its last report, while a rollout is judged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<Sample>,
    /// A candidate that its local breaker cut off.
    pub tripped: Option<Generation>,
    /// Lapsed instances that fail its own checks too. The registry forgets them in time.
    pub unreachable: BTreeSet<InstanceName>,
    /// The longest `pin_for` of its routes to the config.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pin_for: Option<Span>,
    /// Its first route to the config is new, so it needs the whole table even in a delta.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lacks_table: bool,
}

impl RouterView {
    pub const DEFAULT_PIN_FOR: Span = Span::from_secs(30 * 60);
}

/// The answer to a [`RouterReport`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Feed {
    pub version: Version,
    /// Set for a delta, which applies only to a table of this version. Otherwise this is a
    /// snapshot, with every config that was asked for and is not withheld.
    pub since: Option<Version>,
    pub configs: BTreeMap<ConfigName, ConfigFeed>,
    /// The configs that the registry cannot vouch for at present. The router keeps its tables of
    /// them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub withheld: BTreeMap<ConfigName, Withheld>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Withheld {
    pub reason: String,
    /// The version of the table that the router keeps, which it repeats in its next report.
    pub kept: Version,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ConfigFeed {
    pub routing: Arc<Routing>,
    /// New and changed endpoints; in a snapshot, all.
    pub endpoints: BTreeMap<InstanceName, Arc<Endpoint>>,
    pub removed: Vec<InstanceName>,
}
