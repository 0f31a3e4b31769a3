//! The redb file: blocking reads and writes, and recovery from a failed one.

use std::{
    fs::File,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use quorate_policies::values::Revision;
use redb::{
    Database, Durability, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction,
    backends::FileBackend,
};

use super::folder::{claim, open_private};
use crate::store::{Batch, Commit, Entry, Group, StoreError};

pub const DATABASE_FILE: &str = "store.redb";
const ENTRIES: TableDefinition<&str, &[u8]> = TableDefinition::new("entries");
const REVISION: TableDefinition<(), u64> = TableDefinition::new("revision");
/// The leader decides from memory, and the kernel caches the file.
const CACHE_BYTES: usize = 8 << 20;

pub struct Disk {
    path: PathBuf,
    /// `None` after an IO error, which redb recovers from only by being opened again.
    database: RwLock<Option<Database>>,
    /// Held while writing. True while some write is not yet durable.
    unsynced: Mutex<bool>,
    pub recoveries: AtomicU64,
    /// The data folder's lock; `None` once closed.
    lock: Mutex<Option<File>>,
}

impl Disk {
    pub fn new(folder: &Path) -> Result<Self, StoreError> {
        let disk = Self {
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
        Ok(disk)
    }

    pub fn close(&self) {
        let mut database = self.database.write();
        *database = None;
        *self.lock.lock() = None;
    }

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

    /// The view outlives the call, and holds up no writer.
    pub fn scan(
        &self,
        start: &str,
        end: &str,
    ) -> Result<
        (
            Revision,
            impl Iterator<Item = Result<Entry, StoreError>> + use<>,
        ),
        StoreError,
    > {
        let mut unsynced = self.unsynced.lock();
        let (revision, rows) = self.with(|database| {
            if *unsynced {
                database.begin_write()?.commit()?;
                *unsynced = false;
            }
            let view = database.begin_read()?;
            let rows = view.open_table(ENTRIES)?.range_owned(start..end)?;
            Ok((revision_in(&view.open_table(REVISION)?)?, rows))
        })?;
        let path = self.path.clone();
        let entries = rows.map(move |row| match row {
            Ok((key, value)) => Ok(entry(key.value(), value.value())),
            Err(error) => Err(explain(&path, error.into())),
        });
        Ok((revision, entries))
    }

    pub fn get(&self, key: &str) -> Result<Option<Bytes>, StoreError> {
        self.with(|database| {
            let table = database.begin_read()?.open_table(ENTRIES)?;
            let value = table.get(key)?;
            Ok(value.map(|value| Bytes::copy_from_slice(value.value())))
        })
    }

    pub fn last(&self, start: &str, end: &str, limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.with(|database| {
            let table = database.begin_read()?.open_table(ENTRIES)?;
            let rows = table.range(start..end)?.rev().take(limit);
            rows.map(|row| Ok(row.map(|(key, value)| entry(key.value(), value.value()))?))
                .collect()
        })
    }

    pub fn write(&self, groups: &[Group]) -> Result<(), StoreError> {
        let mut unsynced = self.unsynced.lock();
        *unsynced = true;
        self.with(|database| {
            let mut transaction = database.begin_write()?;
            transaction.set_durability(Durability::None)?;
            apply(transaction, groups)
        })
    }

    pub fn commit(&self, batch: &Batch) -> Commit {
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
