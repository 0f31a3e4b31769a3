//! Reads history from the store: releases, ended rollouts, receipts and the audit log.

use std::sync::Arc;

use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};
use quorate_api::{Code, Page, Problem};
use quorate_policies::{
    control::keys::Archive,
    values::{ConfigName, Generation},
};
use serde::de::DeserializeOwned;

use crate::store::{Store, StoreError};

const RELEASE_CACHE_BYTES: u64 = 16 << 20;
const DEFAULT_PAGE: usize = 50;
const LARGEST_PAGE: usize = 1000;

#[derive(Clone)]
struct ByLength;

impl Weighter<String, Bytes> for ByLength {
    fn weight(&self, key: &String, json: &Bytes) -> u64 {
        (key.len() + json.len()) as u64
    }
}

pub struct History {
    store: Arc<dyn Store>,
    /// Releases are cached, because they never change and a whole fleet asks for each at once.
    releases: Cache<String, Bytes, ByLength>,
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(json).map_err(|error| StoreError::Damaged(error.to_string()).into())
}

impl History {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            releases: Cache::with_weighter(4, RELEASE_CACHE_BYTES, ByLength),
        }
    }

    /// Returns one record as JSON.
    pub async fn get(
        &self,
        series: Archive,
        config: &ConfigName,
        number: u64,
    ) -> Result<Bytes, Problem> {
        let stored = self.store.get(&series.key(config, number)).await?;
        stored.ok_or_else(|| {
            let what = if series == Archive::Receipt {
                "receipt"
            } else {
                "generation"
            };
            Problem::new(
                Code::NotFound,
                format!("{config} has no {what} {number}: see `quorate history {config}`"),
            )
        })
    }

    pub async fn release(
        &self,
        config: &ConfigName,
        generation: Generation,
    ) -> Result<Bytes, Problem> {
        let key = Archive::Release.key(config, generation.get());
        self.releases
            .get_or_insert_async(&key, self.get(Archive::Release, config, generation.get()))
            .await
    }

    /// Returns one page of a series, newest first.
    pub async fn page<T: DeserializeOwned>(
        &self,
        series: Archive,
        config: &ConfigName,
        page: Page,
    ) -> Result<Vec<T>, Problem> {
        let limit = page.limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=LARGEST_PAGE).contains(&limit) {
            return Err(Problem::new(
                Code::BadRequest,
                "the limit must be from 1 to 1,000",
            ));
        }
        let before = page.before.map(|number| series.key(config, number));
        let prefix = series.prefix(config);
        let entries = self.store.last(&prefix, before.as_deref(), limit).await?;
        entries.iter().map(|(_, json)| parse(json)).collect()
    }
}
