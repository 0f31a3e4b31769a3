//! How much memory and processor time one check may take.
//!
//! The allowance grows with the bytes that the check has read. A large honest file thus passes
//! wherever there is memory for it, and a small schema that explodes is stopped early.

use std::io;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::free_memory::free_memory;

const MIB: u64 = 1 << 20;
const BASE_BYTES: u64 = 512 * MIB;
/// Most files take under ten times their size. A schema, or TOML that must be read as a whole, can
/// take 100 times.
const BYTES_PER_BYTE_READ: u64 = 128;
/// With less than this, the child could not check even a small bundle.
const LEAST_BYTES: u64 = 64 * MIB;
const BASE_SECONDS: u64 = 10;
const SECONDS_PER_MIB_READ: u64 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    pub bytes: u64,
    /// Processor time, so that a busy host does not refuse a good bundle.
    pub seconds: u64,
}

impl Allowance {
    /// The most that this host can give a child without putting this process at risk.
    pub fn of_host() -> io::Result<Self> {
        let own_limit = |resource| getrlimit(resource).map(|(soft, _)| soft);
        let spare = free_memory().map_or(u64::MAX, |free| LEAST_BYTES.max(free / 4 * 3));
        Ok(Self {
            bytes: spare
                .min(own_limit(Resource::RLIMIT_DATA)?)
                .min(own_limit(Resource::RLIMIT_AS)?),
            // At the hard limit the kernel sends SIGKILL, which would look like a lack of memory.
            seconds: own_limit(Resource::RLIMIT_CPU)?.saturating_sub(1),
        })
    }

    /// What a check may take of this allowance once it has read `read` bytes.
    pub fn after_reading(self, read: u64) -> Self {
        let seconds = BASE_SECONDS + SECONDS_PER_MIB_READ * read / MIB;
        Self {
            bytes: self.bytes.min(BASE_BYTES + BYTES_PER_BYTE_READ * read),
            seconds: self.seconds.min(seconds),
        }
    }

    /// Has the kernel hold this process to the allowance.
    pub fn impose(self) -> io::Result<()> {
        for (resource, limit) in [
            (Resource::RLIMIT_DATA, self.bytes),
            (Resource::RLIMIT_CPU, self.seconds),
        ] {
            let (_, hard) = getrlimit(resource)?;
            setrlimit(resource, limit.min(hard), hard)?;
        }
        Ok(())
    }
}
