//! The content of bundles, by config and hash, in chunks so that memory stays flat.

mod claims;
mod download;
mod in_backup;
mod layout;
mod upload;
mod verify;

use std::{collections::HashSet, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use quorate_api::{Code, Problem};
use quorate_policies::{
    releases::{BundlePath, FileEntry, Listing},
    values::{ConfigName, Digest},
};

use crate::store::{Entry, Group, Store, StoreError};
use claims::Claims;
use download::Caches;
pub use in_backup::DamagedFile;
pub(crate) use in_backup::FileIndex;
use layout::Stored;
use verify::copies_by_hash;

/// How many files are read side by side when a publisher asks which are missing.
const CHECKED_AT_ONCE: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum FilesError {
    #[error("the registry holds no file {0} for this config")]
    NotFound(Digest),
    #[error("the registry's copy of the file {0} is damaged: publish a folder that holds it again")]
    Damaged(Digest),
    #[error("{0} is not uploaded with the hash and length that the release lists: publish again")]
    NotUploaded(BundlePath),
    #[error("the file is larger than the limit of 64 MiB")]
    TooLarge,
    #[error("the upload hashes to {0}, not to its name: did the file change meanwhile?")]
    OtherHash(Digest),
    #[error("the upload broke off: {0}")]
    BrokeOff(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<FilesError> for Problem {
    fn from(error: FilesError) -> Self {
        let code = match error {
            FilesError::NotFound(_) => Code::NotFound,
            FilesError::NotUploaded(_) => Code::FilesMissing,
            FilesError::TooLarge => Code::TooLarge,
            FilesError::OtherHash(_) | FilesError::BrokeOff(_) => Code::BadRequest,
            // Instances keep trying, and so recover by themselves once the file is replaced.
            FilesError::Damaged(_) => Code::Unavailable,
            FilesError::Store(error) => return error.into(),
        };
        Self::new(code, error.to_string())
    }
}

/// The files of all configs. Each new leader makes its own, and clones of it share their state.
#[derive(Clone)]
pub struct Files {
    store: Arc<dyn Store>,
    claims: Arc<Claims>,
    caches: Arc<Caches>,
}

impl Files {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            claims: Arc::new(Claims::new()),
            caches: Arc::default(),
        }
    }

    /// Returns those of `hashes` that a publisher must upload, and keeps the others for its publish.
    /// It reads each stored file through, so that publishing a folder again replaces a damaged one.
    pub async fn missing(
        &self,
        config: &ConfigName,
        hashes: &[Digest],
    ) -> Result<Vec<Digest>, FilesError> {
        self.claims.renew(config, hashes).await;
        let mut copies = copies_by_hash(&self.all(config).await?);
        let mut seen = HashSet::new();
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
        let stored = self.delete_replaced_copies(config).await?.into_iter();
        let stored: HashSet<_> = stored.map(|file| (file.hash, file.length)).collect();
        let is_absent = |file: &&FileEntry| !stored.contains(&(file.hash, Some(file.length)));
        match files.iter().find(is_absent) {
            Some(file) => Err(FilesError::NotUploaded(file.path.clone())),
            None => Ok(()),
        }
    }

    async fn all(&self, config: &ConfigName) -> Result<Vec<Stored>, StoreError> {
        let (_, entries) = self.store.load(&format!("files/{config}/")).await?;
        entries.iter().map(Stored::parse).collect()
    }

    /// The configs that have files, published or not.
    pub async fn configs(&self) -> Result<HashSet<ConfigName>, StoreError> {
        let (_, entries) = self.store.scan("files/").await?;
        let config =
            async |(key, _): Entry| Ok(key.split('/').nth(1).and_then(|name| name.parse().ok()));
        entries.try_filter_map(config).try_collect().await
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
        for file in self.delete_replaced_copies(config).await? {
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
