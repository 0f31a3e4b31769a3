//! What a scrape shows while the store hangs.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use quorate_policies::{control::ControlSettings, values::Revision};

use crate::{
    leader::Leader,
    store::{Batch, Commit, Entries, Entry, Group, Store, StoreError},
};

/// Keeps nothing. Even one that hangs takes barriers, so that a leader can start on it.
struct EmptyStore {
    hangs: bool,
}

#[async_trait]
impl Store for EmptyStore {
    async fn scan(&self, _: &str) -> Result<(Revision, Entries), StoreError> {
        Ok((Revision::default(), stream::empty().boxed()))
    }

    async fn get(&self, _: &str) -> Result<Option<Bytes>, StoreError> {
        Ok(None)
    }

    async fn last(&self, _: &str, _: Option<&str>, _: usize) -> Result<Vec<Entry>, StoreError> {
        Ok(Vec::new())
    }

    async fn commit(&self, batch: Batch) -> Commit {
        if self.hangs && !batch.groups.is_empty() {
            std::future::pending::<()>().await;
        }
        Commit::Applied
    }

    async fn write(&self, _: Vec<Group>) -> Result<(), StoreError> {
        Ok(())
    }
}

/// No rollout is reported then, so the alert on this series is what tells an operator.
#[tokio::test(start_paused = true)]
async fn a_store_shows_as_unavailable_at_every_scrape_while_a_commit_hangs() {
    for (hangs, available) in [(false, 1), (true, 0)] {
        let store = Arc::new(EmptyStore { hangs });
        let (leader, task) = Leader::new(store, ControlSettings::default(), None);
        let mut until_dropped = tokio::task::JoinSet::new();
        until_dropped.spawn(task);
        for _ in 0..3 {
            let families = super::gather(Some(&leader), true).await;
            let page = prometheus::TextEncoder::new().encode_to_string(&families);
            let sample = format!("\nquorate_store_available {available}\n");
            assert!(page.unwrap().contains(&sample), "hangs: {hangs}");
        }
    }
}
