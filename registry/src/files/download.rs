//! Reads files a chunk at a time, through caches, and serves no byte that fails its hash.

use std::sync::Arc;

use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use quorate_policies::values::{ConfigName, Digest};

use super::{Files, FilesError, caches::IntactCopy};
use crate::store::StoreError;

impl Files {
    /// Returns a file's length, and its content as a stream.
    pub async fn stream(
        &self,
        config: &ConfigName,
        hash: Digest,
    ) -> Result<(u64, BoxStream<'static, Result<Bytes, FilesError>>), FilesError> {
        // The first chunk is read now, while a failure can still be told in words.
        let (copy, first) = self.chunk(config, hash, 0).await?;
        let (files, config) = (self.clone(), config.clone());
        let rest = stream::iter(1..copy.chunks.len()).then(move |index| {
            let (files, config) = (files.clone(), config.clone());
            async move { Ok(files.chunk(&config, hash, index).await?.1) }
        });
        Ok((copy.length, stream::iter([Ok(first)]).chain(rest).boxed()))
    }

    /// Reads a whole file into memory.
    pub async fn read(&self, config: &ConfigName, hash: Digest) -> Result<Vec<u8>, FilesError> {
        let (length, mut chunks) = self.stream(config, hash).await?;
        let mut content = Vec::with_capacity(length as usize);
        while let Some(chunk) = chunks.try_next().await? {
            content.extend_from_slice(&chunk);
        }
        Ok(content)
    }

    async fn chunk(
        &self,
        config: &ConfigName,
        hash: Digest,
        index: usize,
    ) -> Result<(Arc<IntactCopy>, Bytes), FilesError> {
        // The copy may have been damaged or deleted since it was checked. Another may do.
        for _ in 0..2 {
            let copy = self.intact_copy(config, hash).await?;
            let expected = copy.chunks[index];
            let load = async {
                let key = copy.stored.chunk_key(config, index as u64);
                let stored = self.store.get(&key).await.map_err(Some)?;
                let intact = stored.filter(|chunk| Digest::of(chunk) == expected);
                intact.ok_or(None::<StoreError>)
            };
            match self
                .caches
                .chunks
                .get_or_insert_async(&expected, load)
                .await
            {
                Ok(chunk) => return Ok((copy, chunk)),
                Err(Some(error)) => return Err(error.into()),
                Err(None) => drop(self.caches.copies.remove(&(config.clone(), hash))),
            }
        }
        Err(FilesError::Damaged(hash))
    }

    async fn intact_copy(
        &self,
        config: &ConfigName,
        hash: Digest,
    ) -> Result<Arc<IntactCopy>, FilesError> {
        let key = (config.clone(), hash);
        let known = match self.caches.copies.get(&key) {
            Some(known) => known,
            None => {
                // This runs in its own task, so that the check of a large file finishes even if its
                // caller hangs up.
                let files = self.clone();
                let check = tokio::spawn(async move {
                    let find = files.find_intact_copy(&key.0, hash);
                    files.caches.copies.get_or_insert_async(&key, find).await
                });
                let checked = check.await;
                checked.map_err(|error| StoreError::Unavailable(error.to_string()))??
            }
        };
        known.ok_or(FilesError::Damaged(hash))
    }

    async fn find_intact_copy(
        &self,
        config: &ConfigName,
        hash: Digest,
    ) -> Result<Option<Arc<IntactCopy>>, FilesError> {
        let copies = self.copies_of(config, hash).await?;
        if copies.iter().all(|copy| copy.length.is_none()) {
            return Err(FilesError::NotFound(hash));
        }
        Ok(self.first_intact(config, &copies).await?)
    }
}
