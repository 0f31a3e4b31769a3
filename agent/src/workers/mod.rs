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

mod member;

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::{Duration, Instant},
};

use nix::libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use procfs::Current;
use quorate_sdk::Exit;

use self::member::{Life, Member, stat};
use crate::processes;

/// A master may still be starting workers this long after the generation has come up.
const START_UP: Duration = Duration::from_secs(1);
const LONG_LIVED: Duration = Duration::from_secs(10);
/// A process that is not seen to reach this age is taken for a helper after all.
const SHORT_LIVED: Duration = Duration::from_millis(500);
/// How long a master gets to replace a worker.
const REPLACED_WITHIN: Duration = Duration::from_secs(5);
/// A search reads every descriptor on the host, and finds nothing if another user runs the program.
const SEARCH_AGAIN: Duration = Duration::from_secs(10);
/// Each worker costs a descriptor, and some servers fork for every connection.
const MOST_WORKERS: usize = 256;

pub struct Workers {
    /// In exec mode, the process above the application. It reports its own children's exits.
    supervisor: Option<i32>,
    port: Option<u16>,
    /// When the application's processes were first found.
    began: Instant,
    /// When the application was last searched for.
    searched: Option<Instant>,
    members: BTreeMap<i32, Member>,
    /// Every process of the host at the last look. Only new ones need to be read.
    known: HashSet<i32>,
    vacancies: Vec<Vacancy>,
}

/// The place of a worker that has ended.
struct Vacancy {
    master: i32,
    /// The name of the worker's program.
    name: String,
    since: Instant,
    is_filled: bool,
    unreported: Option<(Exit, String)>,
}

impl Workers {
    /// Without a `supervisor`, the application is whatever listens on `port`.
    pub fn new(supervisor: Option<i32>, port: Option<u16>) -> Self {
        Self {
            supervisor,
            port,
            began: Instant::now(),
            searched: None,
            members: BTreeMap::new(),
            known: HashSet::new(),
            vacancies: Vec::new(),
        }
    }

    /// Returns the exits to report since the last look, each with its cause in words. It blocks.
    pub fn look(&mut self) -> Vec<(Exit, String)> {
        if self.members.is_empty() && self.searched.is_none_or(|at| at.elapsed() >= SEARCH_AGAIN) {
            self.searched = Some(Instant::now());
            self.find_application();
        }
        if self.members.is_empty() {
            return Vec::new();
        }
        self.adopt_new_processes();
        let earlier = self.vacancies.len();
        let mut exits = self.remove_ended();
        self.recognise_workers();
        // A crash waits for one more look. If the master exits in turn, as npm does after Node,
        // that is one exit of the application and not two.
        for vacancy in &mut self.vacancies[..earlier] {
            // A worker that ends for an unknown reason and is not replaced had finished its work.
            let is_due = |(exit, _): &mut (Exit, _)| *exit == Exit::Crash || vacancy.is_filled;
            if self.members.contains_key(&vacancy.master) {
                exits.extend(vacancy.unreported.take_if(is_due));
            }
        }
        let mut index = 0..;
        self.vacancies.retain(|vacancy| {
            index.next() >= Some(earlier) || vacancy.since.elapsed() < REPLACED_WITHIN
        });
        exits
    }

    fn find_application(&mut self) {
        for stat in self.port.into_iter().flat_map(holders).filter_map(stat) {
            let mut member = Member::new(stat);
            if Some(member.stat.ppid) != self.supervisor {
                member.make_worker();
            }
            self.members.insert(member.stat.pid, member);
        }
        let supervisor = self.supervisor.and_then(stat);
        self.members
            .extend(supervisor.map(|stat| (stat.pid, Member::new(stat))));
        self.known.clear();
        self.began = Instant::now();
    }

    /// Adds the processes that members have started since the last look.
    fn adopt_new_processes(&mut self) {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let before = std::mem::replace(&mut self.known, pids.collect());
        let new = self.known.difference(&before).copied();
        let mut new: Vec<_> = new.filter_map(stat).collect();
        // This puts each parent before its children.
        new.sort_by_key(|stat| (stat.starttime, stat.pid));
        for stat in new {
            if self.members.contains_key(&stat.ppid) {
                self.members.entry(stat.pid).or_insert(Member::new(stat));
            }
        }
    }

