//! Keeps verified files in memory, since a whole fleet asks for the same ones at once.

use std::sync::Arc;

use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};
use quorate_policies::{
    releases::MAX_FILES,
    values::{ConfigName, Digest},
};

use super::layout::Stored;

const CHUNK_CACHE_BYTES: u64 = 16 << 20;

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

impl Default for Caches {
    fn default() -> Self {
        Self {
            copies: Cache::new(2 * MAX_FILES),
            chunks: Cache::with_weighter(256, CHUNK_CACHE_BYTES, ByLength),
        }
    }
}
