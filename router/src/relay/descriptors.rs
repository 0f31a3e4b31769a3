//! Shares out the process's file descriptors, so that traffic can never take the last of them.
//!
//! ```text
//! all ─┬─ what the process needs to run at all
//!      ├─ 7/8 traffic: clients take at most 3/4 of it, and connections to upstreams the rest
//!      └─ 1/8 spare: the admin address, health checks, and clients that are being refused
//! ```

use std::io;

use nix::{
    errno::Errno,
    sys::resource::{Resource, getrlimit, setrlimit},
};

/// Listeners, the store, logs and the runtime.
const FOR_THE_PROCESS: usize = 48;
const FOR_EACH_THREAD: usize = 4;
const LEAST_SHARED: usize = 32;
const MOST_SURPLUS: usize = 1024;
const MOST_IDLE_PER_THREAD: usize = 16_384;

#[derive(Debug, Clone, Copy)]
pub struct DescriptorBudget {
    /// Connections from clients and to upstreams together.
    pub traffic: usize,
    pub clients: usize,
    /// Clients past their limit that are told so. Any more are closed unanswered.
    pub surplus: usize,
    /// Idle connections to upstreams. All threads' together leave the clients their whole share.
    pub idle_per_thread: usize,
    pub health_checks: usize,
}

impl DescriptorBudget {
    /// Raises the process's limit on open files as far as it may, and shares that out.
    pub(super) fn claim(threads: usize) -> io::Result<Self> {
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let shared = usize::try_from(limit)
            .unwrap_or(usize::MAX)
            .saturating_sub(FOR_THE_PROCESS + FOR_EACH_THREAD * threads)
            .max(LEAST_SHARED);
        let spare = shared / 8;
        let traffic = shared - spare;
        Ok(Self {
            traffic,
            clients: traffic - traffic / 4,
            surplus: MOST_SURPLUS.min(spare / 4),
            idle_per_thread: MOST_IDLE_PER_THREAD.min(traffic / 4 / threads),
            health_checks: spare / 4,
        })
    }
}

/// Whether this process or its host has no descriptor left, which is no fault of the peer's.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EMFILE | Errno::ENFILE))
}
