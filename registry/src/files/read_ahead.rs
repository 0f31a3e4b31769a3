//! Checks and caches many small files with a few reads. One at a time, each would cost two round
//! trips to etcd.

use std::sync::Arc;

use quorate_api::MAX_PACKED_FILE_BYTES;
use quorate_policies::{
    releases::Listing,
    values::{ConfigName, Digest},
};

use super::{
    Files,
    caches::{CHUNK_CACHE_BYTES, IntactCopy},
    layout::Stored,
    verify::copies_by_hash,
};
use crate::store::StoreError;

/// Up to this many small files are in memory at once, beside those in the cache.
const READ_AT_ONCE: usize = 128;

pub(super) fn is_small(length: u64) -> bool {
    length <= MAX_PACKED_FILE_BYTES as u64
}

impl Files {
    /// Caches the small files of a release that is about to be read, as far as they fit. A failure
    /// is left for the reader to meet.
    pub async fn read_ahead(&self, config: &ConfigName, listing: &Listing) {
        let mut room = CHUNK_CACHE_BYTES;
        let unread = listing.files().iter().filter(|file| {
            is_small(file.length)
                && !self
                    .caches
                    .copies
                    .contains_key(&(config.clone(), file.hash))
        });
        let hashes = Vec::from_iter(unread.map_while(|file| {
            room = room.checked_sub(file.length)?;
            Some(file.hash)
        }));
        if let Ok(uploads) = self.uploads_of(config, &hashes).await {
            let mut copies = copies_by_hash(&uploads);
            let first_copy = |hash| copies.remove(hash)?.into_iter().next();
            let firsts = Vec::from_iter(hashes.iter().filter_map(first_copy));
            let _ = self.verify_small(config, &firsts).await;
        }
    }

    /// Reads copies that have one chunk each. It caches the intact ones, and returns their hashes.
    pub(super) async fn verify_small(
        &self,
        config: &ConfigName,
        copies: &[Stored],
    ) -> Result<Vec<Digest>, StoreError> {
        let mut intact = Vec::new();
        for copies in copies.chunks(READ_AT_ONCE) {
            let keys = copies.iter().map(|copy| copy.chunk_key(config, 0));
            let chunks = self.store.get_many(keys.collect()).await?;
            for (stored, chunk) in copies.iter().zip(chunks) {
                let Some(chunk) = chunk else { continue };
                let (hash, length) = (Digest::of(&chunk), chunk.len() as u64);
                if (hash, Some(length)) == (stored.hash, stored.length) {
                    let copy = Arc::new(IntactCopy {
                        stored: stored.clone(),
                        length,
                        chunks: vec![hash],
                    });
                    self.caches.chunks.insert(hash, chunk);
                    self.caches
                        .copies
                        .insert((config.clone(), hash), Some(copy));
                    intact.push(hash);
                }
            }
        }
        Ok(intact)
    }
}
