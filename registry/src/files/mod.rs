//! The content of bundles, by config and hash, in chunks so that memory stays flat.

mod claims;
mod download;
mod layout;
mod upload;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::TryStreamExt;
use quorate_api::{Code, Problem};
use quorate_policies::{
    releases::{BundlePath, Listing},
    values::{ConfigName, Digest},
};

use crate::store::{Entry, Group, Store, StoreError};
use claims::Claims;
use download::ChunkCache;
use layout::Stored;

#[derive(Debug, thiserror::Error)]
pub enum FilesError {
    #[error("the registry holds no file {0} for this config")]
    NotFound(Digest),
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
            FilesError::Store(_) => Code::Unavailable,
        };
        Self::new(code, error.to_string())
    }
}

/// Make one for each term of leadership. Cheap to clone.
#[derive(Clone)]
pub struct Files {
    store: Arc<dyn Store>,
    claims: Arc<Claims>,
    /// A whole fleet asks for the same chunks at once; the store is asked once.
    cache: Arc<ChunkCache>,
}

impl Files {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            claims: Arc::new(Claims::new()),
            cache: Arc::new(download::chunk_cache()),
        }
    }

    /// Of `hashes`, those to upload. The others are kept for the publish that asked.
    pub async fn missing(
        &self,
        config: &ConfigName,
        hashes: &[Digest],
    ) -> Result<Vec<Digest>, FilesError> {
        self.claims.renew(config, hashes).await;
        let lengths = self.lengths(config).await?;
        let mut seen = HashSet::new();
        let missing = |hash: &Digest| !lengths.contains_key(hash) && seen.insert(*hash);
        Ok(hashes.iter().copied().filter(missing).collect())
    }

    /// Passes once every file is durably stored at its listed length, and keeps them for long
    /// enough to commit the release.
    pub async fn check(&self, config: &ConfigName, listing: &Listing) -> Result<(), FilesError> {
        let files = listing.files();
        let hashes: Vec<_> = files.iter().map(|file| file.hash).collect();
        self.claims.renew(config, &hashes).await;
        let lengths = self.lengths(config).await?;
        match files
            .iter()
            .find(|file| lengths.get(&file.hash) != Some(&file.length))
        {
            Some(file) => Err(FilesError::NotUploaded(file.path.clone())),
            None => Ok(()),
        }
    }

    async fn lengths(&self, config: &ConfigName) -> Result<HashMap<Digest, u64>, StoreError> {
        let all = self.all(config).await?.into_iter();
        Ok(all
            .filter_map(|file| Some((file.hash, file.length?)))
            .collect())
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

    /// Frees the files outside `keep` that no publish under way may count on, and what broken or
    /// repeated uploads left.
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
        for file in self.all(config).await? {
            let wanted =
                file.length.is_some() && keep.contains(&file.hash) && kept.insert(file.hash);
            if wanted || claimed.contains(config, file.hash) {
                continue;
            }
            // Every download begins with this chunk.
            self.cache.remove(&(config.clone(), file.hash, 0));
            groups.extend(file.removal(config));
        }
        if groups.is_empty() {
            return Ok(());
        }
        self.store.write(groups).await
    }
}
