//! The store of a single node: one redb file in the data folder.

use std::{
    fs::File,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use parking_lot::{Mutex, RwLock};
use quorate_policies::Revision;
use redb::{
    Database, Durability, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition,
    WriteTransaction, backends::FileBackend,
};
use tokio::sync::mpsc;

use super::{
    Batch, Commit, Entries, Entry, Group, Store, StoreError,
    folder::{claim, open_private},
    upper_bound,
};

const DATABASE_FILE: &str = "store.redb";
const ENTRIES: TableDefinition<&str, &[u8]> = TableDefinition::new("entries");
const REVISION: TableDefinition<(), u64> = TableDefinition::new("revision");
/// The leader decides from memory, and the kernel caches the file.
const CACHE_BYTES: usize = 8 << 20;
/// How many entries a scan reads ahead of its consumer.
const READ_AHEAD: usize = 32;

#[derive(Clone)]
pub struct Embedded(Arc<Disk>);

struct Disk {
    path: PathBuf,
    /// `None` after an IO error, which redb recovers from only by being opened again.
    database: RwLock<Option<Database>>,
    /// Held while writing. True while some write is not yet durable.
    unsynced: Mutex<bool>,
    recoveries: AtomicU64,
    /// `None` once closed.
    lock: Mutex<Option<File>>,
}

impl Embedded {
    /// Opens the store in `folder`, creating both if need be, and holds it until dropped.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let disk = Disk {
            lock: Mutex::new(Some(claim(folder)?)),
            path: folder.join(DATABASE_FILE),
            database: RwLock::new(None),
            unsynced: Mutex::new(false),
            recoveries: AtomicU64::new(0),
        };
        disk.with(|database| {
            // A store that exists needs no space to be opened.
            if database.begin_read()?.open_table(ENTRIES).is_ok() {
                return Ok(());
            }
            let transaction = database.begin_write()?;
            transaction.open_table(ENTRIES)?;
            transaction.open_table(REVISION)?;
            transaction.commit()?;
            Ok(File::open(folder)?.sync_all()?)
        })?;
        Ok(Self(Arc::new(disk)))
    }

    /// Lets go of the folder now, though a slow download may still hold a clone.
    pub fn close(&self) {
        let mut database = self.0.database.write();
        *database = None;
        *self.0.lock.lock() = None;
    }

    pub fn exists(folder: &Path) -> bool {
        folder.join(DATABASE_FILE).exists()
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Disk) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let disk = self.0.clone();
        tokio::task::spawn_blocking(move || work(&disk))
            .await
            .map_err(|error| StoreError::Unavailable(error.to_string()))?
    }
}

impl Disk {
    fn with<T>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        let outcome = loop {
            if let Some(database) = &*self.database.read() {
                break work(database);
            }
            let mut slot = self.database.write();
            if self.lock.lock().is_none() {
                return Err(StoreError::Unavailable(
                    "the store is closed: try again".to_owned(),
                ));
            } else if slot.is_none() {
                *slot = Some(self.open().map_err(|error| explain(&self.path, error))?);
            }
        };
        if let Err(redb::Error::Io(_) | redb::Error::PreviousIo) = outcome {
            let mut slot = self.database.write();
            self.recoveries.fetch_add(1, Ordering::SeqCst);
            *slot = None;
        }
        outcome.map_err(|error| explain(&self.path, error))
    }

    fn open(&self) -> Result<Database, redb::Error> {
        let backend = FileBackend::new(open_private(&self.path)?);
        let mut builder = Database::builder();
        Ok(builder
            .set_cache_size(CACHE_BYTES)
            .create_with_backend(backend)?)
    }

    fn durable_view(&self) -> Result<ReadTransaction, StoreError> {
        let mut unsynced = self.unsynced.lock();
        self.with(|database| {
            if *unsynced {
                database.begin_write()?.commit()?;
                *unsynced = false;
            }
            Ok(database.begin_read()?)
        })
    }

    fn commit(&self, batch: &Batch) -> Commit {
        let mut unsynced = self.unsynced.lock();
        let outcome = self.with(|database| {
            let transaction = database.begin_write()?;
            let mut revision = transaction.open_table(REVISION)?;
            if revision_in(&revision)? != batch.expected {
                return Ok(Commit::Conflict);
            }
            revision.insert((), batch.expected.next().get())?;
            drop(revision);
            apply(transaction, &batch.groups)?;
            *unsynced = false;
            Ok(Commit::Applied)
        });
        outcome.unwrap_or_else(|error| {
            // The file, opened again, says whether the failed write left anything behind.
            match self.with(|database| revision_in(&database.begin_read()?.open_table(REVISION)?)) {
                Ok(revision) if revision == batch.expected => Commit::Refused(error),
                _ => Commit::Unknown(error),
            }
        })
    }
}

