//! Reads history from the store: releases, ended rollouts, receipts and the audit log.

use std::sync::Arc;

use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};
use quorate_api::{Code, Page, Problem, ReleaseHead};
use quorate_policies::{
    control::keys::Archive,
    protocol::Event,
    rollouts::Receipt,
    values::{ConfigName, Generation, Timestamp},
};
use serde::de::DeserializeOwned;

use crate::store::{Store, StoreError};

const RELEASE_CACHE_BYTES: u64 = 16 << 20;
/// A release counts as at least this large, so that a long history of small ones is not all kept.
const LEAST_RELEASE_BYTES: u64 = RELEASE_CACHE_BYTES / 256;
const DEFAULT_PAGE: usize = 50;
const LARGEST_PAGE: usize = 1000;

/// A release lists all of its files, so a page is read in parts of this many entries.
const READ_AT_ONCE: usize = 50;

/// An entry of a series, whose times rise with its numbers.
pub trait Dated: DeserializeOwned {
    const SERIES: Archive;
    fn number_and_time(&self) -> (u64, Timestamp);
}

impl Dated for Event {
    const SERIES: Archive = Archive::Event;
    fn number_and_time(&self) -> (u64, Timestamp) {
        (self.number, self.at)
    }
}

impl Dated for Receipt {
    const SERIES: Archive = Archive::Receipt;
    fn number_and_time(&self) -> (u64, Timestamp) {
        (self.number, self.at)
    }
}

impl Dated for ReleaseHead {
    const SERIES: Archive = Archive::Release;
    fn number_and_time(&self) -> (u64, Timestamp) {
        (self.generation.get(), self.published_at)
    }
}

/// Returns how many entries `page` asks for.
pub fn check_page(page: Page) -> Result<usize, Problem> {
    let limit = page.limit.unwrap_or(DEFAULT_PAGE);
    let fault = if !(1..=LARGEST_PAGE).contains(&limit) {
        "the limit must be from 1 to 1,000"
    } else if page
        .since
        .zip(page.until)
        .is_some_and(|(since, until)| since > until)
    {
        "`since` is later than `until`"
    } else {
        return Ok(limit);
    };
    Err(Problem::new(Code::BadRequest, fault))
}

#[derive(Clone)]
struct ByLength;

impl Weighter<String, Bytes> for ByLength {
    fn weight(&self, key: &String, json: &Bytes) -> u64 {
        LEAST_RELEASE_BYTES.max((key.len() + json.len()) as u64)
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
    pub async fn page<T: Dated>(&self, config: &ConfigName, page: Page) -> Result<Vec<T>, Problem> {
        let limit = check_page(page)?;
        let mut before = match page.until {
            Some(until) => Some(self.first_after::<T>(config, page.before, until).await?),
            None => page.before,
        };
        let mut entries = Vec::new();
        while entries.len() < limit {
            let count = READ_AT_ONCE.min(limit - entries.len());
            let mut part: Vec<T> = self.last(config, before, count).await?;
            part.retain(|entry| Some(entry.number_and_time().1) >= page.since);
            before = part.last().map(|entry| entry.number_and_time().0);
            let is_last = part.len() < count;
            entries.append(&mut part);
            if is_last {
                break;
            }
        }
        Ok(entries)
    }

    /// Finds by bisection the number from which entries are later than `time`, or else `before`.
    async fn first_after<T: Dated>(
        &self,
        config: &ConfigName,
        before: Option<u64>,
        time: Timestamp,
    ) -> Result<u64, Problem> {
        let (mut low, mut high) = (0, before.unwrap_or(u64::MAX));
        let mut probe = high;
        while low < high {
            let found: Vec<T> = self.last(config, Some(probe), 1).await?;
            match found.first().map(T::number_and_time) {
                Some((number, at)) if at > time => high = number,
                _ => low = probe,
            }
            probe = high - high.saturating_sub(low) / 2;
        }
        Ok(high)
    }

    async fn last<T: Dated>(
        &self,
        config: &ConfigName,
        before: Option<u64>,
        count: usize,
    ) -> Result<Vec<T>, Problem> {
        let before = before.map(|number| T::SERIES.key(config, number));
        let prefix = T::SERIES.prefix(config);
        let entries = self.store.last(&prefix, before.as_deref(), count).await?;
        entries.iter().map(|(_, json)| parse(json)).collect()
    }
}
