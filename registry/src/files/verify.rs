//! Checks stored files against their hashes, so that a damaged copy is never served or relied on.

use std::{collections::HashMap, sync::Arc};

use quorate_policies::values::{ConfigName, Digest, Hasher};

use super::{
    Files,
    caches::IntactCopy,
    layout::{Stored, chunks_in},
};
use crate::store::StoreError;

/// The finished uploads among `files`, by the hash that they should have.
pub(super) fn copies_by_hash(files: &[Stored]) -> HashMap<Digest, Vec<Stored>> {
    let mut copies: HashMap<_, Vec<_>> = HashMap::new();
    for file in files.iter().filter(|file| file.length.is_some()) {
        copies.entry(file.hash).or_default().push(file.clone());
    }
    copies
}

impl Files {
    /// Reads the copies of one file in turn, and returns the first that is intact.
    pub(super) async fn first_intact(
        &self,
        config: &ConfigName,
        copies: &[Stored],
    ) -> Result<Option<Arc<IntactCopy>>, StoreError> {
        for copy in copies {
            if let Some(intact) = self.verify(config, copy).await? {
                return Ok(Some(Arc::new(intact)));
            }
        }
        Ok(None)
    }

    async fn verify(
        &self,
        config: &ConfigName,
        stored: &Stored,
    ) -> Result<Option<IntactCopy>, StoreError> {
        let Some(length) = stored.length else {
            return Ok(None);
        };
        let (mut whole, mut chunks, mut read) = (Hasher::default(), Vec::new(), 0);
        for index in 0..chunks_in(length) {
            let Some(chunk) = self.store.get(&stored.chunk_key(config, index)).await? else {
                break;
            };
            let hash = Digest::of(&chunk);
            whole.update(&chunk);
            chunks.push(hash);
            read += chunk.len() as u64;
            self.caches.chunks.insert(hash, chunk);
        }
        let is_complete = (read, chunks.len() as u64) == (length, chunks_in(length));
        if !is_complete || whole.finish() != stored.hash {
            tracing::error!(%config, "a stored copy of the file {} is damaged", stored.hash);
            return Ok(None);
        }
        Ok(Some(IntactCopy {
            stored: stored.clone(),
            length,
            chunks,
        }))
    }

    /// Deletes the damaged copies of each file that also has an intact one, and returns those of
    /// `files` that are left. A file's last copy stays, so that `quorate backup` goes on reporting it.
    pub(super) async fn delete_replaced_copies(
        &self,
        config: &ConfigName,
        mut files: Vec<Stored>,
    ) -> Result<Vec<Stored>, StoreError> {
        for (hash, copies) in copies_by_hash(&files) {
            let mut damaged = Vec::new();
            for copy in copies.iter().filter(|_| copies.len() > 1) {
                if self.verify(config, copy).await?.is_none() {
                    damaged.push(copy.clone());
                }
            }
            if (1..copies.len()).contains(&damaged.len()) {
                files.retain(|file| damaged.iter().all(|copy| copy.upload != file.upload));
                let removals = damaged.into_iter().flat_map(|copy| copy.removal(config));
                self.store.write(removals.collect()).await?;
                self.caches.copies.remove(&(config.clone(), hash));
                tracing::info!(%config, "the damaged file {hash} has been replaced");
            }
        }
        Ok(files)
    }
}
