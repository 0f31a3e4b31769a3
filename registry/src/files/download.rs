//! Reads files a chunk at a time, through a cache.

use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use quick_cache::{Weighter, sync::Cache};
use quorate_policies::values::{ConfigName, Digest};

use super::{
    Files, FilesError,
    layout::{Stored, chunks_in},
};

const CACHE_BYTES: u64 = 16 << 20;

/// By config, the file's hash and the chunk's index.
pub(super) type ChunkCache = Cache<(ConfigName, Digest, u64), Chunk, ByLength>;

#[derive(Clone)]
pub(super) struct Chunk {
    bytes: Bytes,
    file_length: u64,
}

#[derive(Clone)]
pub(super) struct ByLength;

impl<K> Weighter<K, Chunk> for ByLength {
    fn weight(&self, _: &K, chunk: &Chunk) -> u64 {
        (chunk.bytes.len() + size_of::<(K, Chunk)>()) as u64
    }
}

pub(super) fn chunk_cache() -> ChunkCache {
    Cache::with_weighter(256, CACHE_BYTES, ByLength)
}

impl Files {
    /// A file's length and content.
    pub async fn stream(
        &self,
        config: &ConfigName,
        hash: Digest,
    ) -> Result<(u64, BoxStream<'static, Result<Bytes, FilesError>>), FilesError> {
        let first = self.chunk(config, hash, 0).await?;
        let (files, config) = (self.clone(), config.clone());
        let rest = stream::iter(1..chunks_in(first.file_length)).then(move |index| {
            let (files, config) = (files.clone(), config.clone());
            async move { Ok(files.chunk(&config, hash, index).await?.bytes) }
        });
        Ok((
            first.file_length,
            stream::iter([Ok(first.bytes)]).chain(rest).boxed(),
        ))
    }

    /// A whole file in memory.
    pub async fn read(&self, config: &ConfigName, hash: Digest) -> Result<Vec<u8>, FilesError> {
        let (_, chunks) = self.stream(config, hash).await?;
        Ok(chunks.try_collect::<Vec<_>>().await?.concat())
    }

    async fn chunk(
        &self,
        config: &ConfigName,
        hash: Digest,
        index: u64,
    ) -> Result<Chunk, FilesError> {
        let load = async {
            let prefix = format!("files/{config}/{hash}/");
            for entry in self.store.last(&prefix, None, usize::MAX).await? {
                let file = Stored::parse(&entry)?;
                if let Some(file_length) = file.length
                    && let Some(bytes) = self.store.get(&file.chunk_key(config, index)).await?
                {
                    return Ok(Chunk { bytes, file_length });
                }
            }
            Err(FilesError::NotFound(hash))
        };
        let key = (config.clone(), hash, index);
        self.cache.get_or_insert_async(&key, load).await
    }
}
