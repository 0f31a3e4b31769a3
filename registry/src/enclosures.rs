//! Sends a small update along with its assignment, which spares each instance two round trips.

use std::{collections::HashSet, sync::Arc, time::Duration};

use quick_cache::sync::Cache;
use quorate_api::Problem;
use quorate_policies::{
    protocol::{Assignment, Enclosure},
    releases::Release,
    values::{ConfigName, Generation},
};

use crate::{
    archive::{self, History},
    files::Files,
};

/// The limit on a release's own record, and separately on the sum of its changed files.
const MOST_BYTES: usize = 16 << 10;
const UPDATES_KEPT: usize = 256;
/// If the store takes longer than this, the assignment goes out without an enclosure, well before
/// the instance's call times out.
const PATIENCE: Duration = Duration::from_secs(1);

/// What an instance has already.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Base {
    Predecessor,
    Nothing,
}

pub struct Enclosures {
    history: Arc<History>,
    files: Files,
    /// The update to each generation from each base, or `None` if it is too large to enclose.
    updates: Cache<(ConfigName, Generation, Base), Option<Arc<Enclosure>>>,
}

impl Enclosures {
    pub fn new(history: Arc<History>, files: Files) -> Self {
        Self {
            history,
            files,
            updates: Cache::new(UPDATES_KEPT),
        }
    }

    /// Finds the update to the first assigned generation that the instance has not reported.
    pub async fn update_for(
        &self,
        config: &ConfigName,
        known: &[Generation],
        assignment: &Assignment,
    ) -> Option<Arc<Enclosure>> {
        let mut assigned = assignment.generations.iter().map(|one| one.generation);
        let new = assigned.find(|generation| !known.contains(generation))?;
        let from = async |base| {
            let key = (config.clone(), new, base);
            let made = self.enclose(config, new, base);
            self.updates.get_or_insert_async(&key, made).await.ok()?
        };
        let smallest = async {
            let update = from(Base::Predecessor).await?;
            match update.release.predecessor {
                Some(predecessor) if !known.contains(&predecessor) => from(Base::Nothing).await,
                _ => Some(update),
            }
        };
        // A failure is left for the download to report.
        tokio::time::timeout(PATIENCE, smallest).await.ok()?
    }

    async fn enclose(
        &self,
        config: &ConfigName,
        generation: Generation,
        base: Base,
    ) -> Result<Option<Arc<Enclosure>>, Problem> {
        let record = self.history.release(config, generation).await?;
        if record.len() > MOST_BYTES {
            return Ok(None);
        }
        let release: Release = archive::parse(&record)?;
        let mut had = HashSet::new();
        if let (Base::Predecessor, Some(predecessor)) = (base, release.predecessor) {
            let old: Release = archive::parse(&self.history.release(config, predecessor).await?)?;
            had.extend(old.files.files().iter().map(|file| file.hash));
        }
        let listed = release.files.files().iter();
        let changed: Vec<_> = listed.filter(|file| had.insert(file.hash)).collect();
        if changed.iter().map(|file| file.length).sum::<u64>() > MOST_BYTES as u64 {
            return Ok(None);
        }
        let mut files = Vec::new();
        for file in changed {
            files.push((file.hash, self.files.read(config, file.hash).await?));
        }
        Ok(Some(Arc::new(Enclosure::new(release, &files))))
    }
}
