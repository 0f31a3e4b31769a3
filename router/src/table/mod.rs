//! The routing table. The feed writes it under a lock that requests never take: they read views.

mod clock;
mod config_table;
mod expiring_flag;
mod holder_index;
mod holders;
mod instance;
mod outliers;
mod shared_watch;
mod view;
mod window;

use std::{collections::BTreeMap, sync::Arc};

pub use config_table::{ConfigTable, Entry, SelectionKey};
pub use holders::Holders;
pub use instance::{GenerationHolder, Instance};
use quorate_policies::{
    protocol::{Feed, FeedMismatch, FeedPosition},
    requests::Current,
    values::{ConfigName, InstanceName},
};
pub use shared_watch::{SharedWatch, WatchBudget};
pub use view::{RoutedConfig, Selection, ServedGeneration, Target, View};

use crate::metrics::Metrics;

pub struct Table {
    pub position: FeedPosition,
    pub configs: BTreeMap<ConfigName, ConfigTable>,
    metrics: Arc<Metrics>,
}

impl Table {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            position: FeedPosition::default(),
            configs: BTreeMap::new(),
            metrics,
        }
    }

    /// Whether it has every config's table, apart from those that the registry withholds.
    pub fn is_whole(&self) -> bool {
        let is_withheld = |name| self.position.withheld().contains_key(name);
        self.position.version().is_some()
            && self
                .configs
                .iter()
                .all(|(name, table)| table.whole || is_withheld(name))
    }

    /// Whether it is whole and has something to route by, which it lacks if all was withheld.
    pub fn is_usable(&self) -> bool {
        self.is_whole()
            && (self.configs.is_empty() || self.configs.values().any(|table| table.whole))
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
        self.position.advance(&feed)?;
        let mut left = Vec::new();
        for (name, news) in feed.configs {
            if let Some(config_table) = self.configs.get_mut(&name) {
                // The report said which tables it lacks, and those come whole.
                let is_whole = feed.since.is_none() || !config_table.whole;
                left.extend(config_table.apply(news, is_whole, &self.metrics));
            }
        }

        Ok(left)
    }

    /// Takes an instance's word for what it runs, and returns whether that was news.
    pub fn amend(&mut self, config: &ConfigName, name: &InstanceName, current: Current) -> bool {
        let Some(config_table) = self.configs.get_mut(config) else {
            return false;
        };
        let Some(news) = config_table.amendment(name, current) else {
            return false;
        };
        config_table.apply(news, false, &self.metrics);
        true
    }

    pub fn snapshot(&self) -> Option<Feed> {
        let whole = self
            .configs
            .iter()
            .filter(|(_, config_table)| config_table.whole);
        Some(Feed {
            version: self.position.version()?,
            withheld: self.position.withheld().clone(),
            since: None,
            configs: whole
                .map(|(name, config_table)| (name.clone(), config_table.snapshot()))
                .collect(),
        })
    }
}
