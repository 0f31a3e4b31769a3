//! Where each record lives in a store. `live/` is loaded at start; `archive/` is read on demand.

use serde::Serialize;

use crate::values::{ConfigName, InstanceName, RouterName};

pub const LIVE: &str = "live/";
pub const INCARNATION: &str = "live/incarnation";
/// The store's first incarnation. A peer that knows an earlier one knew another store.
pub(crate) const ORIGIN: &str = "live/origin";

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
    /// By generation.
    Release,
    /// By generation: each rollout as it ended.
    Rollout,
    Receipt,
    /// By the number of their receipt.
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

    /// Padded, so that keys sort as their numbers do.
    pub fn key(self, config: &ConfigName, number: u64) -> String {
        format!("{}{number:020}", self.prefix(config))
    }
}
