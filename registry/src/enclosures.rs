//! Sends a small update along with its assignment, which spares each instance two round trips.

use std::{collections::HashSet, sync::Arc, time::Duration};

use quick_cache::sync::Cache;
use quorate_api::Problem;
use quorate_policies::{Assignment, ConfigName, Enclosure, Generation, Release};

use crate::{archive, term::Term};

/// The limit on a release's own record, and separately on the sum of its changed files.
const MOST_BYTES: usize = 16 << 10;
const UPDATES_KEPT: usize = 256;
/// Well within an instance's timeout, so that a slow store costs it no assignment.
const PATIENCE: Duration = Duration::from_secs(1);

/// Each generation's update from its predecessor; `None` if it has none or that is too large.
pub struct Enclosures(Cache<(ConfigName, Generation), Option<Arc<Enclosure>>>);

impl Default for Enclosures {
    fn default() -> Self {
        Self(Cache::new(UPDATES_KEPT))
    }
}

impl Term {
    /// The update to the first assigned generation that the instance does not know, provided that
    /// it knows that one's predecessor.
    pub(crate) async fn enclosure(
        &self,
        config: &ConfigName,
        known: &[Generation],
        assignment: &Assignment,
    ) -> Option<Arc<Enclosure>> {
        let mut assigned = assignment.generations.iter().map(|one| one.generation);
        let new = assigned.find(|generation| !known.contains(generation))?;
        let key = (config.clone(), new);
        let cached = (self.enclosures.0).get_or_insert_async(&key, self.enclose(config, new));
        // A failure is left for the download to report.
        let found = tokio::time::timeout(PATIENCE, cached).await;
        let enclosure = found.ok()?.ok()??;
        let predecessor = enclosure.release.predecessor?;
        known.contains(&predecessor).then_some(enclosure)
    }

    async fn enclose(
        &self,
        config: &ConfigName,
        generation: Generation,
    ) -> Result<Option<Arc<Enclosure>>, Problem> {
        let record = self.history.release(config, generation).await?;
        if record.len() > MOST_BYTES {
            return Ok(None);
        }
        let release: Release = archive::parse(&record)?;
        let Some(predecessor) = release.predecessor else {
            return Ok(None);
        };
        let old: Release = archive::parse(&self.history.release(config, predecessor).await?)?;
        let mut had: HashSet<_> = old.files.files().iter().map(|file| file.hash).collect();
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
