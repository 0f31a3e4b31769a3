//! Blocking reads and writes on the redb file, which is opened again after one has failed.

use std::{
    fs::File,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use quorate_policies::values::Revision;
use redb::{Database, Durability, Error, ReadableDatabase, ReadableTable};

use super::{
    damage::{catch_damage, open_checked},
    folder::{check_room, claim},
    tables::{self, ENTRIES, REVISION, begin_durable, entry, revision_in},
};
use crate::store::{Batch, Commit, Entry, Group, StoreError, content_bytes};

pub const DATABASE_FILE: &str = "store.redb";

pub struct Disk {
    path: PathBuf,
    /// `None` after an IO error or a damaged page. redb recovers only by being opened again.
    database: RwLock<Option<Database>>,
    /// Set once the file has proved to be beyond repair, so that it is not read through each time.
    damage: OnceLock<StoreError>,
    /// Locked while writing. The value is true while some write is not yet durable.
    unsynced: Mutex<bool>,
    pub recoveries: AtomicU64,
    /// Keeps other processes out of the data folder. It is `None` once the store is closed.
    lock: Mutex<Option<File>>,
}

impl Disk {
    pub fn new(folder: &Path) -> Result<Self, StoreError> {
        let disk = Self {
            lock: Mutex::new(Some(claim(folder)?)),
            path: folder.join(DATABASE_FILE),
            database: RwLock::new(None),
            damage: OnceLock::new(),
            unsynced: Mutex::new(false),
            recoveries: AtomicU64::new(0),
        };
        disk.open()?;
        Ok(disk)
    }

    pub fn close(&self) {
        let mut slot = self.database.write();
        discard(slot.take());
        *self.lock.lock() = None;
    }

    /// Opens the file unless it is open.
    fn open(&self) -> Result<(), StoreError> {
        let mut slot = self.database.write();
        if self.lock.lock().is_none() {
            let closed = "the store is closed: try again";
            return Err(StoreError::Unavailable(closed.to_owned()));
        } else if let Some(damage) = self.damage.get() {
            return Err(damage.clone());
        } else if slot.is_none() {
            let opened = catch_damage(|| open_checked(&self.path));
            *slot = Some(opened.map_err(|error| match explain(&self.path, error) {
                damage @ StoreError::Damaged(_) => self.damage.get_or_init(|| damage).clone(),
                other => other,
            })?);
        }
        Ok(())
    }

    /// Runs `work` on the open file, and closes the file if redb cannot go on after it.
    fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, Error>) -> Result<T, StoreError> {
        let outcome = loop {
            if let Some(database) = &*self.database.read() {
                break catch_damage(|| work(database));
            }
            self.open()?;
        };
        if let Err(
            Error::Io(_) | Error::PreviousIo | Error::Corrupted(_) | Error::LockPoisoned(_),
        ) = outcome
        {
            let mut slot = self.database.write();
            self.recoveries.fetch_add(1, Ordering::SeqCst);
            discard(slot.take());
        }
        outcome.map_err(|error| explain(&self.path, error))
    }

    /// Makes earlier writes durable and begins to read. The rows come from a view that outlives
    /// this call and holds up no writer.
    pub fn scan(
        &self,
        prefix: &str,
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
                begin_durable(database)?.commit()?;
                *unsynced = false;
            }
            let view = database.begin_read()?;
            let revision = revision_in(&view.open_table(REVISION)?)?;
            Ok((revision, tables::scan(&view, prefix)?))
        })?;
        let (path, mut rows) = (self.path.clone(), Some(rows));
        let entries = std::iter::from_fn(move || {
            let mut rest = rows.take()?;
            let row = catch_damage(|| rest.next().transpose()).transpose()?;
            rows = row.is_ok().then_some(rest);
            Some(row.map_err(|error| explain(&path, error)))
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
        if let Some(bytes) = content_bytes(groups) {
            check_room(&self.path, bytes)?;
        }
        *unsynced = true;
        self.with(|database| {
            let mut transaction = database.begin_write()?;
            transaction.set_durability(Durability::None)?;
            tables::apply(&transaction, groups)?;
            Ok(transaction.commit()?)
        })
    }

    pub fn commit(&self, batch: &Batch) -> Commit {
        let mut unsynced = self.unsynced.lock();
        let outcome = self.with(|database| {
            let transaction = begin_durable(database)?;
            if revision_in(&transaction.open_table(REVISION)?)? != batch.expected {
                return Ok(Commit::Conflict);
            }
            tables::set_revision(&transaction, batch.expected.next())?;
            tables::apply(&transaction, &batch.groups)?;
            transaction.commit()?;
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

/// Closes the file. redb writes to it once more, and may meet the damage again as it does.
fn discard(database: Option<Database>) {
    let _ = catch_damage(|| {
        drop(database);
        Ok(())
    });
}

fn explain(path: &Path, error: Error) -> StoreError {
    use ErrorKind::*;
    let text = format!("{}: {error}", path.display());
    match error {
        Error::Io(error) => match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => StoreError::Full(text),
            InvalidData | UnexpectedEof => StoreError::Damaged(text),
            _ => StoreError::Unavailable(text),
        },
        // quorate always writes the same tables, in one version of redb's format.
        Error::Corrupted(_)
        | Error::UpgradeRequired(_)
        | Error::TableDoesNotExist(_)
        | Error::TableIsMultimap(_)
        | Error::TableTypeMismatch { .. }
        | Error::TypeDefinitionChanged { .. } => StoreError::Damaged(text),
        _ => StoreError::Unavailable(text),
    }
}
