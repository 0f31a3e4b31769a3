//! The store that several nodes share.

mod connection;
mod election;
mod layout;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use etcd_client::{
    Compare, CompareOp, GetOptions, GetResponse, KeyValue, SortOrder, SortTarget, Txn, TxnOp,
};
use futures::{StreamExt, TryStreamExt, stream};
use quorate_policies::Revision;

use super::{
    Batch, Commit, Entries, Entry, FORMAT, Group, Store, StoreError, check_format, upper_bound,
};
use connection::{Connection, kv};
pub use connection::{EtcdSettings, EtcdUrl};
pub use election::{Election, Poll};
use layout::Head;

const PATIENCE: Duration = Duration::from_secs(3);
/// Keys in one answer.
const PAGE: i64 = 1000;

#[derive(Clone)]
pub struct Etcd {
    connection: Arc<Connection>,
    /// What every write requires: that this node still leads. Empty for a tool that is no node.
    fence: Vec<Compare>,
}

impl Etcd {
    fn new(settings: EtcdSettings) -> Self {
        Self {
            connection: Arc::new(Connection::new(settings)),
            fence: Vec::new(),
        }
    }

    pub async fn exists(settings: EtcdSettings) -> Result<bool, StoreError> {
        Self::new(settings).has("format").await
    }

    pub async fn has_nodes(&self) -> Result<bool, StoreError> {
        self.has(election::PREFIX).await
    }

    async fn has(&self, prefix: &str) -> Result<bool, StoreError> {
        let options = GetOptions::new().with_prefix().with_count_only();
        Ok(self
            .range(&self.connection.key(prefix), options)
            .await?
            .count()
            > 0)
    }

    /// Checks the format of the store, or starts an empty one.
    pub async fn open(settings: EtcdSettings) -> Result<Self, StoreError> {
        let etcd = Self::new(settings);
        let (format, revision) = (
            etcd.connection.key("format"),
            etcd.connection.key("revision"),
        );
        loop {
            if let Some(marker) = etcd.range(&format, GetOptions::new()).await?.kvs().first() {
                check_format(
                    "the store in etcd",
                    &String::from_utf8_lossy(marker.value()),
                )?;
                return Ok(etcd);
            }
            let absent = Compare::version(&*format, CompareOp::Equal, 0);
            let puts = [
                TxnOp::put(&*format, FORMAT.to_string(), None),
                TxnOp::put(&*revision, "0", None),
            ];
            etcd.transact(vec![absent], puts.into()).await?;
        }
    }

    /// Discards the history before `revision` and returns the current one, for the next call.
    /// Without this, every overwritten value counts against etcd's quota for ever.
    pub async fn compact(&self, revision: Option<i64>) -> Result<i64, StoreError> {
        if let Some(revision) = revision.filter(|_| self.connection.settings.compact) {
            let compact = |mut client: etcd_client::Client| async move {
                match client.compact(revision, None).await {
                    // Someone else went further already.
                    Err(error) if error.to_string().contains("has been compacted") => Ok(()),
                    outcome => outcome.map(drop),
                }
            };
            self.connection.any(PATIENCE, compact).await?;
        }
        Ok(self.revisions().await?.1)
    }

    async fn range(&self, key: &str, options: GetOptions) -> Result<GetResponse, StoreError> {
        let get = |client| {
            let options = Some(options.clone());
            async move { kv(&client).get(key, options).await }
        };
        self.connection.any(PATIENCE, get).await
    }

    /// The store's revision, and etcd's own at that moment.
    async fn revisions(&self) -> Result<(Revision, i64), StoreError> {
        let answer = self
            .range(&self.connection.key("revision"), GetOptions::new())
            .await?;
        let revision = answer
            .kvs()
            .first()
            .and_then(|kv| kv.value_str().ok()?.parse().ok());
        let lost = || StoreError::Damaged("etcd has lost the store's revision".to_owned());
        Ok((revision.ok_or_else(lost)?, read_at(&answer)))
    }

    /// Whether the conditions held.
    async fn transact(
        &self,
        mut conditions: Vec<Compare>,
        operations: Vec<TxnOp>,
    ) -> Result<bool, StoreError> {
        conditions.extend_from_slice(&self.fence);
        let txn = Txn::new().when(conditions).and_then(operations);
        let send = |client| async move { kv(&client).txn(txn).await };
        Ok(self.connection.once(PATIENCE, send).await?.succeeded())
    }

    async fn transactions(
        &self,
        groups: Vec<Group>,
        revision: Revision,
    ) -> Result<Vec<Vec<TxnOp>>, StoreError> {
        let connection = self.connection.clone();
        tokio::task::spawn_blocking(move || layout::transactions(&connection, groups, revision))
            .await
            .map_err(|error| StoreError::Unavailable(error.to_string()))?
    }

