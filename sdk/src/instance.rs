//! The handle through which a program reads its config and watches its instance.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use quorate_api::Client;
use quorate_policies::{
    protocol::{InstanceStatus, Presence},
    requests::{Fenced, RawStamp},
    values::{BootId, Version},
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    BoxError, Bundle, Error, FenceLayer, Holder, Host, Journal, Loader, Settings, Snapshot, Usage,
    cache::Cache,
    driver,
    machine::Attempt,
    snapshot::{Applied, Held},
};

/// Cheap to clone. The instance runs until [`Instance::leave`], whether or not a handle is kept.
pub struct Instance<T> {
    pub(crate) shared: Arc<Shared>,
    pub(crate) serving: Arc<Serving<T>>,
}

pub(crate) struct Shared {
    pub settings: Arc<Settings>,
    pub boot: BootId,
    pub standing: watch::Sender<Standing>,
    pub journal: Mutex<Journal>,
    /// When the registry last sent an assignment to follow, or else when the boot began.
    pub heard_at: Mutex<Instant>,
    pub leaving: CancellationToken,
    pub stopped: CancellationToken,
    pub error: Mutex<Option<Error>>,
}

/// The machine's latest state, which the next report to the registry is made from.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Standing {
    pub sequence: u64,
    pub seen: Option<Version>,
    pub status: InstanceStatus,
    pub is_busy: bool,
}

pub(crate) struct Serving<T> {
    pub held: ArcSwap<Held<T>>,
    /// Every applied generation that is still alive, including withdrawn ones that have readers.
    pub in_memory: Mutex<Vec<Weak<Applied<T>>>>,
}

impl Shared {
    pub fn attempt_id(&self, attempt: Attempt) -> String {
        format!("{}-{}", self.boot, attempt.number)
    }
}

impl<T: Send + Sync + 'static> Instance<T> {
    /// Starts a new boot on the current tokio runtime. `load` parses and validates each assigned
    /// bundle, and may block; its error rejects that generation.
    pub fn start(
        client: Client,
        settings: Settings,
        load: impl Fn(&Bundle) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Self::with_host(client, settings, Loader::new(load))
    }

    pub fn with_host(
        client: Client,
        settings: Settings,
        host: impl Host<Config = T>,
    ) -> Result<Self, Error> {
        settings.check()?;
        let cache = settings
            .data_dir
            .as_ref()
            .map(|folder| Cache::open(folder, &settings.config))
            .transpose()?;
        let instance = Self {
            shared: Arc::new(Shared {
                settings: Arc::new(settings),
                boot: rand::random::<u64>().into(),
                standing: watch::Sender::default(),
                journal: Mutex::default(),
                heard_at: Mutex::new(Instant::now()),
                leaving: CancellationToken::new(),
                stopped: CancellationToken::new(),
                error: Mutex::default(),
            }),
            serving: Arc::new(Serving {
                held: ArcSwap::from_pointee(Held {
                    current: None,
                    generations: Vec::new(),
                }),
                in_memory: Mutex::default(),
            }),
        };
        tokio::spawn(driver::run(instance.clone(), client, cache, host));
        Ok(instance)
    }

    /// The current generation, if there is one yet. It takes no lock and allocates nothing.
    pub fn snapshot(&self) -> Option<Snapshot<T>> {
        self.current(Holder::Task)
    }

    pub(crate) fn current(&self, holder: Holder) -> Option<Snapshot<T>> {
        let held = self.serving.held.load();
        Some(Snapshot::new(held.get(held.current?)?, holder))
    }

    /// Waits for a current generation. There is none if the instance stops first.
    pub async fn ready(&self) -> Option<Snapshot<T>> {
        let mut news = self.shared.standing.subscribe();
        loop {
            if let Some(snapshot) = self.snapshot() {
                return Some(snapshot);
            }
            self.shared
                .stopped
                .run_until_cancelled(news.changed())
                .await?
                .ok()?;
        }
    }

    pub fn fence(&self) -> FenceLayer<T> {
        FenceLayer(self.clone())
    }

    /// The fence's decision, for servers that are not built on tower.
    pub fn admit(&self, stamp: RawStamp) -> Result<Snapshot<T>, Fenced> {
        let held = self.serving.held.load();
        let applied = stamp.admit(&self.shared.settings.name, held.current, |generation| {
            held.get(generation)
                .map(|applied| (applied.staged.bundle.digest(), applied))
        })?;
        Ok(Snapshot::new(applied, Holder::Request))
    }

    pub fn boot(&self) -> &BootId {
        &self.shared.boot
    }

    /// What the instance reports to the registry.
    pub fn status(&self) -> InstanceStatus {
        self.shared.standing.borrow().status.clone()
    }

    /// Whether it runs healthily on a current generation and is not draining.
    pub fn is_ready(&self) -> bool {
        let status = &self.shared.standing.borrow().status;
        let current = self
            .serving
            .held
            .load()
            .current
            .and_then(|current| status.of(current));
        status.presence == Presence::Serving
            && current.is_some_and(|current| current.state.is_healthy())
    }

    /// The time since the registry last confirmed the assignment, or since the start if it has not.
    /// It stays under half a lease while the registry answers.
    pub fn staleness(&self) -> Duration {
        self.shared.heard_at.lock().elapsed()
    }

    pub fn journal(&self) -> Journal {
        self.shared.journal.lock().clone()
    }

    /// Each generation that is in memory, and who keeps it there.
    pub fn usage(&self) -> Vec<Usage> {
        let in_memory: Vec<_> = self
            .serving
            .in_memory
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        in_memory.iter().map(|applied| applied.usage()).collect()
    }

    /// Departs gracefully: tells routers, lets requests finish, and returns once stopped.
    pub async fn leave(&self) {
        self.shared.leaving.cancel();
        self.shared.stopped.cancelled().await;
    }

    /// Waits until the instance stops. If it did so by itself, the first caller gets the reason.
    pub async fn stopped(&self) -> Result<(), Error> {
        self.shared.stopped.cancelled().await;
        self.shared.error.lock().take().map_or(Ok(()), Err)
    }
}

impl<T> Clone for Instance<T> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            serving: self.serving.clone(),
        }
    }
}
