//! The content of bundles, by config and hash, in chunks so that memory stays flat.

mod claims;
mod layout;

use std::{
    collections::{HashMap, HashSet},
    fmt::Display,
    pin::pin,
    sync::Arc,
};

use bytes::{Bytes, BytesMut};
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use quick_cache::{Weighter, sync::Cache};
use quorate_api::{Code, MAX_PACKED_FILE_BYTES, Problem};
use quorate_policies::{BundlePath, ConfigName, Digest, Hasher, Listing, MAX_FILE_BYTES};

use crate::store::{Entry, Group, Store, StoreError};
use claims::Claims;
use layout::{CHUNK_BYTES, Stored, chunks_in};

const CACHE_BYTES: u64 = 16 << 20;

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
    cache: Arc<Cache<(ConfigName, Digest, u64), Chunk, ByLength>>,
}

#[derive(Clone)]
struct Chunk {
    bytes: Bytes,
    file_length: u64,
}

#[derive(Clone)]
struct ByLength;

impl<K> Weighter<K, Chunk> for ByLength {
    fn weight(&self, _: &K, chunk: &Chunk) -> u64 {
        (chunk.bytes.len() + size_of::<(K, Chunk)>()) as u64
    }
}

impl Files {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            claims: Arc::new(Claims::new()),
            cache: Arc::new(Cache::with_weighter(256, CACHE_BYTES, ByLength)),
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

    /// Stores `body` if it hashes to `hash`.
    pub async fn put<E: Display>(
        &self,
        config: &ConfigName,
        hash: Digest,
        body: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<(), FilesError> {
        self.claims.renew(config, &[hash]).await;
        let mut file = Stored::begin(hash);
        let mut body = pin!(body.map_err(|error| FilesError::BrokeOff(error.to_string())));
        let (mut hasher, mut buffer) = (Hasher::default(), BytesMut::new());
        let (mut length, mut index, recoveries) = (0, 0, self.store.recoveries());
        while let Some(bytes) = body.try_next().await? {
            length += bytes.len() as u64;
            if length > MAX_FILE_BYTES {
                return Err(FilesError::TooLarge);
            }
            hasher.update(&bytes);
            buffer.extend_from_slice(&bytes);
            while buffer.len() > CHUNK_BYTES {
                let chunk = buffer.split_to(CHUNK_BYTES).freeze();
                let mut group = vec![(file.chunk_key(config, index), Some(chunk))];
                group.extend((index == 0).then(|| file.record(config)));
                self.claims.renew(config, &[hash]).await;
                self.store.write(vec![group]).await?;
                index += 1;
            }
        }
        let actual = hasher.finish();
        if actual != hash {
            return Err(FilesError::OtherHash(actual));
        }
        let mut group = vec![(file.chunk_key(config, index), Some(buffer.freeze()))];
        if index > 0 {
            // The record must not outlive its chunks.
            self.store.sync(recoveries).await?;
            group.push((file.key(config), None));
        }
        file.length = Some(length);
        group.push(file.record(config));
        Ok(self.store.write(vec![group]).await?)
    }

    /// Stores files of one chunk each, in one write.
    pub(crate) async fn put_small(
        &self,
        config: &ConfigName,
        contents: Vec<Bytes>,
    ) -> Result<(), StoreError> {
        const { assert!(MAX_PACKED_FILE_BYTES <= CHUNK_BYTES) };
        let hashes: Vec<_> = contents.iter().map(|content| Digest::of(content)).collect();
        self.claims.renew(config, &hashes).await;
        let group = |(hash, content): (Digest, Bytes)| {
            let mut file = Stored::begin(hash);
            file.length = Some(content.len() as u64);
            vec![
                (file.chunk_key(config, 0), Some(content)),
                file.record(config),
            ]
        };
        self.store
            .write(hashes.into_iter().zip(contents).map(group).collect())
            .await
    }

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
            self.cache.remove(&(config.clone(), file.hash, 0));
            groups.extend(file.removal(config));
        }
        if groups.is_empty() {
            return Ok(());
        }
        self.store.write(groups).await
    }
}
