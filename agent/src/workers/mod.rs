//! Notices when a worker of the application dies while its master lives on.
//!
//! A master such as gunicorn or nginx replaces a dead worker by itself, so neither an exit of the
//! application nor a failed health check shows it. The agent therefore looks at the application's
//! processes at each health interval. A process is a worker if it
//!
//! - holds the application's listening socket when the generation comes up;
//! - runs its parent's program, and either starts with the generation or lives for ten seconds; or
//! - takes the place of a worker that has just ended.
//!
//! Any other process is a helper, such as one that a request starts, and its end is not reported.

mod tracked;

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::{Duration, Instant},
};

use nix::libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use procfs::Current;
use quorate_policies::values::Address;
use quorate_sdk::Exit;

use self::tracked::{Liveness, TrackedProcess, stat};
use crate::processes;

/// A master may still be starting workers this long after the generation has come up.
const START_UP: Duration = Duration::from_secs(1);
/// A later process that runs its parent's program counts as a worker from this age on.
const LONG_LIVED: Duration = Duration::from_secs(10);
/// A process that is not seen to reach this age is taken for a helper after all.
const SHORT_LIVED: Duration = Duration::from_millis(500);
/// How long a master gets to replace a worker.
const REPLACED_WITHIN: Duration = Duration::from_secs(5);
/// How long to wait before searching again for an application that was not found. A search reads
/// every descriptor on the host, and keeps failing if another user runs the program.
const SEARCH_INTERVAL: Duration = Duration::from_secs(10);
/// How many workers are tracked at most. Each costs the agent a descriptor, and some servers fork
/// for every connection.
const MOST_WORKERS: usize = 256;

/// Tracks the processes of one generation, to find the workers that have ended.
pub struct WorkerMonitor {
    /// In exec mode, the supervisor's id. The supervisor itself reports the exit of the program
    /// that it started, so that exit is not counted here.
    supervisor: Option<i32>,
    port: Option<u16>,
    /// When the application's processes were first found.
    found_at: Instant,
    /// When the application was last searched for.
    searched_at: Option<Instant>,
    /// The application's processes, by id.
    tracked: BTreeMap<i32, TrackedProcess>,
    /// The ids of all the host's processes at the last check, so that only new ones need to be
    /// read.
    host_pids: HashSet<i32>,
    ended_workers: Vec<EndedWorker>,
}

/// A worker that has ended lately. It is remembered so that its replacement can be recognised.
struct EndedWorker {
    master: i32,
    /// The name of the worker's program.
    name: String,
    since: Instant,
    is_replaced: bool,
    /// The exit to report and its cause, until it has been reported.
    unreported: Option<(Exit, String)>,
}

impl WorkerMonitor {
    /// Monitors the processes below `supervisor` or, without one, those that listen at `address`.
    pub fn new(supervisor: Option<i32>, address: Option<&Address>) -> Self {
        Self {
            supervisor,
            port: address.map(|address| address.port),
            found_at: Instant::now(),
            searched_at: None,
            tracked: BTreeMap::new(),
            host_pids: HashSet::new(),
            ended_workers: Vec::new(),
        }
    }

    /// Returns the exits since the last call, each with its cause in words. It blocks.
    pub fn collect_exits(&mut self) -> Vec<(Exit, String)> {
        if self.tracked.is_empty()
            && self
                .searched_at
                .is_none_or(|at| at.elapsed() >= SEARCH_INTERVAL)
        {
            self.searched_at = Some(Instant::now());
            self.find_application();
        }
        if self.tracked.is_empty() {
            return Vec::new();
        }
        self.track_new_processes();
        let earlier = self.ended_workers.len();
        let mut exits = self.remove_ended();
        self.recognise_workers();
        // A worker's crash is reported one call later, and only if its master still runs. If the
        // master exits in turn, as npm does after Node, that is one exit of the application and not
        // two.
        for ended in &mut self.ended_workers[..earlier] {
            // A worker that ends for an unknown reason and is not replaced had finished its work.
            let is_due = |(exit, _): &mut (Exit, _)| *exit == Exit::Crash || ended.is_replaced;
            if self.tracked.contains_key(&ended.master) {
                exits.extend(ended.unreported.take_if(is_due));
            }
        }
        // Each ended worker is kept for at least one more call, however long the health interval.
        let mut index = 0..;
        self.ended_workers.retain(|ended| {
            index.next() >= Some(earlier) || ended.since.elapsed() < REPLACED_WITHIN
        });
        exits
    }

    fn find_application(&mut self) {
        for stat in self
            .port
            .into_iter()
            .flat_map(listening_processes)
            .filter_map(stat)
        {
            let mut process = TrackedProcess::new(stat);
            if Some(process.stat.ppid) != self.supervisor {
                process.make_worker();
            }
            self.tracked.insert(process.stat.pid, process);
        }
        let supervisor = self.supervisor.and_then(stat);
        self.tracked
            .extend(supervisor.map(|stat| (stat.pid, TrackedProcess::new(stat))));
        self.host_pids.clear();
        self.found_at = Instant::now();
    }

