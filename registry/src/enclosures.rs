//! Sends a small update along with its assignment, which spares each instance two round trips.

use std::{collections::HashSet, sync::Arc, time::Duration};

use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};
use quorate_api::{Problem, pack};
use quorate_policies::{
    protocol::{Assignment, Enclosure},
    releases::Release,
    values::{ConfigName, Digest, Generation},
};

use crate::{
    archive::{self, History},
    files::Files,
};

/// The limit on a release's own record.
const MOST_RECORD_BYTES: usize = 64 << 10;
/// The limit on the sum of its changed files.
const MOST_FILE_BYTES: u64 = 128 << 10;
/// A longer update goes only to a report that waits. If it is too much for the link and that call
/// times out, the instance asks again without waiting, and then downloads at its own pace.
const LIGHT_BYTES: usize = 40 << 10;
/// More changed files than this are read from the store together.
const FEW_FILES: usize = 8;
const CACHE_BYTES: u64 = 8 << 20;
/// An update counts as at least this large, so that a long history of small ones is not all kept.
const LEAST_BYTES: u64 = CACHE_BYTES / 128;
/// If the store takes longer than this, the assignment goes out without an enclosure, well before
/// the instance's call times out.
const PATIENCE: Duration = Duration::from_secs(1);

/// What an instance has already.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Base {
    Predecessor,
    Nothing,
}

/// How an answer carries its enclosure.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    Json,
    /// The files come before the JSON as they are, which spares each instance decoding and copies.
    Packed,
}

impl Form {
    /// The start of an answer, which is the same for the whole fleet.
    fn opening(self, release: Release, files: Vec<(Digest, Vec<u8>)>) -> serde_json::Result<Bytes> {
        if self == Self::Json {
            let json = serde_json::to_string(&Enclosure::new(release, &files))?;
            return Ok(format!(r#"{{"enclosure":{json},"#).into());
        }
        let mut parts = Vec::from_iter(files.into_iter().map(|(_, content)| content));
        parts.push(serde_json::to_vec(&Enclosure::new(release, &[]))?);
        Ok(pack(&parts))
    }

    /// The rest of that answer.
    fn closing(self, assignment: &Assignment) -> serde_json::Result<Bytes> {
        let json = serde_json::to_vec(assignment)?;
        Ok(match self {
            // The opening has the brace.
            Self::Json => Bytes::from(json).slice(1..),
            Self::Packed => pack(&[json]),
        })
    }
}

type Key = (ConfigName, Generation, Base, Form);

/// An [`Enclosure`], serialised once for the whole fleet.
#[derive(Clone)]
struct Update {
    predecessor: Option<Generation>,
    opening: Bytes,
}

#[derive(Clone)]
struct ByLength;

impl Weighter<Key, Option<Update>> for ByLength {
    fn weight(&self, _: &Key, update: &Option<Update>) -> u64 {
        LEAST_BYTES.max(update.as_ref().map_or(0, |it| it.opening.len() as u64))
    }
}

pub struct Enclosures {
    history: Arc<History>,
    files: Files,
    /// The update to each generation from each base, or `None` if it is too large to enclose.
    updates: Cache<Key, Option<Update>, ByLength>,
}

impl Enclosures {
    pub fn new(history: Arc<History>, files: Files) -> Self {
        Self {
            history,
            files,
            updates: Cache::with_weighter(4, CACHE_BYTES, ByLength),
        }
    }

    /// Finds the update to the first assigned generation that the instance has not reported. It
    /// returns the assignment with that update, in two parts.
    pub async fn update_for(
        &self,
        config: &ConfigName,
        known: &[Generation],
        assignment: &Assignment,
        has_waited: bool,
        form: Form,
    ) -> Option<[Bytes; 2]> {
        let mut assigned = assignment.generations.iter().map(|one| one.generation);
        let new = assigned.find(|generation| !known.contains(generation))?;
        let from = async |base| {
            let key = (config.clone(), new, base, form);
            let made = self.enclose(config, new, base, form);
            self.updates.get_or_insert_async(&key, made).await.ok()?
        };
        let smallest = async {
            let update = from(Base::Predecessor).await?;
            match update.predecessor {
                Some(predecessor) if !known.contains(&predecessor) => from(Base::Nothing).await,
                _ => Some(update),
            }
        };
        // A failure is left for the download to report.
        let Update { opening, .. } = tokio::time::timeout(PATIENCE, smallest).await.ok()??;
        let closing = form.closing(assignment).ok()?;
        (has_waited || opening.len() <= LIGHT_BYTES).then_some([opening, closing])
    }

    async fn enclose(
        &self,
        config: &ConfigName,
        generation: Generation,
        base: Base,
        form: Form,
    ) -> Result<Option<Update>, Problem> {
        let record = self.history.release(config, generation).await?;
        let release: Release = archive::parse(&record)?;
        if record.len() > MOST_RECORD_BYTES {
            return Ok(self.leave_to_download(release));
        }
        let mut had = HashSet::new();
        if let (Base::Predecessor, Some(predecessor)) = (base, release.predecessor) {
            let old: Release = archive::parse(&self.history.release(config, predecessor).await?)?;
            had.extend(old.files.files().iter().map(|file| file.hash));
        }
        let listed = release.files.files().iter();
        let changed: Vec<_> = listed.filter(|file| had.insert(file.hash)).collect();
        if changed.iter().map(|file| file.length).sum::<u64>() > MOST_FILE_BYTES {
            return Ok(self.leave_to_download(release));
        }
        if changed.len() > FEW_FILES {
            self.files.read_ahead(config, &release.files).await;
        }
        let mut files = Vec::new();
        for file in changed {
            files.push((file.hash, self.files.read(config, file.hash).await?));
        }
        let predecessor = release.predecessor;
        Ok(form.opening(release, files).ok().map(|opening| Update {
            predecessor,
            opening,
        }))
    }

    /// Encloses nothing, and gets ready for the downloads that will follow.
    fn leave_to_download(&self, release: Release) -> Option<Update> {
        let files = self.files.clone();
        tokio::spawn(async move { files.read_ahead(&release.config, &release.files).await });
        None
    }
}
