//! Packs many small files into one body. Each follows its length, which is four big-endian bytes.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use quorate_policies::releases::MAX_FILES;

/// The largest file that may go into a pack. A larger one is uploaded alone.
pub const MAX_PACKED_FILE_BYTES: usize = 64 << 10;

pub fn pack(files: &[Vec<u8>]) -> Bytes {
    let mut body = BytesMut::new();
    for file in files {
        body.put_u32(file.len() as u32);
        body.put_slice(file);
    }
    body.freeze()
}

/// Splits a body into its files. Returns `None` if the body is cut short or exceeds a limit.
pub fn unpack(body: Bytes) -> Option<Vec<Bytes>> {
    unpack_within(body, MAX_PACKED_FILE_BYTES)
}

pub fn unpack_within(mut body: Bytes, largest: usize) -> Option<Vec<Bytes>> {
    let mut files = Vec::new();
    while !body.is_empty() {
        let length = body.try_get_u32().ok()? as usize;
        if length > body.len().min(largest) || files.len() == MAX_FILES {
            return None;
        }
        files.push(body.split_to(length));
    }
    Some(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_packs_within_the_limits_are_read() {
        let files = [vec![], vec![7; MAX_PACKED_FILE_BYTES]];
        let body = pack(&files);
        assert_eq!(unpack(body.clone()).unwrap(), files);
        for broken in [
            body.slice(..3),
            body.slice(..body.len() - 1),
            pack(&[vec![0; MAX_PACKED_FILE_BYTES + 1]]),
            pack(&vec![vec![]; MAX_FILES + 1]),
        ] {
            assert_eq!(unpack(broken), None);
        }
    }
}
