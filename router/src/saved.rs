//! Keeps the latest routing table on disk, so that a router can restart while the registry is down.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use quorate_policies::protocol::Feed;
use tempfile::NamedTempFile;

use crate::Core;

const LEAST_PAUSE: Duration = Duration::from_millis(100);
/// The pause after a save, as a multiple of the time it took. A large fleet that changes all the
/// time thus costs a twentieth of a core.
const PAUSE_FACTOR: u32 = 20;
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct SavedTable {
    folder: PathBuf,
}

impl SavedTable {
    /// Creates the folder, and proves that it can be written to.
    pub fn open(folder: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        NamedTempFile::new_in(folder)?;
        let folder = folder.to_owned();
        Ok(Self { folder })
    }

    fn path(&self) -> PathBuf {
        self.folder.join("table.json")
    }

    /// Reads the saved table, and the time at which the registry had last confirmed it.
    pub fn load(&self) -> Option<(Feed, SystemTime)> {
        let path = self.path();
        let read = || {
            let table = serde_json::from_slice(&std::fs::read(&path)?)?;
            io::Result::Ok((table, path.metadata()?.modified()?))
        };
        read()
            .inspect_err(|error| {
                if error.kind() != io::ErrorKind::NotFound {
                    tracing::warn!("ignoring the saved table {path:?}: {error}");
                }
            })
            .ok()
    }

    fn store(&self, table: &Feed, confirmed: SystemTime) -> io::Result<()> {
        std::fs::create_dir_all(&self.folder)?;
        let fresh = NamedTempFile::new_in(&self.folder)?;
        let mut writer = BufWriter::<&File>::new(fresh.as_file());
        serde_json::to_writer(&mut writer, table)?;
        writer.flush()?;
        drop(writer);
        fresh.as_file().set_modified(confirmed)?;
        fresh.as_file().sync_all()?;
        fresh.persist(self.path())?;
        Ok(())
    }
}

impl Core {
    /// Saves the table once, and logs a failure.
    pub(crate) async fn save(self: &Arc<Self>) {
        if let Err(error) = self.try_save().await {
            tracing::warn!("cannot save the table in {:?}: {error}", self.saved.folder);
        }
    }

    async fn try_save(self: &Arc<Self>) -> io::Result<()> {
        let core = self.clone();
        let stored = tokio::task::spawn_blocking(move || {
            let (table, confirmed) = (core.table.lock().snapshot(), *core.confirmed.lock());
            table.map_or(Ok(()), |table| core.saved.store(&table, confirmed))
        });
        stored.await?
    }

    /// Saves the table after each change. A save that fails is repeated until it succeeds, because
    /// the table may not change again before the router next restarts.
    pub(crate) async fn keep_saved(self: Arc<Self>) {
        let (folder, mut is_failing) = (&self.saved.folder, false);
        loop {
            if is_failing {
                tokio::time::sleep(RETRY_AFTER).await;
            } else {
                self.table_changed.notified().await;
            }
            let began = Instant::now();
            let saved = self.try_save().await;
            match &saved {
                Ok(()) if is_failing => tracing::info!("the table is saved again"),
                Err(error) if !is_failing => {
                    tracing::warn!(
                        "cannot save the table in {folder:?}, and keeps trying: {error}"
                    );
                }
                _ => {}
            }
            is_failing = saved.is_err();
            let pause = (began.elapsed() * PAUSE_FACTOR).clamp(LEAST_PAUSE, 50 * LEAST_PAUSE);
            tokio::time::sleep(pause).await;
        }
    }
}
