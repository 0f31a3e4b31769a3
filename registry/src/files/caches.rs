//! Keeps verified files in memory, since a whole fleet asks for the same ones at once.

use std::{cell::RefCell, collections::HashSet, sync::Arc};

use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};
use quorate_policies::{
    releases::MAX_FILES,
    values::{ConfigName, Digest},
};

use super::layout::Stored;

pub(super) const CHUNK_CACHE_BYTES: u64 = 16 << 20;

/// A stored copy that was read whole and had the right hash.
pub(super) struct IntactCopy {
    pub stored: Stored,
    pub length: u64,
    /// The hash of each chunk, by which a later read of that chunk alone is checked.
    pub chunks: Vec<Digest>,
}

pub(super) struct Caches {
    /// Which copy of each file to read. `None` means that all its copies are damaged.
    pub copies: Cache<(ConfigName, Digest), Option<Arc<IntactCopy>>>,
    /// Chunks by their own hash.
    pub chunks: Cache<Digest, Bytes, ByLength>,
}

#[derive(Clone)]
pub(super) struct ByLength;

impl Weighter<Digest, Bytes> for ByLength {
    fn weight(&self, _: &Digest, chunk: &Bytes) -> u64 {
        (chunk.len() + size_of::<(Digest, Bytes)>()) as u64
    }
}

impl Caches {
    /// Forgets the config's files other than those of its newest release. Few instances will ask for
    /// them again, and they would otherwise pile up until each cache is full.
    pub fn keep_only(&self, config: &ConfigName, hashes: &[Digest]) {
        let (kept, chunks) = (HashSet::<_>::from_iter(hashes), RefCell::new(Vec::new()));
        self.copies.retain(|(owner, hash), copy| {
            let stays = owner != config || kept.contains(hash);
            if let Some(copy) = copy.as_ref().filter(|_| !stays) {
                chunks.borrow_mut().extend_from_slice(&copy.chunks);
            }
            stays
        });
        for chunk in chunks.take() {
            self.chunks.remove(&chunk);
        }
    }
}

impl Default for Caches {
    fn default() -> Self {
        Self {
            copies: Cache::new(2 * MAX_FILES),
            chunks: Cache::with_weighter(256, CHUNK_CACHE_BYTES, ByLength),
        }
    }
}
