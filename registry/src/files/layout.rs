//! Where a file lies in the store.
//!
//! An upload writes `chunks/<config>/<upload>/<index>` and, once verified,
//! `files/<config>/<hash>/<upload>` with its length. Each has an id of its own, so neither a bad
//! upload nor a late delete can touch a good copy. An upload of more than one chunk first writes
//! `files/<config>/<hash>/<upload>/begun`, by which a sweep finds what a crash left.

use bytes::Bytes;
use quorate_policies::{
    releases::MAX_FILE_BYTES,
    values::{ConfigName, Digest},
};

use crate::store::{CONTENT, Entry, Group, StoreError};

/// redb rounds a value and its key up to a power of two, so a chunk is just under one.
pub const CHUNK_BYTES: usize = 255 << 10;

/// One upload of a file.
#[derive(Clone)]
pub struct Stored {
    pub hash: Digest,
    pub upload: String,
    /// `None` while the upload has only begun.
    pub length: Option<u64>,
}

impl Stored {
    pub fn begin(hash: Digest) -> Self {
        Self {
            hash,
            upload: format!("{:032x}", rand::random::<u128>()),
            length: None,
        }
    }

    pub fn parse((key, value): &Entry) -> Result<Self, StoreError> {
        let parsed = || {
            let mut parts = key.split('/').skip(2);
            Some(Self {
                hash: parts.next()?.parse().ok()?,
                upload: parts.next()?.to_owned(),
                length: serde_json::from_slice(value).ok()?,
            })
        };
        parsed().ok_or_else(|| StoreError::Damaged(format!("{key} is no file record")))
    }

    pub fn key(&self, config: &ConfigName) -> String {
        let begun = self.length.map_or("/begun", |_| "");
        format!("files/{config}/{}/{}{begun}", self.hash, self.upload)
    }

    pub fn record(&self, config: &ConfigName) -> (String, Option<Bytes>) {
        let length = serde_json::json!(self.length).to_string();
        (self.key(config), Some(length.into()))
    }

    /// The writes that delete this upload. The first marks it as only begun, so that a sweep which
    /// breaks off leaves no file with a hole, and the next one finishes the job.
    pub fn removal(mut self, config: &ConfigName) -> Vec<Group> {
        let chunks = 0..chunks_in(self.length.unwrap_or(MAX_FILE_BYTES));
        let record = (self.key(config), None);
        if chunks.end == 1 {
            return vec![vec![record, (self.chunk_key(config, 0), None)]];
        }
        let was_whole = self.length.take().is_some();
        let mut groups = Vec::from_iter(was_whole.then(|| vec![record, self.record(config)]));
        groups.extend(chunks.map(|index| vec![(self.chunk_key(config, index), None)]));
        groups.push(vec![(self.key(config), None)]);
        groups
    }

    pub fn chunk_key(&self, config: &ConfigName, index: u64) -> String {
        format!("{CONTENT}{config}/{}/{index}", self.upload)
    }
}

/// How many chunks a file of `length` bytes has. An empty file has one empty chunk.
pub fn chunks_in(length: u64) -> u64 {
    length.div_ceil(CHUNK_BYTES as u64).max(1)
}
