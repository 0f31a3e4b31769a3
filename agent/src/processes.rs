//! Lists this host's processes and listening sockets.
//!
//! Everything here reads `/proc` and may block. Whatever cannot be read counts as absent, because
//! processes end at any moment and those of other users may be hidden.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufRead, BufReader},
    net::SocketAddr,
};

use procfs::{
    FromBufReadSI,
    net::TcpNetEntries,
    process::{FDTarget, Process},
};

/// How many descriptors of every process are read in a search for a listening socket.
const LOWEST_DESCRIPTORS: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProcessEntry {
    pub pid: i32,
    /// When it started, in clock ticks since boot. This tells it from a later process with the same
    /// id.
    pub started: u64,
    pub parent: i32,
    /// The program's short name, such as `haproxy`.
    pub name: String,
}

/// A TCP socket that is listening.
#[derive(Debug, Clone, Copy)]
pub struct Listener {
    pub address: SocketAddr,
    pub inode: u64,
    /// How many connections wait for a process to accept them.
    pub unaccepted: u32,
}

/// The processes that have certain sockets open.
pub struct Holders<'a> {
    pub found: Vec<&'a ProcessEntry>,
    /// The processes whose descriptors the agent may not read.
    pub hidden: Vec<&'a ProcessEntry>,
    /// The inodes of the sockets that no visible process has open.
    pub unclaimed: BTreeSet<u64>,
}

/// Lists every process that has not ended.
pub fn all() -> Vec<ProcessEntry> {
    let processes = procfs::process::all_processes().into_iter().flatten();
    processes.filter_map(|one| entry(&one.ok()?)).collect()
}

pub fn find(pid: i32) -> Option<ProcessEntry> {
    entry(&Process::new(pid).ok()?)
}

fn entry(process: &Process) -> Option<ProcessEntry> {
    let stat = process.stat().ok().filter(|stat| stat.state != 'Z')?;
    Some(ProcessEntry {
        pid: stat.pid,
        started: stat.starttime,
        parent: stat.ppid,
        name: stat.comm,
    })
}

/// Returns a process's command line as `ps` shows it, or nothing once the process has ended.
pub fn title(pid: i32) -> String {
    let words = Process::new(pid).and_then(|process| process.cmdline());
    words.unwrap_or_default().join(" ")
}

/// Finds out which of `running` have any of the sockets with the inodes `wanted` open.
///
/// Requests wait while this runs, and a busy host has descriptors by the hundred thousand. Programs
/// open their listening sockets early, so at first only each process's lowest descriptors are read.
/// The rest are read for the programs found in that way, or for all if a socket is still unclaimed.
pub fn holders<'a>(running: &'a [ProcessEntry], wanted: &BTreeSet<u64>) -> Holders<'a> {
    let first = Holders::search(running, wanted, |_| LOWEST_DESCRIPTORS);
    Holders::search(running, wanted, |process| {
        let is_same_program = first.found.iter().any(|one| one.name == process.name);
        if is_same_program || !first.unclaimed.is_empty() {
            usize::MAX
        } else {
            0
        }
    })
}

impl<'a> Holders<'a> {
    /// Reads up to `limit` descriptors of each process.
    fn search(
        running: &'a [ProcessEntry],
        wanted: &BTreeSet<u64>,
        limit: impl Fn(&ProcessEntry) -> usize,
    ) -> Self {
        let mut holders = Self {
            found: Vec::new(),
            hidden: Vec::new(),
            unclaimed: wanted.clone(),
        };
        for process in running {
            match held_sockets(process.pid, wanted, limit(process)) {
                Some(held) if held.is_empty() => {}
                Some(held) => {
                    holders.unclaimed.retain(|inode| !held.contains(inode));
                    holders.found.push(process);
                }
                None => holders.hidden.push(process),
            }
        }
        holders
    }
}

/// Returns those of `wanted` that are among a process's first `limit` descriptors, or `None` if the
/// agent may not look.
fn held_sockets(pid: i32, wanted: &BTreeSet<u64>, limit: usize) -> Option<BTreeSet<u64>> {
    let mut held = BTreeSet::new();
    let mut descriptors = match Process::new(pid).and_then(|process| process.fd()) {
        Ok(descriptors) => descriptors.flatten().peekable(),
        Err(procfs::ProcError::PermissionDenied(_)) => return None,
        Err(_) => return Some(held),
    };
    // A root user without CAP_SYS_PTRACE may list the descriptors but can read none of them.
    if descriptors.peek().is_none() && find(pid).is_some() {
        return None;
    }
    for descriptor in descriptors.take(limit) {
        if let FDTarget::Socket(inode) = descriptor.target
            && wanted.contains(&inode)
        {
            held.insert(inode);
        }
        if held.len() == wanted.len() {
            break;
        }
    }
    Some(held)
}

/// Lists the sockets that listen on `port`, at any address.
pub fn listeners(port: u16) -> Vec<Listener> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter();
    let entries = tables.filter_map(listening).flat_map(|table| table.0);
    entries
        .filter(|entry| entry.local_address.port() == port)
        .map(|entry| Listener {
            address: entry.local_address,
            inode: entry.inode,
            unaccepted: entry.rx_queue,
        })
        .collect()
}

/// Reads the listening sockets from one of the kernel's tables. The kernel lists them first, so a
/// busy host's connections need not be read.
fn listening(table: &str) -> Option<TcpNetEntries> {
    let is_wanted = |line: &String| matches!(line.split_whitespace().nth(3), Some("st" | "0A"));
    let lines = BufReader::new(File::open(table).ok()?).lines();
    let wanted: Vec<_> = lines.map_while(Result::ok).take_while(is_wanted).collect();
    TcpNetEntries::from_buf_read(wanted.join("\n").as_bytes(), procfs::current_system_info()).ok()
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_socket_is_found_however_many_descriptors_come_before_it() {
        let open = |_| File::open("/dev/null").unwrap();
        let _files: Vec<_> = (0..2 * LOWEST_DESCRIPTORS).map(open).collect();
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let listening = listeners(socket.local_addr().unwrap().port());
        let (running, wanted) = (all(), listening.iter().map(|one| one.inode).collect());
        let holders = holders(&running, &wanted);
        let pids: Vec<_> = holders.found.iter().map(|one| one.pid).collect();
        assert_eq!(pids, [std::process::id().cast_signed()]);
        assert!(holders.unclaimed.is_empty());
    }
}
