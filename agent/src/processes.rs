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

/// Returns the inodes of the sockets that a process has open, or `None` if the agent may not look.
pub fn sockets(pid: i32) -> Option<BTreeSet<u64>> {
    let descriptors: Vec<_> = match Process::new(pid).and_then(|process| process.fd()) {
        Ok(descriptors) => descriptors.flatten().collect(),
        Err(procfs::ProcError::PermissionDenied(_)) => return None,
        Err(_) => return Some(BTreeSet::new()),
    };
    // A root user without CAP_SYS_PTRACE may list the descriptors but can read none of them.
    if descriptors.is_empty() && find(pid).is_some() {
        return None;
    }
    let sockets = descriptors.iter().filter_map(|one| match one.target {
        FDTarget::Socket(inode) => Some(inode),
        _ => None,
    });
    Some(sockets.collect())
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
