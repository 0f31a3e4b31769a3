//! The routing table. The feed writes it under a lock that requests never take: they read views.

mod book;
mod breaker;
mod holders;
mod instance;
mod shelves;
mod view;
mod window;

use std::{collections::BTreeMap, sync::Arc};

pub use book::{Book, LaneKey};
pub use instance::{Holder, Instance};
use quorate_policies::{
    protocol::Feed,
    values::{ConfigName, Version},
};
pub use view::{Config, Lane, Served, Target, View};

use crate::metrics::Metrics;

pub struct Table {
    pub version: Option<Version>,
    pub books: BTreeMap<ConfigName, Book>,
    metrics: Arc<Metrics>,
}

#[derive(Debug, thiserror::Error)]
pub enum Misfit {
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
            books: BTreeMap::new(),
            metrics,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.version.is_some() && self.books.values().all(|book| book.whole)
    }

    pub fn lane(&mut self, config: &ConfigName, key: LaneKey) -> Arc<Lane> {
        let book = self.books.entry(config.clone());
        let book = book.or_insert_with(|| Book::new(config.clone(), &self.metrics));
        book.lane(key)
    }

    /// Forgets what no route needs any more, once the last request that used it has ended.
    pub fn prune(&mut self) {
        for (name, mut book) in self.books.extract_if(.., |_, book| !book.prune()) {
            book.set_routing(Arc::default(), &self.metrics);
            self.metrics.forget_config(&name);
        }
    }

    /// Returns the generations that left the table.
    pub fn apply(&mut self, feed: Feed) -> Result<Vec<Arc<Served>>, Misfit> {
        let offered = feed.version;
        if let Some(held) = self.version.filter(|held| offered < *held) {
            return Err(Misfit::Behind { offered, held });
        }
        if feed.since.is_some() && feed.since != self.version {
            return Err(Misfit::Gap);
        }
        let mut left = Vec::new();
        for (name, news) in feed.configs {
            if let Some(book) = self.books.get_mut(&name) {
                left.extend(book.apply(news, feed.since.is_none(), &self.metrics));
            }
        }
        self.version = Some(offered);
        Ok(left)
    }

    pub fn snapshot(&self) -> Option<Feed> {
        let whole = self.books.iter().filter(|(_, book)| book.whole);
        Some(Feed {
            version: self.version?,
            since: None,
            configs: whole
                .map(|(name, book)| (name.clone(), book.snapshot()))
                .collect(),
        })
    }
}
