//! The store of a single node: one redb file in the data folder, used from blocking threads.

mod disk;
mod folder;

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
/// redb takes one at a time; the second is ready when the first has finished.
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
        Ok(Self {
            disk: Disk::new(folder)?.into(),
            readers: Semaphore::new(READERS).into(),
            writers: Semaphore::new(WRITERS).into(),
        })
    }

    /// Lets go of the folder now, though a slow download may still hold a clone.
    pub fn close(&self) {
        self.disk.close();
    }

    pub fn exists(folder: &Path) -> bool {
        folder.join(DATABASE_FILE).exists()
    }

    /// Queues for a turn first, since each thread that waited for redb would keep a heap of its own.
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
        let (start, end) = (prefix.to_owned(), upper_bound(prefix, None));
        let begin = move |disk: &Disk| disk.scan(&start, &end);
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
