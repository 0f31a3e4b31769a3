//! The store of a single node: one redb file in the data folder, used from blocking threads.

mod damage;
mod disk;
mod folder;
mod tables;

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering},
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use quorate_policies::values::Revision;
use tokio::{
    sync::{Semaphore, mpsc},
    task::spawn_blocking,
};

use super::{Batch, Commit, Entries, Entry, Group, Store, StoreError, upper_bound};
use disk::{DATABASE_FILE, Disk};

/// How many entries a scan reads ahead of its consumer.
const READ_AHEAD: usize = 32;
const READERS: usize = 4;
/// redb takes one writer at a time. A second thread is ready as soon as the first has finished.
const WRITERS: usize = 2;

#[derive(Clone)]
pub struct Embedded {
    disk: Arc<Disk>,
    readers: Arc<Semaphore>,
    writers: Arc<Semaphore>,
}

impl Embedded {
    /// Opens the store in `folder`, creating both if need be, and holds it until dropped.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        folder::check_not_emptied(folder, DATABASE_FILE)?;
        Self::open_or_create(folder)
    }

    fn open_or_create(folder: &Path) -> Result<Self, StoreError> {
        Ok(Self {
            disk: Disk::new(folder)?.into(),
            readers: Semaphore::new(READERS).into(),
            writers: Semaphore::new(WRITERS).into(),
        })
    }

    /// Opens the store for a restore that replaces it. A file that is too damaged to open is
    /// renamed to `store.damaged`, and an empty store takes its place.
    pub fn open_to_replace(folder: &Path) -> Result<Self, StoreError> {
        match Self::open_or_create(folder) {
            Err(StoreError::Damaged(_)) => {
                let _lock = folder::claim(folder)?;
                let file = folder.join(DATABASE_FILE);
                std::fs::rename(&file, file.with_extension("damaged")).map_err(|error| {
                    StoreError::Unavailable(format!("cannot move {}: {error}", file.display()))
                })?;
            }
            opened => return opened,
        }
        Self::open_or_create(folder)
    }

    /// Releases the folder now, even though a slow download may still hold a clone of the store.
    pub fn close(&self) {
        self.disk.close();
    }

    pub fn exists(folder: &Path) -> bool {
        folder.join(DATABASE_FILE).exists()
    }

    /// Runs `work` on a blocking thread once one of `turns` is free. Callers queue here and not in
    /// redb, because each thread that waited there would keep a heap of its own.
    async fn blocking<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        work: impl FnOnce(&Disk) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (disk, turn) = (self.disk.clone(), turns.clone().acquire_owned().await);
        let done = spawn_blocking(move || (work(&disk), turn)).await;
        done.map_err(|error| StoreError::Unavailable(error.to_string()))?
            .0
    }
}

#[async_trait]
impl Store for Embedded {
    async fn scan(&self, prefix: &str) -> Result<(Revision, Entries), StoreError> {
        let prefix = prefix.to_owned();
        let begin = move |disk: &Disk| disk.scan(&prefix);
        let (revision, mut rows) = self.blocking(&self.writers, begin).await?;
        let (sender, mut receiver) = mpsc::channel(READ_AHEAD);
        spawn_blocking(move || rows.all(|row| sender.blocking_send(row).is_ok()));
        let entries = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
        Ok((revision, entries.boxed()))
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        let key = key.to_owned();
        self.blocking(&self.readers, move |disk| disk.get(&key))
            .await
    }

    async fn get_many(&self, keys: Vec<String>) -> Result<Vec<Option<Bytes>>, StoreError> {
        let get_each = move |disk: &Disk| keys.iter().map(|key| disk.get(key)).collect();
        self.blocking(&self.readers, get_each).await
    }

    async fn last(
        &self,
        prefix: &str,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let (start, end) = (prefix.to_owned(), upper_bound(prefix, before));
        self.blocking(&self.readers, move |disk| disk.last(&start, &end, limit))
            .await
    }

    async fn commit(&self, batch: Batch) -> Commit {
        let outcome = self.blocking(&self.writers, move |disk| Ok(disk.commit(&batch)));
        outcome.await.unwrap_or_else(Commit::Unknown)
    }

    async fn write(&self, groups: Vec<Group>) -> Result<(), StoreError> {
        self.blocking(&self.writers, move |disk| disk.write(&groups))
            .await
    }

    fn recoveries(&self) -> u64 {
        self.disk.recoveries.load(Ordering::SeqCst)
    }
}
