//! What the registry asks of storage: consistent reads and a conditional batch. A store knows no
//! policy.
//!
//! | keys | hold |
//! |---|---|
//! | `live/…` | what a leader loads when it starts, as JSON |
//! | `archive/…` | history, read on demand, as JSON |
//! | `tokens/…`, `pins/…` | who may call the API, and what each may report, as JSON |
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
pub use etcd::{Compaction, Election, Etcd, EtcdSettings, EtcdUrl, Poll};

/// The layout of keys and records that this program reads and writes.
pub const FORMAT: u32 = 1;

/// The prefix of the keys that hold bundles' content. Their readers check them by hash and a publish
/// replaces them, so a wrong value there does not make the store itself damaged.
pub const CONTENT: &str = "chunks/";

pub type Entry = (String, Bytes);
pub type Entries = BoxStream<'static, Result<Entry, StoreError>>;
/// A few keys that change together or not at all. A value of `None` deletes its key.
pub type Group = Vec<(String, Option<Bytes>)>;

#[async_trait]
pub trait Store: Send + Sync {
    /// Reads the keys under `prefix` in order, all as of one moment. What it returns is durable.
    async fn scan(&self, prefix: &str) -> Result<(Revision, Entries), StoreError>;

    /// Does a [`Store::scan`] and collects its entries.
    async fn load(&self, prefix: &str) -> Result<(Revision, Vec<Entry>), StoreError> {
        let (revision, entries) = self.scan(prefix).await?;
        Ok((revision, entries.try_collect().await?))
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError>;

    /// Returns the values of `keys` in their order. A store that is far away asks for many at once.
    async fn get_many(&self, keys: Vec<String>) -> Result<Vec<Option<Bytes>>, StoreError> {
        let mut values = Vec::new();
        for key in keys {
            values.push(self.get(&key).await?);
        }
        Ok(values)
    }

    /// Returns the `limit` greatest keys under `prefix`, greatest first. With `before`, which is a
    /// whole key, it returns only keys that are less than that.
    async fn last(
        &self,
        prefix: &str,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError>;

    /// Applies the batch durably if the store is at its expected revision, and advances that by one.
    async fn commit(&self, batch: Batch) -> Commit;

    /// Writes groups in order, without checking or advancing the revision. A crash may lose them
    /// until the next commit, scan or [`Store::sync`], and a write that failed may still land later.
    ///
    /// It refuses to add [`CONTENT`] once the store is nearly full, so that commits still fit.
    async fn write(&self, groups: Vec<Group>) -> Result<(), StoreError>;

    /// How often the store has recovered from a failure by dropping writes that were not durable.
    fn recoveries(&self) -> u64 {
        0
    }

    /// Makes earlier writes durable, or fails if some may have been dropped. `recoveries` is what
    /// [`Store::recoveries`] said before the first of them.
    async fn sync(&self, recoveries: u64) -> Result<(), StoreError> {
        // Any scan makes them durable, so this one reads a prefix that has no keys.
        drop(self.scan("none/").await?);
        let lost = "the store failed while writing: check its disk, and try again";
        (self.recoveries() == recoveries)
            .then_some(())
            .ok_or_else(|| StoreError::Unavailable(lost.to_owned()))
    }
}

/// Writes that are applied in order, on condition of the store's revision. A batch without any
/// groups is a barrier: once it is applied, no earlier batch can land.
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
    #[error("the store keeps its last room for aborts and rollbacks, and takes no upload; {0}")]
    NoRoom(String),
    #[error("the store is damaged ({0}): restore a backup, with --replace")]
    Damaged(String),
    #[error("{0}")]
    Unavailable(String),
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        let code = match error {
            StoreError::NoRoom(_) => Code::LimitReached,
            _ => Code::Unavailable,
        };
        Self::new(code, error.to_string())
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

/// About how many bytes `groups` add to the store, if they upload any of a bundle's content.
fn content_bytes(groups: &[Group]) -> Option<u64> {
    /// Each chunk comes with a file record, and with the store's own keys and bookkeeping for both.
    const OVERHEAD: usize = 512;
    let writes = groups.iter().flatten();
    let chunks = writes.filter(|(key, _)| key.starts_with(CONTENT));
    let sizes = chunks.filter_map(|(_, value)| Some((value.as_ref()?.len() + OVERHEAD) as u64));
    sizes.reduce(|sum, size| sum + size)
}

/// The end of a range that covers `prefix`: the least key above it, or `before` if that is less.
fn upper_bound(prefix: &str, before: Option<&str>) -> String {
    let end = format!("{prefix}{}", char::MAX);
    before
        .map_or(end.as_str(), |key| key.clamp(prefix, &end))
        .to_owned()
}