fn explain(path: &Path, error: redb::Error) -> StoreError {
    use ErrorKind::*;
    let text = format!("{}: {error}", path.display());
    match error {
        redb::Error::Io(error) => match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => StoreError::Full(text),
            InvalidData => StoreError::Damaged(text),
            _ => StoreError::Unavailable(text),
        },
        redb::Error::Corrupted(_) => StoreError::Damaged(text),
        _ => StoreError::Unavailable(text),
    }
}

fn revision_in(table: &impl ReadableTable<(), u64>) -> Result<Revision, redb::Error> {
    Ok(Revision::new(table.get(())?.map_or(0, |row| row.value())))
}

fn apply(transaction: WriteTransaction, groups: &[Group]) -> Result<(), redb::Error> {
    let mut table = transaction.open_table(ENTRIES)?;
    for (key, value) in groups.iter().flatten() {
        match value {
            Some(value) => table.insert(key.as_str(), &value[..])?,
            None => table.remove(key.as_str())?,
        };
    }
    drop(table);
    Ok(transaction.commit()?)
}

fn entry(key: &str, value: &[u8]) -> Entry {
    (key.to_owned(), Bytes::copy_from_slice(value))
}

#[async_trait]
impl Store for Embedded {
    async fn scan(&self, prefix: &str) -> Result<(Revision, Entries), StoreError> {
        let (start, end) = (prefix.to_owned(), upper_bound(prefix, None));
        let (revision, rows) = self
            .blocking(move |disk| {
                let view = disk.durable_view()?;
                disk.with(|_| {
                    let rows = view.open_table(ENTRIES)?.range_owned(&*start..&*end)?;
                    Ok((revision_in(&view.open_table(REVISION)?)?, rows))
                })
            })
            .await?;
        let (sender, mut receiver) = mpsc::channel(READ_AHEAD);
        let path = self.0.path.clone();
        tokio::task::spawn_blocking(move || {
            rows.map(|row| match row {
                Ok((key, value)) => Ok(entry(key.value(), value.value())),
                Err(error) => Err(explain(&path, error.into())),
            })
            .try_for_each(|row| sender.blocking_send(row))
            .is_ok()
        });
        let entries = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
        Ok((revision, entries.boxed()))
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        let key = key.to_owned();
        let read = move |database: &Database| {
            let table = database.begin_read()?.open_table(ENTRIES)?;
            let value = table.get(key.as_str())?;
            Ok(value.map(|value| Bytes::copy_from_slice(value.value())))
        };
        self.blocking(|disk| disk.with(read)).await
    }

    async fn last(
        &self,
        prefix: &str,
        before: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let (start, end) = (prefix.to_owned(), upper_bound(prefix, before));
        let read = move |database: &Database| {
            let table = database.begin_read()?.open_table(ENTRIES)?;
            let rows = table.range(&*start..&*end)?.rev().take(limit);
            rows.map(|row| Ok(row.map(|(key, value)| entry(key.value(), value.value()))?))
                .collect()
        };
        self.blocking(|disk| disk.with(read)).await
    }

    async fn commit(&self, batch: Batch) -> Commit {
        let outcome = self.blocking(move |disk| Ok(disk.commit(&batch))).await;
        outcome.unwrap_or_else(Commit::Unknown)
    }

    async fn write(&self, groups: Vec<Group>) -> Result<(), StoreError> {
        self.blocking(move |disk| {
            let mut unsynced = disk.unsynced.lock();
            *unsynced = true;
            disk.with(|database| {
                let mut transaction = database.begin_write()?;
                transaction.set_durability(Durability::None)?;
                apply(transaction, &groups)
            })
        })
        .await
    }

    fn recoveries(&self) -> u64 {
        self.0.recoveries.load(Ordering::SeqCst)
    }
}
