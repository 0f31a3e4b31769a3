//! The store that several nodes share, kept in etcd under one prefix.

mod compaction;
mod connection;
mod election;
mod handle;
mod layout;
mod lease;
mod reads;
mod room;

use async_trait::async_trait;
use bytes::Bytes;
use etcd_client::{Compare, CompareOp, DeleteOptions, GetOptions, Txn, TxnOp};
use futures::TryStreamExt;
use quorate_policies::values::Revision;

use super::{
    Batch, Commit, Entries, Entry, FORMAT, Group, Store, StoreError, check_format, content_bytes,
    upper_bound,
};
pub use connection::{Compaction, EtcdSettings, EtcdUrl};
use connection::{PATIENCE, kv};
pub use election::{Election, Poll};
pub use handle::Etcd;
use reads::read_at;

impl Etcd {
    pub async fn exists(settings: EtcdSettings) -> Result<bool, StoreError> {
        Self::new(settings).has("format").await
    }

    pub async fn has_nodes(&self) -> Result<bool, StoreError> {
        self.has(election::PREFIX).await
    }

    async fn has(&self, prefix: &str) -> Result<bool, StoreError> {
        let options = GetOptions::new().with_prefix().with_count_only();
        let answer = self.range(&self.connection.key(prefix), options).await?;
        Ok(answer.count() > 0)
    }

    /// Checks the format of the store, or starts an empty one.
    pub async fn open(settings: EtcdSettings) -> Result<Self, StoreError> {
        let etcd = Self::new(settings);
        let [format, revision] = ["format", "revision"].map(|name| etcd.connection.key(name));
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

    /// Prepares a restore that replaces the store. If any record cannot be read, it deletes them all.
    pub async fn clear_if_damaged(&self) -> Result<(), StoreError> {
        let (_, entries) = self.scan("").await?;
        match entries.try_for_each(async |_| Ok(())).await {
            Err(StoreError::Damaged(_)) => {}
            outcome => return outcome,
        }
        let all = || Some(DeleteOptions::new().with_prefix());
        let deletes =
            ["data/", "parts/"].map(|name| TxnOp::delete(self.connection.key(name), all()));
        self.transact(Vec::new(), deletes.into()).await.map(drop)
    }

    /// Applies `operations` if `conditions` and the fence hold, and says whether they did.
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
}

#[async_trait]
impl Store for Etcd {
    async fn scan(&self, prefix: &str) -> Result<(Revision, Entries), StoreError> {
        let (revision, at) = self.revisions().await?;
        Ok((revision, self.entries(prefix, at)))
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        let answer = self.range(&self.data_key(key), GetOptions::new()).await?;
        match answer.kvs().first() {
            Some(head) => Ok(Some(self.entry(head, read_at(&answer)).await?.1)),
            None => Ok(None),
        }
    }

    async fn get_many(&self, keys: Vec<String>) -> Result<Vec<Option<Bytes>>, StoreError> {
        let mut values = Vec::new();
        for keys in keys.chunks(layout::MOST_OPERATIONS) {
            let (heads, at) = self.heads(keys).await?;
            for head in heads {
                values.push(match head {
                    Some(head) => Some(self.entry(&head, at).await?.1),
                    None => None,
                });
            }
        }
        Ok(values)
    }

    async fn last(
        &self,
        prefix: &str,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let end = upper_bound(prefix, before);
        let (heads, at) = self.last_heads(prefix, &end, limit).await?;
        let mut entries = Vec::new();
        for head in heads.iter().take(limit) {
            entries.push(self.entry(head, at).await?);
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
        let _reservation = match content_bytes(&groups) {
            Some(bytes) => Some(self.room.reserve(&self.connection, bytes).await?),
            None => None,
        };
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
