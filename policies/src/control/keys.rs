//! Where each record lives in a store. `live/` is loaded at start; `archive/` is read on demand.

use serde::Serialize;

use crate::values::{ConfigName, InstanceName, RouterName};

pub const LIVE: &str = "live/";
pub const INCARNATION: &str = "live/incarnation";
/// The store's first incarnation, which is also its identity.
pub const ORIGIN: &str = "live/origin";
pub(crate) const LINEAGE: &str = "live/lineage";

/// A record to put or, without a value, to delete.
pub type Write = (String, Option<Vec<u8>>);

pub(crate) fn put(key: impl Into<String>, record: &impl Serialize) -> Write {
    let json = serde_json::to_vec(record).expect("records have only text and numbers as map keys");
    (key.into(), Some(json))
}

pub(crate) fn ledger(config: &ConfigName) -> String {
    format!("live/ledger/{config}")
}

pub(crate) fn membership(config: &ConfigName) -> String {
    format!("live/membership/{config}")
}

pub(crate) fn instance(config: &ConfigName, name: &InstanceName) -> String {
    format!("live/instance/{config}/{name}")
}

pub(crate) fn router(name: &RouterName) -> String {
    format!("live/router/{name}")
}

/// A numbered series of records, one series per config.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Archive {
    /// Numbered by generation.
    Release,
    /// Each rollout as it ended, numbered by generation.
    Rollout,
    Receipt,
    /// The evidence of each promotion, under the number of its receipt.
    Grounds,
    Event,
}

impl Archive {
    pub fn prefix(self, config: &ConfigName) -> String {
        let series = match self {
            Self::Release => "release",
            Self::Rollout => "rollout",
            Self::Receipt => "receipt",
            Self::Grounds => "grounds",
            Self::Event => "event",
        };
        format!("archive/{series}/{config}/")
    }

    /// The number is padded with zeros, so that keys sort as their numbers do.
    pub fn key(self, config: &ConfigName, number: u64) -> String {
        format!("{}{number:020}", self.prefix(config))
    }
}
