//! Stores the files of bundles by config and hash. Each is kept in chunks, so that a large file is
//! never in memory as a whole.

mod caches;
mod claims;
mod download;
mod error;
mod handle;
mod in_backup;
mod layout;
mod read_ahead;
mod upload;
mod verify;

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use quorate_policies::{
    releases::{FileEntry, Listing},
    values::{ConfigName, Digest},
};

use crate::store::{Entry, Group, StoreError};
pub use error::FilesError;
pub use handle::Files;
pub use in_backup::DamagedFile;
pub(crate) use in_backup::FileIndex;
use read_ahead::is_small;
use verify::copies_by_hash;

/// How many files are read side by side when a publisher asks which are missing.
const CHECKED_AT_ONCE: usize = 16;

impl Files {
    /// Returns those of `hashes` that a publisher must upload, and keeps the others for its publish.
    /// It reads each stored file through, so that publishing a folder again replaces a damaged one.
    pub async fn missing(
        &self,
        config: &ConfigName,
        hashes: &[Digest],
    ) -> Result<Vec<Digest>, FilesError> {
        self.claims.renew(config, hashes).await;
        let mut copies = copies_by_hash(&self.uploads_of(config, hashes).await?);
        let firsts = hashes.iter().filter_map(|hash| copies.get(hash)?.first());
        let small = firsts.filter(|copy| copy.length.is_some_and(is_small));
        let small = Vec::from_iter(small.cloned());
        let mut seen = HashSet::<_>::from_iter(self.verify_small(config, &small).await?);
        let asked = hashes.iter().copied().filter(|hash| seen.insert(*hash));
        let asked: Vec<_> = asked.map(|hash| (hash, copies.remove(&hash))).collect();
        let checks = stream::iter(asked).map(|(hash, copies)| async move {
            let Some(copies) = copies else {
                return Ok::<_, FilesError>(Some(hash));
            };
            let intact = self.first_intact(config, &copies).await?;
            let lacking = intact.is_none().then_some(hash);
            self.caches.copies.insert((config.clone(), hash), intact);
            Ok(lacking)
        });
        let answers: Vec<_> = checks.buffered(CHECKED_AT_ONCE).try_collect().await?;
        Ok(answers.into_iter().flatten().collect())
    }

    /// Passes once every file is durably stored at its listed length, and keeps them for long
    /// enough to commit the release.
    pub async fn check(&self, config: &ConfigName, listing: &Listing) -> Result<(), FilesError> {
        let files = listing.files();
        let hashes: Vec<_> = files.iter().map(|file| file.hash).collect();
        self.claims.renew(config, &hashes).await;
        self.caches.keep_only(config, &hashes);
        let uploads = self.uploads_of(config, &hashes).await?;
        let stored = self.delete_replaced_copies(config, uploads).await?;
        let stored = stored.into_iter();
        let stored: HashSet<_> = stored.map(|file| (file.hash, file.length)).collect();
        let is_absent = |file: &&FileEntry| !stored.contains(&(file.hash, Some(file.length)));
        match files.iter().find(is_absent) {
            Some(file) => Err(FilesError::NotUploaded(file.path.clone())),
            None => Ok(()),
        }
    }

    /// The configs that have files, published or not.
    pub async fn configs(&self) -> Result<HashSet<ConfigName>, StoreError> {
        let (_, entries) = self.store.scan("files/").await?;
        let config =
            async |(key, _): Entry| Ok(key.split('/').nth(1).and_then(|name| name.parse().ok()));
        entries.try_filter_map(config).try_collect().await
    }

    /// Deletes every file of a config at once, even one that a publish under way may count on.
    pub async fn purge(&self, config: &ConfigName) -> Result<(), StoreError> {
        let (recoveries, files) = (self.store.recoveries(), self.all(config).await?);
        let hashes = Vec::from_iter(files.iter().map(|file| file.hash));
        let groups = files.into_iter().flat_map(|file| file.removal(config));
        self.store.write(groups.collect()).await?;
        for hash in hashes {
            self.caches.copies.remove(&(config.clone(), hash));
        }
        self.store.sync(recoveries).await
    }

    /// Deletes the files that are not in `keep`, spare copies, and what broken uploads left behind.
    /// It spares any file that a publish under way may count on.
    pub async fn sweep(
        &self,
        config: &ConfigName,
        keep: &HashSet<Digest>,
    ) -> Result<(), StoreError> {
        let Some(claimed) = self.claims.freeze().await else {
            return Ok(());
        };
        let mut kept = HashSet::new();
        let mut groups: Vec<Group> = Vec::new();
        let uploads = self.all(config).await?;
        for file in self.delete_replaced_copies(config, uploads).await? {
            let wanted =
                file.length.is_some() && keep.contains(&file.hash) && kept.insert(file.hash);
            if wanted || claimed.contains(config, file.hash) {
                continue;
            }
            self.caches.copies.remove(&(config.clone(), file.hash));
            groups.extend(file.removal(config));
        }
        if groups.is_empty() {
            return Ok(());
        }
        self.store.write(groups).await
    }
}