    /// Starts to track the children that tracked processes have started since the last check.
    fn track_new_processes(&mut self) {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let before = std::mem::replace(&mut self.host_pids, pids.collect());
        let new = self.host_pids.difference(&before).copied();
        let mut new: Vec<_> = new.filter_map(stat).collect();
        // This puts each parent before its children.
        new.sort_by_key(|stat| (stat.starttime, stat.pid));
        for stat in new {
            if self.tracked.contains_key(&stat.ppid) {
                self.tracked
                    .entry(stat.pid)
                    .or_insert(TrackedProcess::new(stat));
            }
        }
    }

    /// Stops tracking the processes that have ended, and adds the workers among them to
    /// `ended_workers`. In reload mode, a process that had no master is the application itself, and
    /// its exit is returned at once.
    fn remove_ended(&mut self) -> Vec<(Exit, String)> {
        let uptime = procfs::Uptime::current().map(|uptime| uptime.uptime_duration());
        let uptime = uptime.unwrap_or_default();
        let mut ended = Vec::new();
        for (pid, process) in &mut self.tracked {
            if let Liveness::Ended(status) = process.refresh(uptime) {
                ended.push((*pid, status));
            }
        }
        let mut exits = Vec::new();
        for (pid, status) in &ended {
            let Some(worker) = self.tracked.get(pid).filter(|process| process.is_worker) else {
                continue;
            };
            let (name, master) = (worker.stat.comm.clone(), worker.stat.ppid);
            let how = status.map_or("an unknown status".to_owned(), |status| status.to_string());
            if self.tracked.contains_key(&master) {
                let exit = classify(*status).filter(|_| worker.age >= SHORT_LIVED);
                let cause = format!("worker {pid} ({name}) ended with {how}");
                self.ended_workers.push(EndedWorker {
                    master,
                    name,
                    since: Instant::now(),
                    is_replaced: false,
                    unreported: exit.map(|exit| (exit, cause)),
                });
            } else if self.supervisor.is_none() {
                exits.push((Exit::Crash, format!("{name} ({pid}) ended with {how}")));
            }
        }
        for (pid, _) in ended {
            self.tracked.remove(&pid);
        }
        exits
    }

    /// Marks the tracked processes that have turned out to be workers, by the rules at the top of
    /// this file.
    fn recognise_workers(&mut self) {
        let workers = self.tracked.values().filter(|process| process.is_worker);
        let mut may_add = MOST_WORKERS.saturating_sub(workers.count());
        let forked = self.tracked.iter().filter(|(_, one)| one.is_forked_worker);
        let forked: HashSet<_> = forked.map(|(pid, _)| *pid).collect();
        for process in self.tracked.values_mut() {
            let is_supervisor_or_its_child = [process.stat.pid, process.stat.ppid]
                .map(Some)
                .contains(&self.supervisor);
            if process.is_worker || is_supervisor_or_its_child || may_add == 0 {
                continue;
            }
            let runs_parents_program = process.runs_parents_program();
            let ended = self.ended_workers.iter_mut().find(|ended| {
                !ended.is_replaced
                    && ended.master == process.stat.ppid
                    && (runs_parents_program || ended.name == process.stat.comm)
            });
            // What a worker starts is a helper, however early a request makes it do so.
            let is_from_start = self.found_at.elapsed() <= process.age + START_UP
                && !forked.contains(&process.stat.ppid);
            let has_lasted = is_from_start || process.age >= LONG_LIVED;
            match ended {
                Some(ended) => ended.is_replaced = true,
                None if runs_parents_program && has_lasted => {}
                None => continue,
            }
            process.make_worker();
            may_add -= 1;
        }
    }
}

/// Lists the processes that have a socket listening on `port`.
fn listening_processes(port: u16) -> Vec<i32> {
    let listeners = processes::listeners(port);
    if listeners.is_empty() {
        return Vec::new();
    }
    let sockets = listeners.iter().map(|one| one.inode).collect();
    let running = processes::all();
    // The gate may use the same port on another address, and under socket activation the init
    // process holds the application's socket too.
    let others = [1, std::process::id().cast_signed()];
    let holders = processes::holders(&running, &sockets).found;
    let pids = holders.iter().map(|process| process.pid);
    pids.filter(|pid| !others.contains(pid)).collect()
}

/// Decides which counter a worker's exit belongs to, if any. A worker that is recycled on purpose
/// exits with 0.
fn classify(status: Option<ExitStatus>) -> Option<Exit> {
    match status.map(|status| (status.success(), status.signal())) {
        Some((true, _)) => None,
        // Masters stop their workers with these signals, but so do other programs.
        None | Some((_, Some(SIGTERM | SIGINT | SIGQUIT | SIGHUP))) => Some(Exit::Unexplained),
        Some(_) => Some(Exit::Crash),
    }
}
