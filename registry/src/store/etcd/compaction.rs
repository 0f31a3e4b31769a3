//! Discards etcd's old revisions, without which every overwritten value fills its quota for ever.
//!
//! A compaction covers the keys of all of etcd's users, and breaks their watches and their reads of
//! the past. So quorate compacts only an etcd that it has to itself, unless it is told to.

use etcd_client::{Client, Error, GetOptions};

use super::{
    Etcd,
    connection::{Compaction, PATIENCE, is_denied},
};
use crate::store::StoreError;

const SHARED: &str = "etcd holds keys that are not this registry's";
const HIDDEN: &str = "this etcd user cannot see whether others use etcd";
const NOT_ROOT: &str = "etcd lets only its root user compact";

impl Etcd {
    /// Discards the history before `revision` if this registry may, and returns etcd's current
    /// revision for the next call. If it may not, it logs why, once.
    pub async fn compact(&self, revision: Option<i64>) -> Result<i64, StoreError> {
        let compaction = self.connection.settings.compaction;
        let attempt = |client| self.try_compact(client, revision);
        if compaction != Compaction::Never {
            let obstacle = self.connection.any(PATIENCE, attempt).await?;
            let before = std::mem::replace(&mut *self.compaction_obstacle.lock(), obstacle);
            if let Some(obstacle) = obstacle.filter(|_| obstacle != before) {
                tracing::warn!(
                    "quorate does not compact etcd's history, because {obstacle}: give etcd an \
                     --auto-compaction-retention, and pass --etcd-no-compaction to confirm that"
                );
            }
        }
        Ok(self.revisions().await?.1)
    }

    /// Returns what kept it from compacting, if anything did.
    async fn try_compact(
        &self,
        mut client: Client,
        revision: Option<i64>,
    ) -> Result<Option<&'static str>, Error> {
        if self.connection.settings.compaction == Compaction::WhenAlone {
            match self.has_neighbours(&mut client).await {
                Ok(false) => {}
                Ok(true) => return Ok(Some(SHARED)),
                Err(error) if is_denied(&error) => return Ok(Some(HIDDEN)),
                Err(error) => return Err(error),
            }
        }
        let Some(revision) = revision else {
            return Ok(None);
        };
        match client.compact(revision, None).await {
            Err(error) if is_denied(&error) => Ok(Some(NOT_ROOT)),
            // Another node has gone further already.
            Err(error) if error.to_string().contains("has been compacted") => Ok(None),
            outcome => outcome.map(|_| None),
        }
    }

    /// Whether any key lies before or after this registry's prefix.
    async fn has_neighbours(&self, client: &mut Client) -> Result<bool, Error> {
        let prefix = self.connection.key("");
        // The prefix ends in a slash, and `0` is the character after that.
        let after = format!("{}0", prefix.trim_end_matches('/'));
        let count = GetOptions::new().with_count_only();
        let below = client.get("\0", Some(count.clone().with_range(prefix)));
        Ok(below.await?.count() > 0
            || client
                .get(after, Some(count.with_from_key()))
                .await?
                .count()
                > 0)
    }
}
