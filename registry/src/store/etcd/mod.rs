//! The store that several nodes share.

mod connection;
mod election;
mod layout;
mod reads;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use etcd_client::{Compare, CompareOp, GetOptions, Txn, TxnOp};
use quorate_policies::values::Revision;

use super::{
    Batch, Commit, Entries, Entry, FORMAT, Group, Store, StoreError, check_format, upper_bound,
};
use connection::{Connection, kv};
pub use connection::{EtcdSettings, EtcdUrl};
pub use election::{Election, Poll};
use reads::read_at;

const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Etcd {
    connection: Arc<Connection>,
    /// The condition on every write that this node still leads. Empty for `restore` and
    /// `token recover`, which are no node.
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
