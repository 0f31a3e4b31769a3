//! Opens the redb file only if it is sound, and keeps a damaged page from ending the process.

use std::{
    cell::Cell,
    fs::{self, File},
    panic::{self, AssertUnwindSafe},
    path::Path,
    sync::Once,
};

use redb::{Database, Durability, Error, ReadableDatabase, backends::FileBackend};

use super::{
    folder::open_private,
    tables::{self, REVISION},
};

/// The leader decides from memory and the kernel caches the file, so a small cache is enough.
const CACHE_BYTES: usize = 4 << 20;
const COPY_BATCH_BYTES: usize = 8 << 20;

/// Checks every page. If some are damaged but every record is still right, it rebuilds the file.
/// That is the case when the damage lies in a bundle's content, which a publish can replace.
pub fn open_checked(path: &Path) -> Result<Database, Error> {
    let database = match catch_damage(|| open(path, true)) {
        Err(damage @ Error::Corrupted(_)) => {
            rebuild(path).map_err(|error| match error {
                Error::Io(_) => error,
                _ => damage,
            })?;
            tracing::warn!(
                "{} had a damaged page, and was rebuilt with all its records: check the disk, and \
                 run `quorate backup` to learn whether a bundle's file must be published again",
                path.display()
            );
            open(path, true)?
        }
        opened => opened?,
    };
    tables::check_or_make_sums(&database)?;
    sync_folder_of(path)?;
    Ok(database)
}

fn open(path: &Path, checks_pages: bool) -> Result<Database, Error> {
    let backend = FileBackend::new(open_private(path)?);
    Ok(Database::builder()
        .set_cache_size(CACHE_BYTES)
        .set_check_integrity_on_open(checks_pages)
        .create_with_backend(backend)?)
}

/// Replaces the file by a copy of its entries, unless their sums show that one is wrong or lost.
fn rebuild(path: &Path) -> Result<(), Error> {
    let draft = path.with_extension("rebuilt");
    open_private(&draft)?.set_len(0)?;
    let copied = catch_damage(|| copy(&open(path, false)?, &open(&draft, false)?));
    match copied {
        Ok(()) => Ok(fs::rename(&draft, path)?),
        Err(error) => fs::remove_file(&draft).map_err(Error::from).and(Err(error)),
    }
}

fn copy(from: &Database, to: &Database) -> Result<(), Error> {
    let view = from.begin_read()?;
    if !tables::is_summed(&view)? {
        return Err(Error::Corrupted("it has no checksums".to_owned()));
    }
    let (mut group, mut bytes) = (Vec::new(), 0);
    for entry in tables::scan(&view, "")? {
        let (key, value) = entry?;
        bytes += key.len() + value.len();
        group.push((key, Some(value)));
        if bytes >= COPY_BATCH_BYTES {
            let mut transaction = to.begin_write()?;
            transaction.set_durability(Durability::None)?;
            tables::apply(&transaction, &[std::mem::take(&mut group)])?;
            transaction.commit()?;
            bytes = 0;
        }
    }
    let transaction = tables::begin_durable(to)?;
    tables::apply(&transaction, &[group])?;
    let revision = tables::revision_in(&view.open_table(REVISION)?)?;
    tables::set_revision(&transaction, revision)?;
    Ok(transaction.commit()?)
}

/// Makes the name of a new or replaced file durable.
fn sync_folder_of(path: &Path) -> Result<(), Error> {
    Ok(File::open(path.with_file_name("."))?.sync_all()?)
}

/// Runs a call into redb, which panics when it meets a page that makes no sense. The panic becomes
/// an error, and prints nothing.
pub fn catch_damage<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    thread_local!(static IS_IN_REDB: Cell<bool> = const { Cell::new(false) });
    static QUIETEN: Once = Once::new();
    QUIETEN.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if IS_IN_REDB.get() {
                tracing::debug!("redb gave up: {panic}");
            } else {
                report(panic);
            }
        }));
    });
    let was_in_redb = IS_IN_REDB.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_IN_REDB.set(was_in_redb);
    outcome.unwrap_or_else(|_| Err(Error::Corrupted("a page cannot be read".to_owned())))
}
