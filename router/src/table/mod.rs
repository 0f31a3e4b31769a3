//! The routing table. The feed writes it under a lock that requests never take: they read views.

mod breaker;
mod config_table;
mod expiring_flag;
mod holder_index;
mod holders;
mod instance;
mod view;
mod window;

use std::{collections::BTreeMap, sync::Arc};

pub use config_table::{ConfigTable, Entry, SelectionKey};
pub use instance::{GenerationHolder, Instance};
use quorate_policies::{
    protocol::Feed,
    values::{ConfigName, Version},
};
pub use view::{RoutedConfig, Selection, ServedGeneration, Target, View};

use crate::metrics::Metrics;

pub struct Table {
    pub version: Option<Version>,
    pub configs: BTreeMap<ConfigName, ConfigTable>,
    metrics: Arc<Metrics>,
}

#[derive(Debug, thiserror::Error)]
pub enum FeedMismatch {
    #[error("the feed skipped a version")]
    Gap,
    #[error(
        "the registry is at version {offered}, behind this router's table at {held}, so the table stays; \
         see `quorate status`, or empty the router's data folder if this is a new registry"
    )]
    Behind { offered: Version, held: Version },
}

impl Table {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            version: None,
            configs: BTreeMap::new(),
            metrics,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.version.is_some() && self.configs.values().all(|config_table| config_table.whole)
    }

    pub fn selection(&mut self, config: &ConfigName, key: SelectionKey) -> Arc<Selection> {
        let config_table = self.configs.entry(config.clone());
        let config_table =
            config_table.or_insert_with(|| ConfigTable::new(config.clone(), &self.metrics));
        config_table.selection(key)
    }

    /// Forgets what no route needs any more, once the last request that used it has ended.
    pub fn prune(&mut self) {
        for (name, mut config_table) in self
            .configs
            .extract_if(.., |_, config_table| !config_table.prune())
        {
            config_table.set_routing(Arc::default(), &self.metrics);
            self.metrics.forget_config(&name);
        }
    }

    /// Returns the generations that left the table.
    pub fn apply(&mut self, feed: Feed) -> Result<Vec<Arc<ServedGeneration>>, FeedMismatch> {
        let offered = feed.version;
        if let Some(held) = self.version.filter(|held| offered < *held) {
            return Err(FeedMismatch::Behind { offered, held });
        }
        if feed.since.is_some() && feed.since != self.version {
            return Err(FeedMismatch::Gap);
        }
        let mut left = Vec::new();
        for (name, news) in feed.configs {
            if let Some(config_table) = self.configs.get_mut(&name) {
                left.extend(config_table.apply(news, feed.since.is_none(), &self.metrics));
            }
        }
        self.version = Some(offered);
        Ok(left)
    }

    pub fn snapshot(&self) -> Option<Feed> {
        let whole = self
            .configs
            .iter()
            .filter(|(_, config_table)| config_table.whole);
        Some(Feed {
            version: self.version?,
            since: None,
            configs: whole
                .map(|(name, config_table)| (name.clone(), config_table.snapshot()))
                .collect(),
        })
    }
}