    fn data_key(&self, key: &str) -> String {
        self.connection.key(&format!("data/{key}"))
    }

    /// Decodes a head, with its parts as they were at etcd's revision `at`.
    async fn entry(&self, head: &KeyValue, at: i64) -> Result<Entry, StoreError> {
        let key = String::from_utf8_lossy(&head.key()[self.data_key("").len()..]).into_owned();
        let value = match Head::parse(&self.connection, &key, head.value())? {
            Head::Whole(value) => value,
            Head::InParts(parts) => {
                let mut joined = Vec::new();
                for part in parts {
                    let answer = self
                        .range(&part, GetOptions::new().with_revision(at))
                        .await?;
                    joined.extend_from_slice(answer.kvs().first().map_or(&[], KeyValue::value));
                }
                layout::inflate(&key, &joined)?
            }
        };
        Ok((key, value))
    }
}

fn read_at(answer: &GetResponse) -> i64 {
    answer.header().map_or(0, |header| header.revision())
}

#[async_trait]
impl Store for Etcd {
    async fn scan(&self, prefix: &str) -> Result<(Revision, Entries), StoreError> {
        let (revision, at) = self.revisions().await?;
        let end = self.data_key(&upper_bound(prefix, None));
        let options = GetOptions::new()
            .with_range(end)
            .with_limit(PAGE)
            .with_revision(at);
        let (pager, decoder) = (self.clone(), self.clone());
        let pages = stream::try_unfold(Some(self.data_key(prefix)), move |start| {
            let (etcd, options) = (pager.clone(), options.clone());
            async move {
                let Some(start) = start else { return Ok(None) };
                let mut page = etcd.range(&start, options).await?;
                let last = page.kvs().last().filter(|_| page.more());
                let next = last.map(|kv| format!("{}\0", String::from_utf8_lossy(kv.key())));
                Ok(Some((stream::iter(page.take_kvs()).map(Ok), next)))
            }
        });
        let entries = pages.try_flatten().and_then(move |head| {
            let etcd = decoder.clone();
            async move { etcd.entry(&head, at).await }
        });
        Ok((revision, entries.boxed()))
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        let answer = self.range(&self.data_key(key), GetOptions::new()).await?;
        match answer.kvs().first() {
            Some(head) => Ok(Some(self.entry(head, read_at(&answer)).await?.1)),
            None => Ok(None),
        }
    }

    async fn last(
        &self,
        prefix: &str,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let options = GetOptions::new()
            .with_range(self.data_key(&upper_bound(prefix, before)))
            .with_sort(SortTarget::Key, SortOrder::Descend)
            // 0 would mean no limit.
            .with_limit(limit.clamp(1, i32::MAX as usize) as i64);
        let answer = self.range(&self.data_key(prefix), options).await?;
        let mut entries = Vec::new();
        for head in answer.kvs().iter().take(limit) {
            entries.push(self.entry(head, read_at(&answer)).await?);
        }
        Ok(entries)
    }

    async fn commit(&self, Batch { expected, groups }: Batch) -> Commit {
        let transactions = match self.transactions(groups, expected.next()).await {
            Ok(transactions) => transactions,
            Err(error) => return Commit::Refused(error),
        };
        let (key, count) = (self.connection.key("revision"), transactions.len());
        let unmoved = Compare::value(&*key, CompareOp::Equal, expected.to_string());
        for (index, mut operations) in transactions.into_iter().enumerate() {
            if index + 1 == count {
                operations.push(TxnOp::put(&*key, expected.next().to_string(), None));
            }
            return match self.transact(vec![unmoved.clone()], operations).await {
                Ok(true) => continue,
                Ok(false) if index == 0 => Commit::Conflict,
                Ok(false) => Commit::Unknown(deposed()),
                // etcd applies the very write that crosses its quota, and reports it as failed.
                Err(full @ StoreError::Full(_))
                    if count == 1 && self.revisions().await.is_ok_and(|now| now.0 == expected) =>
                {
                    Commit::Refused(full)
                }
                Err(error) => Commit::Unknown(error),
            };
        }
        Commit::Applied
    }

    async fn write(&self, groups: Vec<Group>) -> Result<(), StoreError> {
        for operations in self.transactions(groups, Revision::default()).await? {
            if !self.transact(Vec::new(), operations).await? {
                return Err(deposed());
            }
        }
        Ok(())
    }
}

fn deposed() -> StoreError {
    StoreError::Unavailable("another node has taken over the store: try again".to_owned())
}
