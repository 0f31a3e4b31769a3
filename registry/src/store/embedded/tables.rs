//! The tables in the redb file, and the checksums that are kept in step with them.
//!
//! redb checks its own pages only when it opens a file. So that damage is also found while it is
//! open, each section of keys (`live/`, `archive/` and so on) has a sum of its entries' hashes.
//! Every write updates that sum, and every scan of a whole section compares it.

use std::collections::BTreeMap;

use bytes::Bytes;
use quorate_policies::values::{Hasher, Revision};
use redb::{
    Database, Error, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, TableError,
    WriteTransaction,
};

use crate::store::{CONTENT, Entry, Group, upper_bound};

pub const ENTRIES: TableDefinition<&str, &[u8]> = TableDefinition::new("entries");
pub const REVISION: TableDefinition<(), u64> = TableDefinition::new("revision");
const SUMS: TableDefinition<&str, u128> = TableDefinition::new("sums");
/// The row of [`SUMS`] that holds the revision for which the other rows are true.
const SUMMED_AT: &str = "";

/// Each section's sum. A section that is absent sums to zero.
#[derive(Default)]
struct Sums(BTreeMap<String, u128>);

impl Sums {
    /// Adds an entry that is not in the sum, or removes one that is.
    fn toggle(&mut self, key: &str, value: &[u8]) {
        let mut hasher = Hasher::default();
        hasher.update(&key.len().to_be_bytes());
        hasher.update(key.as_bytes());
        if !key.starts_with(CONTENT) {
            hasher.update(value);
        }
        let section = key.split_inclusive('/').next().unwrap_or_default();
        *self.0.entry(section.to_owned()).or_default() ^= hasher.finish().leading_bits();
    }

    /// Toggles all of these sums in the stored ones.
    fn merge_into(self, transaction: &WriteTransaction) -> Result<(), Error> {
        let mut stored = transaction.open_table(SUMS)?;
        for (section, change) in self.0 {
            let old = stored.get(&*section)?.map_or(0, |row| row.value());
            stored.insert(&*section, old ^ change)?;
        }
        Ok(())
    }
}

/// Begins a transaction that is on the disk once it has been committed.
pub fn begin_durable(database: &Database) -> Result<WriteTransaction, Error> {
    let mut transaction = database.begin_write()?;
    // Without this, redb takes damage in the last commit for a crash and silently undoes that
    // commit. It also lets a damaged file be opened after a crash, to save what it holds.
    transaction.set_quick_repair(true);
    Ok(transaction)
}

pub fn revision_in(table: &impl ReadableTable<(), u64>) -> Result<Revision, Error> {
    Ok(Revision::new(table.get(())?.map_or(0, |row| row.value())))
}

pub fn set_revision(transaction: &WriteTransaction, revision: Revision) -> Result<(), Error> {
    let revision = revision.get();
    transaction.open_table(REVISION)?.insert((), revision)?;
    let mut sums = transaction.open_table(SUMS)?;
    sums.insert(SUMMED_AT, u128::from(revision))?;
    Ok(())
}

/// Writes `groups`, and updates the sums to match.
pub fn apply(transaction: &WriteTransaction, groups: &[Group]) -> Result<(), Error> {
    let (mut table, mut changes) = (transaction.open_table(ENTRIES)?, Sums::default());
    for (key, value) in groups.iter().flatten() {
        let old = match value {
            Some(value) => table.insert(key.as_str(), &value[..])?,
            None => table.remove(key.as_str())?,
        };
        let old = old.as_ref().map(|old| old.value());
        for value in old.into_iter().chain(value.as_deref()) {
            changes.toggle(key, value);
        }
    }
    changes.merge_into(transaction)
}

/// Whether the file has sums, and they are those of its revision.
pub fn is_summed(view: &ReadTransaction) -> Result<bool, Error> {
    let summed_at = match view.open_table(SUMS) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(false),
        sums => sums?.get(SUMMED_AT)?.map(|row| row.value()),
    };
    let revision = revision_in(&view.open_table(REVISION)?)?;
    Ok(summed_at == Some(revision.get().into()))
}

/// Compares the sums with the entries. A file without sums gets them, and a new one its tables.
pub fn check_or_make_sums(database: &Database) -> Result<(), Error> {
    let view = database.begin_read()?;
    if is_summed(&view)? {
        return scan(&view, "")?.try_for_each(|entry| entry.map(drop));
    }
    let (transaction, mut sums) = (begin_durable(database)?, Sums::default());
    for row in transaction.open_table(ENTRIES)?.iter()? {
        let (key, value) = row?;
        sums.toggle(key.value(), value.value());
    }
    transaction.delete_table(SUMS)?;
    sums.merge_into(&transaction)?;
    let revision = revision_in(&transaction.open_table(REVISION)?)?;
    set_revision(&transaction, revision)?;
    Ok(transaction.commit()?)
}

/// The entries under `prefix`. If that covers whole sections and their sums are wrong, the last
/// item is an error.
pub fn scan(
    view: &ReadTransaction,
    prefix: &str,
) -> Result<impl Iterator<Item = Result<Entry, Error>> + use<>, Error> {
    let is_one_section = prefix.find('/').is_some_and(|at| at + 1 == prefix.len());
    let mut unmatched = (prefix.is_empty() || is_one_section).then(Sums::default);
    if let Some(unmatched) = &mut unmatched {
        for row in view.open_table(SUMS)?.iter()? {
            let (section, sum) = row?;
            if section.value() != SUMMED_AT && section.value().starts_with(prefix) {
                unmatched.0.insert(section.value().to_owned(), sum.value());
            }
        }
    }
    let end = upper_bound(prefix, None);
    let mut rows = view.open_table(ENTRIES)?.range_owned(prefix..&*end)?;
    Ok(std::iter::from_fn(move || match rows.next() {
        Some(Ok((key, value))) => {
            if let Some(unmatched) = &mut unmatched {
                unmatched.toggle(key.value(), value.value());
            }
            Some(Ok(entry(key.value(), value.value())))
        }
        Some(Err(error)) => Some(Err(error.into())),
        None => {
            let mut sums = unmatched.take()?.0.into_iter();
            let (section, _) = sums.find(|(_, sum)| *sum != 0)?;
            let why = format!("the records under {section} do not match their checksum");
            Some(Err(Error::Corrupted(why)))
        }
    }))
}

pub fn entry(key: &str, value: &[u8]) -> Entry {
    (key.to_owned(), Bytes::copy_from_slice(value))
}
