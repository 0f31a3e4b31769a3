//! What the registry asks of storage: consistent reads and a conditional batch. A store knows no
//! policy.
//!
//! | keys | hold |
//! |---|---|
//! | `live/…` | what a leader loads when it starts, as JSON |
//! | `archive/…` | history, read on demand, as JSON |
//! | `tokens/…` | who may call the API, as JSON |
//! | `files/…`, `chunks/…` | the content of bundles; see [`crate::files`] |

mod embedded;
mod etcd;

use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{TryStreamExt, stream::BoxStream};
use quorate_api::{Code, Problem};
use quorate_policies::values::Revision;

pub use embedded::Embedded;
pub use etcd::{Election, Etcd, EtcdSettings, EtcdUrl, Poll};

/// The layout of keys and records that this program reads and writes.
pub const FORMAT: u32 = 1;

pub type Entry = (String, Bytes);
pub type Entries = BoxStream<'static, Result<Entry, StoreError>>;
/// A few keys that change together or not at all. `None` deletes.
pub type Group = Vec<(String, Option<Bytes>)>;

#[async_trait]
pub trait Store: Send + Sync {
    /// One consistent view of the keys under `prefix`, in key order. What it shows is durable.
    async fn scan(&self, prefix: &str) -> Result<(Revision, Entries), StoreError>;

    /// [`Store::scan`], collected.
    async fn load(&self, prefix: &str) -> Result<(Revision, Vec<Entry>), StoreError> {
        let (revision, entries) = self.scan(prefix).await?;
        Ok((revision, entries.try_collect().await?))
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError>;

    /// The `limit` greatest keys under `prefix`, descending. With `before`, which is a whole key,
    /// only those less than it.
    async fn last(
        &self,
        prefix: &str,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError>;

    /// Applies the batch durably if the store is at its expected revision, and advances that by one.
    async fn commit(&self, batch: Batch) -> Commit;

    /// Writes groups in order, without checking or advancing the revision. A crash may lose them
    /// until the next commit, scan or [`Store::sync`]. One that failed may still land later.
    async fn write(&self, groups: Vec<Group>) -> Result<(), StoreError>;

    /// How often the store has recovered from a failure by dropping writes that were not durable.
    fn recoveries(&self) -> u64 {
        0
    }

    /// Makes earlier writes durable, or fails if some may have been dropped. `recoveries` is what
    /// [`Store::recoveries`] said before the first of them.
    async fn sync(&self, recoveries: u64) -> Result<(), StoreError> {
        // Any scan makes them durable, so this one is of no keys.
        drop(self.scan("none/").await?);
        let lost = "the store failed while writing: check its disk, and try again";
        (self.recoveries() == recoveries)
            .then_some(())
            .ok_or_else(|| StoreError::Unavailable(lost.to_owned()))
    }
}

/// Groups land in order. A batch without any is a barrier: no earlier batch can land after it.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    pub expected: Revision,
    pub groups: Vec<Group>,
}

#[derive(Debug)]
#[must_use]
pub enum Commit {
    Applied,
    /// The store is at another revision, or has another leader. Nothing was written.
    Conflict,
    /// Any prefix of the groups may have landed, or may still until a barrier is applied.
    Unknown(StoreError),
    /// Nothing was written.
    Refused(StoreError),
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    #[error("{} is in use by another quorate process: stop it, or choose another --data-dir", .0.display())]
    InUse(PathBuf),
    #[error(
        "{what} has format {found}, and this quorate reads format {FORMAT}: run a newer quorate"
    )]
    NewerFormat { what: String, found: u32 },
    #[error("the store is out of space ({0}): free some, and writes resume by themselves")]
    Full(String),
    #[error("the store is damaged ({0}): restore a backup")]
    Damaged(String),
    #[error("{0}")]
    Unavailable(String),
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        Self::new(Code::Unavailable, error.to_string())
    }
}

/// Accepts the format marker of `what` only if this program can read it.
pub(crate) fn check_format(what: &str, marker: &str) -> Result<(), StoreError> {
    match marker.trim().parse() {
        Ok(FORMAT) => Ok(()),
        Ok(found) if found > FORMAT => Err(StoreError::NewerFormat {
            what: what.to_owned(),
            found,
        }),
        _ => Err(StoreError::Damaged(format!("{what} names no format"))),
    }
}

/// The least key above everything under `prefix`, or `before` if that is less.
fn upper_bound(prefix: &str, before: Option<&str>) -> String {
    let end = format!("{prefix}{}", char::MAX);
    before
        .map_or(end.as_str(), |key| key.clamp(prefix, &end))
        .to_owned()
}
