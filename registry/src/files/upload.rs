//! Stores files, so that none can be read until it is whole and has its hash.

use std::{fmt::Display, pin::pin};

use bytes::{Bytes, BytesMut};
use futures::{Stream, TryStreamExt};
use quorate_api::MAX_PACKED_FILE_BYTES;
use quorate_policies::{
    releases::MAX_FILE_BYTES,
    values::{ConfigName, Digest, Hasher},
};

use super::{
    Files, FilesError,
    layout::{CHUNK_BYTES, Stored},
};
use crate::store::StoreError;

impl Files {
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
                if let Err(error) = self.store.write(vec![group]).await {
                    // A client that is cut off while it sends would never read the reason.
                    while length <= MAX_FILE_BYTES
                        && let Ok(Some(rest)) = body.try_next().await
                    {
                        length += rest.len() as u64;
                    }
                    return Err(error.into());
                }
                index += 1;
            }
        }
        let actual = hasher.finish();
        if actual != hash {
            return Err(FilesError::OtherHash(actual));
        }
        let mut group = vec![(file.chunk_key(config, index), Some(buffer.freeze()))];
        if index > 0 {
            // A crash must not keep the record and lose the chunks, so they become durable first.
            self.store.sync(recoveries).await?;
            group.push((file.key(config), None));
        }
        file.length = Some(length);
        group.push(file.record(config));
        self.store.write(vec![group]).await?;
        self.caches.copies.remove(&(config.clone(), hash));
        Ok(())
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
        let groups = hashes.iter().copied().zip(contents).map(group).collect();
        self.store.write(groups).await?;
        for hash in hashes {
            self.caches.copies.remove(&(config.clone(), hash));
        }
        Ok(())
    }
}
