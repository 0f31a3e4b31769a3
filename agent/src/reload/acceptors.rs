//! Finds the processes that can accept a connection to the application's address.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    net::{IpAddr, ToSocketAddrs, UdpSocket},
};

use quorate_policies::values::Address;

use crate::processes::{self, Holders, Listener, ProcessEntry};

/// Programs that listen in a container's place, and so hide the processes that really answer.
const FORWARDERS: [&str; 5] = [
    "conmon",
    "docker-proxy",
    "pasta",
    "rootlesskit",
    "rootlessport",
];

/// Something that holds a listening socket at the application's address.
#[derive(Debug, Clone)]
pub enum Acceptor {
    Process {
        process: ProcessEntry,
        /// The topmost ancestor that runs the same program. All processes of one running copy of
        /// the application have the same one.
        topmost_pid: i32,
        /// Whether a child of this process holds the socket too. This process is then taken for a
        /// master, which accepts no connections itself.
        is_master: bool,
    },
    /// The inode of a socket whose process the agent cannot see.
    Hidden(u64),
}

impl PartialEq for Acceptor {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Process { process: a, .. }, Self::Process { process: b, .. }) => {
                (a.pid, a.started) == (b.pid, b.started)
            }
            (Self::Hidden(a), Self::Hidden(b)) => a == b,
            _ => false,
        }
    }
}

impl fmt::Display for Acceptor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Process { process, .. } => {
                write!(out, "process {} ({})", process.pid, process.name)
            }
            Self::Hidden(inode) => write!(out, "the hidden process with socket inode {inode}"),
        }
    }
}

impl Acceptor {
    pub fn topmost_pid(&self) -> Option<i32> {
        match self {
            Self::Process { topmost_pid, .. } => Some(*topmost_pid),
            Self::Hidden(_) => None,
        }
    }

    fn runs_any_of(&self, programs: &[&str]) -> bool {
        matches!(self, Self::Process { process, .. } if programs.contains(&&*process.name))
    }
}

/// Everything that could accept a connection to one address, at one moment.
#[derive(Debug, Clone, Default)]
pub struct Acceptors {
    /// The inodes of the listening sockets.
    pub sockets: BTreeSet<u64>,
    pub all: Vec<Acceptor>,
    /// Whether the agent could see every process behind those sockets.
    pub is_complete: bool,
}

impl Acceptors {
    pub async fn at(address: Option<&Address>) -> Self {
        let Some(address) = address.cloned() else {
            return Self::default();
        };
        let find = move || {
            let first = Self::behind(&reachable(&address));
            // A process that ends during the search looks like a hidden one, so an incomplete
            // search is repeated once.
            if first.is_complete || first.sockets.is_empty() {
                first
            } else {
                Self::behind(&reachable(&address))
            }
        };
        tokio::task::spawn_blocking(find).await.unwrap_or_default()
    }

    /// Says whether every acceptor was already there at the time of `earlier`.
    pub fn is_among(&self, earlier: &Self) -> bool {
        self.all.iter().all(|one| earlier.all.contains(one))
    }

    /// The acceptors that serve requests themselves.
    pub fn workers(&self) -> impl Iterator<Item = &Acceptor> {
        let is_master =
            |one: &Acceptor| matches!(one, Acceptor::Process { is_master, .. } if *is_master);
        self.all.iter().filter(move |one| !is_master(one))
    }

    pub fn run_any_of(&self, programs: &[&str]) -> bool {
        self.all.iter().any(|one| one.runs_any_of(programs))
    }

    /// Finds the processes that hold `listeners` open. It blocks.
    fn behind(listeners: &[Listener]) -> Self {
        let sockets: BTreeSet<_> = listeners.iter().map(|listener| listener.inode).collect();
        if sockets.is_empty() {
            return Self::default();
        }
        let running = processes::all();
        let Holders {
            found: holders,
            hidden,
            unclaimed,
        } = processes::holders(&running, &sockets);
        let by_pid: HashMap<_, _> = running.iter().map(|one| (one.pid, one)).collect();
        let describe = |process: &&ProcessEntry| {
            let lineage = std::iter::successors(Some(*process), |child| {
                let parent = by_pid.get(&child.parent).copied();
                parent.filter(|parent| parent.name == child.name)
            });
            let topmost = lineage.take(running.len()).last();
            let mut possible_holders = holders.iter().chain(&hidden);
            Acceptor::Process {
                process: (*process).clone(),
                topmost_pid: topmost.map_or(process.pid, |topmost| topmost.pid),
                is_master: possible_holders.any(|child| child.parent == process.pid),
            }
        };
        let has_hidden_worker = holders.iter().any(|holder| {
            let mut children = hidden.iter().filter(|child| child.parent == holder.pid);
            children.any(|child| child.name == holder.name)
        });
        let mut all: Vec<_> = holders.iter().map(describe).collect();
        let is_forwarded = all.iter().any(|one| one.runs_any_of(&FORWARDERS));
        let is_complete = unclaimed.is_empty() && !has_hidden_worker && !is_forwarded;
        all.extend(unclaimed.into_iter().map(Acceptor::Hidden));
        Self {
            sockets,
            all,
            is_complete,
        }
    }
}

/// Lists the listening sockets that a connection to `address` can reach. This is far cheaper than
/// finding their processes.
pub async fn listeners_at(address: Option<&Address>) -> Vec<Listener> {
    let Some(address) = address.cloned() else {
        return Vec::new();
    };
    let listeners = tokio::task::spawn_blocking(move || reachable(&address));
    listeners.await.unwrap_or_default()
}

/// Lists the sockets that can get a connection to `address`. The kernel prefers a socket at that
/// exact address, and otherwise takes one that listens on every address.
fn reachable(address: &Address) -> Vec<Listener> {
    let mut own = resolve(address);
    own.retain(|ip| UdpSocket::bind((*ip, 0)).is_ok());
    let (mut exact, mut wildcard) = (processes::listeners(address.port), Vec::new());
    wildcard.extend(exact.iter().filter(|one| one.address.ip().is_unspecified()));
    exact.retain(|one| own.contains(&one.address.ip().to_canonical()));
    if exact.is_empty() && !own.is_empty() {
        wildcard
    } else {
        exact
    }
}

/// Returns the IP addresses that an address's host stands for. It may block.
pub fn resolve(address: &Address) -> Vec<IpAddr> {
    let found = (address.host.as_str(), address.port).to_socket_addrs();
    found.into_iter().flatten().map(|one| one.ip()).collect()
}
