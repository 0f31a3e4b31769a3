//! Fits values and batches of any size into etcd's limits of 128 operations and 1.5 MiB a request.
//!
//! Each value has a head at `data/<key>`. A small value lies in its head, compressed if that pays.
//! A large one lies in parts at `parts/<key>\0<stamp>/<index>`, and its head holds only the stamp
//! and their number. Parts are written first and nobody reads them until a head names their stamp,
//! so a group of any size is still atomic.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    io::Read,
};

use bytes::Bytes;
use etcd_client::{DeleteOptions, TxnOp};
use quorate_policies::values::Revision;
use zstd::zstd_safe::{DCtx, ResetDirective};

use super::connection::Connection;
use crate::store::{Group, StoreError};

/// etcd allows 128 operations in a transaction. One is left for advancing the revision.
pub const MOST_OPERATIONS: usize = 127;
const MOST_BYTES: usize = 1 << 20;
const PART_BYTES: usize = 500 << 10;
/// The largest value that lies in its head. This bounds the size of a page of keys in a scan.
const INLINE_BYTES: usize = 16 << 10;
/// Below this, compression gains less than it costs.
const PLAIN_BYTES: usize = 256;

const PLAIN: u8 = b'=';
const COMPRESSED: u8 = b'z';
const IN_PARTS: u8 = b'p';

/// What lies at `data/<key>`.
pub enum Head {
    Whole(Bytes),
    /// The keys of the parts. Joined in this order, their values are the input of [`inflate`].
    InParts(Vec<String>),
}

impl Head {
    pub fn parse(etcd: &Connection, key: &str, head: &[u8]) -> Result<Self, StoreError> {
        let parts = |rest| {
            let (stamp, count) = str::from_utf8(rest).ok()?.split_once(' ')?;
            let indices = 0..count.parse().ok()?;
            Some(
                indices
                    .map(|index| part_key(etcd, key, stamp, index))
                    .collect(),
            )
        };
        let parsed = match head.split_first() {
            Some((&PLAIN, rest)) => Some(Self::Whole(Bytes::copy_from_slice(rest))),
            Some((&COMPRESSED, rest)) => Some(Self::Whole(inflate(key, rest)?)),
            Some((&IN_PARTS, rest)) => parts(rest).map(Self::InParts),
            _ => None,
        };
        parsed.ok_or_else(|| StoreError::Damaged(format!("{key} was not written by quorate")))
    }
}

pub fn inflate(key: &str, compressed: &[u8]) -> Result<Bytes, StoreError> {
    // Making a decoder takes many times longer than decoding a small value.
    thread_local!(static DECODER: RefCell<DCtx<'static>> = RefCell::default());
    let value = DECODER.with_borrow_mut(|context| {
        let _ = context.reset(ResetDirective::SessionOnly);
        let mut value = Vec::new();
        let read = zstd::Decoder::with_context(compressed, context).read_to_end(&mut value);
        value.shrink_to_fit();
        read.map(|_| value.into())
    });
    value.map_err(|error| StoreError::Damaged(format!("{key}: {error}")))
}

fn part_key(etcd: &Connection, key: &str, stamp: &str, index: usize) -> String {
    etcd.key(&format!("parts/{key}\0{stamp}/{index}"))
}

/// Splits `groups` into transactions, at least one, to be sent in order. Stamps grow with `revision`.
pub fn transactions(
    etcd: &Connection,
    groups: Vec<Group>,
    revision: Revision,
) -> Result<Vec<Vec<TxnOp>>, StoreError> {
    let mut packer = Packer::default();
    for (number, group) in groups.into_iter().enumerate() {
        let stamp = format!("{:016x}{number:08x}", revision.get());
        packer.add(etcd, group.into_iter().collect(), &stamp)?;
    }
    packer.full.push(packer.open);
    Ok(packer.full)
}

/// Returns a value's head, and the bytes that go into its parts.
fn encode(value: &[u8], stamp: &str) -> Result<(Vec<u8>, Vec<u8>), StoreError> {
    if value.len() < PLAIN_BYTES {
        return Ok(([&[PLAIN], value].concat(), Vec::new()));
    }
    let compressed = compress(value)
        .map_err(|error| StoreError::Unavailable(format!("cannot compress a value: {error}")))?;
    if compressed.len() <= INLINE_BYTES {
        return Ok(([&[COMPRESSED], &compressed[..]].concat(), Vec::new()));
    }
    let count = compressed.len().div_ceil(PART_BYTES);
    let head = format!("{}{stamp} {count}", char::from(IN_PARTS));
    Ok((head.into_bytes(), compressed))
}

/// etcd does not notice a changed byte in its file, so each compressed value carries a checksum.
fn compress(value: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(0)?;
    compressor.include_checksum(true)?;
    compressor.compress(value)
}

/// Packs writes into as few transactions as etcd's limits allow, and keeps their order.
#[derive(Default)]
struct Packer {
    full: Vec<Vec<TxnOp>>,
    open: Vec<TxnOp>,
    bytes: usize,
    /// The index of the transaction that last wrote each key.
    written: HashMap<String, usize>,
}

impl Packer {
    /// Adds a group's parts, then its heads together with the removal of the parts that they replace.
    fn add(
        &mut self,
        etcd: &Connection,
        group: BTreeMap<String, Option<Bytes>>,
        stamp: &str,
    ) -> Result<(), StoreError> {
        // etcd refuses a transaction that writes a key twice.
        let is_in_open = |key| self.written.get(key) == Some(&self.full.len());
        if group.keys().any(is_in_open) {
            self.close();
        }
        let (mut heads, mut bytes) = (Vec::new(), 0);
        for (key, value) in &group {
            let head_key = etcd.key(&format!("data/{key}"));
            let parts = etcd.key(&format!("parts/{key}\0"));
            bytes += 3 * key.len();
            let Some(value) = value else {
                let all = Some(DeleteOptions::new().with_prefix());
                heads.extend([TxnOp::delete(parts, all), TxnOp::delete(head_key, None)]);
                continue;
            };
            let (head, in_parts) = encode(value, stamp)?;
            for (index, part) in in_parts.chunks(PART_BYTES).enumerate() {
                let put = TxnOp::put(part_key(etcd, key, stamp, index), part, None);
                self.push(vec![put], part.len());
            }
            bytes += head.len();
            let older = Some(DeleteOptions::new().with_range(format!("{parts}{stamp}")));
            heads.extend([
                TxnOp::delete(parts, older),
                TxnOp::put(head_key, head, None),
            ]);
        }
        self.push(heads, bytes);
        let open = self.full.len();
        self.written
            .extend(group.into_keys().map(|key| (key, open)));
        Ok(())
    }

    /// Keeps `operations` in one transaction.
    fn push(&mut self, operations: Vec<TxnOp>, bytes: usize) {
        if self.open.len() + operations.len() > MOST_OPERATIONS || self.bytes + bytes > MOST_BYTES {
            self.close();
        }
        self.open.extend(operations);
        self.bytes += bytes;
    }

    fn close(&mut self) {
        self.full.push(std::mem::take(&mut self.open));
        self.bytes = 0;
    }
}