    /// Leaves a vacancy for each worker that has ended. Returns the exits of those with no master.
    fn remove_ended(&mut self) -> Vec<(Exit, String)> {
        let uptime = procfs::Uptime::current().map(|uptime| uptime.uptime_duration());
        let uptime = uptime.unwrap_or_default();
        let mut ended = Vec::new();
        for (pid, member) in &mut self.members {
            if let Life::Ended(status) = member.refresh(uptime) {
                ended.push((*pid, status));
            }
        }
        let mut exits = Vec::new();
        for (pid, status) in &ended {
            let Some(worker) = self.members.get(pid).filter(|member| member.is_worker) else {
                continue;
            };
            let (name, master) = (worker.stat.comm.clone(), worker.stat.ppid);
            let how = status.map_or("an unknown status".to_owned(), |status| status.to_string());
            if self.members.contains_key(&master) {
                let exit = classify(*status).filter(|_| worker.age >= SHORT_LIVED);
                let cause = format!("worker {pid} ({name}) ended with {how}");
                self.vacancies.push(Vacancy {
                    master,
                    name,
                    since: Instant::now(),
                    is_filled: false,
                    unreported: exit.map(|exit| (exit, cause)),
                });
            } else if self.supervisor.is_none() {
                exits.push((Exit::Crash, format!("{name} ({pid}) ended with {how}")));
            }
        }
        for (pid, _) in ended {
            self.members.remove(&pid);
        }
        exits
    }

    fn recognise_workers(&mut self) {
        let workers = self.members.values().filter(|member| member.is_worker);
        let mut room = MOST_WORKERS.saturating_sub(workers.count());
        let forked = self.members.iter().filter(|(_, one)| one.is_forked_worker);
        let forked: HashSet<_> = forked.map(|(pid, _)| *pid).collect();
        for member in self.members.values_mut() {
            let is_top = [member.stat.pid, member.stat.ppid]
                .map(Some)
                .contains(&self.supervisor);
            if member.is_worker || is_top || room == 0 {
                continue;
            }
            let is_alike = member.runs_parents_program();
            let vacancy = self.vacancies.iter_mut().find(|vacancy| {
                !vacancy.is_filled
                    && vacancy.master == member.stat.ppid
                    && (is_alike || vacancy.name == member.stat.comm)
            });
            // What a worker starts is a helper, however early a request makes it do so.
            let is_from_start = self.began.elapsed() <= member.age + START_UP
                && !forked.contains(&member.stat.ppid);
            let is_settled = is_from_start || member.age >= LONG_LIVED;
            match vacancy {
                Some(vacancy) => vacancy.is_filled = true,
                None if is_alike && is_settled => {}
                None => continue,
            }
            member.make_worker();
            room -= 1;
        }
    }
}

/// Lists the processes that have a socket listening on `port`.
fn holders(port: u16) -> Vec<i32> {
    let listeners = processes::listeners(port);
    if listeners.is_empty() {
        return Vec::new();
    }
    let holds = |pid: &i32| {
        let sockets = processes::sockets(*pid).unwrap_or_default();
        listeners.iter().any(|one| sockets.contains(&one.inode))
    };
    // The gate may use the same port on another address, and under socket activation the init
    // process holds the application's socket too.
    let others = [1, std::process::id().cast_signed()];
    let pids = processes::all().into_iter().map(|process| process.pid);
    pids.filter(|pid| !others.contains(pid))
        .filter(holds)
        .collect()
}

/// What a worker's exit status says. A worker that is recycled on purpose exits with 0.
fn classify(status: Option<ExitStatus>) -> Option<Exit> {
    match status.map(|status| (status.success(), status.signal())) {
        Some((true, _)) => None,
        // Masters stop their workers with these signals, but so do other programs.
        None | Some((_, Some(SIGTERM | SIGINT | SIGQUIT | SIGHUP))) => Some(Exit::Unexplained),
        Some(_) => Some(Exit::Crash),
    }
}
