//! What the program's processes should hold, and what each of them does hold.

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use quorate_sdk::{Bundle, Exit, Fault, Generation, Secrets, Stage};
use tokio::sync::{
    mpsc::{self, UnboundedReceiver, UnboundedSender},
    watch,
};

use crate::folder::Folder;

/// A server may be without a process for this long, as when it recycles its only worker.
const REPLACED_WITHIN: Duration = Duration::from_secs(5);
/// The program may print a secret after its generation has gone, so this many are remembered.
const SECRETS_KEPT: usize = 16;

/// The name by which the gate and the library know a generation. It has the digest in it, because
/// another store may give the same number to other content.
pub fn snapshot_id(bundle: &Bundle) -> String {
    format!("{}/{}", bundle.generation(), bundle.digest())
}

#[derive(Default)]
pub struct Holdings {
    pub wanted: watch::Sender<Wanted>,
    /// Each connected process, by the number of its connection.
    pub processes: watch::Sender<BTreeMap<u64, Process>>,
    /// How many connections there have been.
    pub connections: AtomicU64,
    secrets: Mutex<VecDeque<Secrets>>,
}

/// What every process is told.
#[derive(Default)]
pub struct Wanted {
    pub config: String,
    pub snapshots: BTreeMap<Generation, Wish>,
    leading: Option<Generation>,
}

/// One generation that the processes should hold.
pub struct Wish {
    pub id: String,
    pub folder: PathBuf,
    mishaps: UnboundedSender<Mishap>,
}

pub struct Process {
    pub pid: i32,
    /// How its latest load of each wanted snapshot ended.
    pub loads: BTreeMap<String, Result<(), LoadError>>,
}

#[derive(Clone)]
pub struct LoadError {
    pub message: String,
    pub location: Option<String>,
}

pub enum Mishap {
    /// An exit to count, with its cause.
    Exited(Exit, String),
    /// The program no longer runs.
    Failed(Fault),
}

impl Wanted {
    /// The snapshot for work outside requests. While nothing leads, as in a first rollout, it is
    /// the oldest one, since a program cannot start without any.
    pub fn current(&self) -> Option<&Wish> {
        match self.leading {
            Some(generation) => self.snapshots.get(&generation),
            None => self.snapshots.values().next(),
        }
    }
}

impl Holdings {
    /// Has every process load the generation in `folder`, and hold it until the offer is dropped.
    pub fn offer(self: &Arc<Self>, folder: &Folder) -> (Offer, UnboundedReceiver<Mishap>) {
        let (bundle, (mishaps, receiver)) = (&folder.bundle, mpsc::unbounded_channel());
        let mut secrets = self.secrets.lock();
        secrets.truncate(SECRETS_KEPT - 1);
        secrets.push_front(bundle.secrets().clone());
        let offer = Offer {
            holdings: self.clone(),
            generation: bundle.generation(),
            id: snapshot_id(bundle),
            held_at: Mutex::new(Instant::now()),
        };
        let wish = Wish {
            id: offer.id.clone(),
            folder: folder.path.clone(),
            mishaps,
        };
        self.wanted.send_modify(|wanted| {
            wanted.config = bundle.config().to_owned();
            wanted.snapshots.insert(offer.generation, wish);
        });
        (offer, receiver)
    }

    pub fn lead_with(&self, leading: Option<Generation>) {
        self.wanted.send_modify(|wanted| wanted.leading = leading);
    }

    /// Holds the newest generation to account. A process runs all of them, and that one is what
    /// has changed.
    pub fn blame(&self, mishap: Mishap) {
        if let Some((_, newest)) = self.wanted.borrow().snapshots.last_key_value() {
            let _ = newest.mishaps.send(mishap);
        }
    }

    pub fn redact(&self, text: &str) -> String {
        let all = self.secrets.lock();
        all.iter()
            .fold(text.to_owned(), |text, secrets| secrets.redact(&text))
    }
}

/// One generation's place among the wanted ones.
pub struct Offer {
    holdings: Arc<Holdings>,
    generation: Generation,
    id: String,
    /// When a process was last seen to hold it.
    held_at: Mutex<Instant>,
}

impl Offer {
    /// Waits until there is a process and every one has loaded it, or until one has failed to.
    pub async fn loaded(&self) -> Result<(), Fault> {
        let mut processes = self.holdings.processes.subscribe();
        loop {
            if let Some((_, error)) = self.failure() {
                let fault = Fault::new(Stage::Validate, "load_failed", error.message);
                return Err(error.location.into_iter().fold(fault, Fault::at));
            }
            let has_loaded = |process: &Process| process.loads.contains_key(&self.id);
            if processes.borrow().values().map(has_loaded).min() == Some(true) {
                return Ok(());
            }
            let _ = processes.changed().await;
        }
    }

    /// The code and the words for what [`Self::loaded`] is waiting for.
    pub fn hindrance(&self) -> (&'static str, String) {
        let processes = self.holdings.processes.borrow();
        let mut processes = processes.values();
        match processes.find(|process| !process.loads.contains_key(&self.id)) {
            Some(Process { pid, .. }) => (
                "load_timeout",
                format!(
                    "process {pid} is still loading generation {}",
                    self.generation
                ),
            ),
            None => (
                "no_library",
                "no process has connected through a quorate library: open a Config in the \
                 program, or start the agent without --library"
                    .to_owned(),
            ),
        }
    }

    /// Says whether the program still holds the generation. A process that started later and failed
    /// to load it is asked to try again.
    pub fn check(&self) -> Result<(), String> {
        if let Some((pid, error)) = self.failure() {
            self.holdings.wanted.send_modify(|_| ());
            return Err(format!("process {pid} cannot load it: {}", error.message));
        }
        let (processes, mut held_at) = (self.holdings.processes.borrow(), self.held_at.lock());
        if processes
            .values()
            .any(|one| one.loads.contains_key(&self.id))
        {
            *held_at = Instant::now();
        }
        match held_at.elapsed() < REPLACED_WITHIN {
            true => Ok(()),
            false => Err("no process of the application holds it".to_owned()),
        }
    }

    fn failure(&self) -> Option<(i32, LoadError)> {
        let failure = |one: &Process| Some((one.pid, one.loads.get(&self.id)?.clone().err()?));
        self.holdings.processes.borrow().values().find_map(failure)
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        self.holdings.wanted.send_modify(|wanted| {
            // A cancelled attempt is dropped a moment late, when its successor may have its number.
            let own = wanted.snapshots.get(&self.generation);
            if own.is_some_and(|wish| wish.id == self.id) {
                wanted.snapshots.remove(&self.generation);
            }
        });
        self.holdings.processes.send_modify(|processes| {
            for process in processes.values_mut() {
                process.loads.remove(&self.id);
            }
        });
    }
}
