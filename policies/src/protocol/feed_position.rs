//! How far a router has followed its feed, and which news it may apply next.

use std::collections::BTreeMap;

use super::{Feed, Withheld};
use crate::values::{ConfigName, Version};

#[derive(Debug, Clone, Default)]
pub struct FeedPosition {
    version: Option<Version>,
    withheld: BTreeMap<ConfigName, Withheld>,
}

/// Why a router cannot apply a feed. It keeps its table and asks for a snapshot.
#[derive(Debug, thiserror::Error)]
pub enum FeedMismatch {
    #[error("the feed skipped a version")]
    Gap,
    #[error(
        "the registry is at version {offered}, behind this router's table at {held}, so the table \
         stays: see `quorate status`"
    )]
    Behind { offered: Version, held: Version },
}

impl FeedPosition {
    /// Moves on to `feed`, whose tables the caller must then apply. A snapshot from another store
    /// is accepted, because that store withholds each config that it cannot serve yet.
    pub fn advance(&mut self, feed: &Feed) -> Result<(), FeedMismatch> {
        let offered = feed.version;
        if let Some(held) = self.version.filter(|held| offered.precedes(*held)) {
            return Err(FeedMismatch::Behind { offered, held });
        }
        if feed.since.is_some() && feed.since != self.version {
            return Err(FeedMismatch::Gap);
        }
        let mut withheld = feed.withheld.clone();
        for (config, one) in &mut withheld {
            // The feed repeats a version from a report that may be old, so the router's own wins.
            let own = self.withheld.get(config).map(|before| before.kept);
            one.kept = own.or(self.version).unwrap_or(one.kept);
        }
        (self.version, self.withheld) = (Some(offered), withheld);
        Ok(())
    }

    pub fn version(&self) -> Option<Version> {
        self.version
    }

    pub fn withheld(&self) -> &BTreeMap<ConfigName, Withheld> {
        &self.withheld
    }

    /// What to send as [`RouterReport::kept`](super::RouterReport::kept).
    pub fn kept(&self) -> BTreeMap<ConfigName, Version> {
        let withheld = self.withheld.iter();
        withheld
            .map(|(config, one)| (config.clone(), one.kept))
            .collect()
    }
}
