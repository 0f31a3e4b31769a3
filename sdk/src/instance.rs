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
    BoxError, Bundle, Error, FenceLayer, Generation, Holder, Host, Journal, Loader, Settings,
    Snapshot, Usage,
    cache::Cache,
    driver,
    machine::Attempt,
    snapshot::{Applied, Held},
};

/// A running instance, whose config has the type `T`. The handle is cheap to clone. The instance
/// runs until [`Instance::leave`], whether or not a handle is kept.
pub struct Instance<T> {
    pub(crate) shared: Arc<Shared>,
    pub(crate) serving: Arc<Serving<T>>,
}

/// What the handle, the driver and the link to the registry all use.
pub(crate) struct Shared {
    pub settings: Arc<Settings>,
    pub boot: BootId,
    pub reported: watch::Sender<ReportedState>,
    pub journal: Mutex<Journal>,
    /// When the registry last sent an assignment to follow, or else when the boot began.
    pub heard_at: Mutex<Instant>,
    pub leaving: CancellationToken,
    pub stopped: CancellationToken,
    pub error: Mutex<Option<Error>>,
}

/// The machine's latest state, which the next report to the registry is made from.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ReportedState {
    pub sequence: u64,
    pub seen: Option<Version>,
    pub status: InstanceStatus,
    pub is_busy: bool,
    /// When time alone may next change the status, as the end of a health window does.
    pub changes_at: Option<tokio::time::Instant>,
    pub leading: Option<Generation>,
}

/// The generations in memory, as requests read them.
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
    /// Starts a new boot on the current tokio runtime, and returns without waiting for the
    /// registry. `load` parses and validates each assigned bundle, and may block; its error rejects
    /// that generation.
    ///
    /// # Errors
    ///
    /// It fails if the settings are not valid, or the data folder cannot be used.
    ///
    /// # Panics
    ///
    /// It panics outside a tokio runtime.
    pub fn start(
        client: Client,
        settings: Settings,
        load: impl Fn(&Bundle) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Self::with_host(client, settings, Loader::new(load))
    }

    /// Starts a new boot as [`start`](Self::start) does, with a [`Loader`] that has a health check
    /// or with a [`Host`] of your own.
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
                reported: watch::Sender::default(),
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

    /// Returns the current generation, if there is one yet. It takes no lock and allocates nothing.
    /// Inside a request, use the snapshot that the fence has pinned.
    pub fn snapshot(&self) -> Option<Snapshot<T>> {
        self.current(Holder::Task)
    }

    pub(crate) fn current(&self, holder: Holder) -> Option<Snapshot<T>> {
        let held = self.serving.held.load();
        Some(Snapshot::new(held.get(held.current?)?, holder))
    }

    /// Waits for a current generation. It returns `None` if the instance stops first.
    pub async fn ready(&self) -> Option<Snapshot<T>> {
        let mut news = self.shared.reported.subscribe();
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

    /// Waits until the generation that is current, or is about to be, differs from `known`.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub async fn leading_other_than(&self, known: Option<Generation>) -> Option<Generation> {
        let mut news = self.shared.reported.subscribe();
        let changed = news.wait_for(|state| state.leading != known).await;
        changed.map_or(known, |state| state.leading)
    }

    /// Returns the tower layer that pins one snapshot for each request, until the response body
    /// ends. A request that it cannot admit is refused before any application code runs:
    ///
    /// ```
    /// use axum::{Router, body::Body, http::Request, routing::get};
    /// use quorate_sdk::{Client, ClientSettings, Instance, Settings};
    /// use tower::ServiceExt;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let silent_registry = std::net::TcpListener::bind("127.0.0.1:0")?;
    /// # let url = format!("http://{}", silent_registry.local_addr()?);
    /// let client = Client::new(ClientSettings::new(&url, "token")?)?;
    /// let settings = Settings::new("checkout", "web-1")?;
    /// let instance = Instance::start(client, settings, |bundle| Ok(bundle.text("motd.txt")?))?;
    /// let app = Router::new().route("/", get("hello")).layer(instance.fence());
    ///
    /// // The registry has not assigned a generation yet.
    /// let response = app.oneshot(Request::new(Body::empty())).await?;
    /// assert_eq!(response.status(), 503);
    /// assert_eq!(response.headers()["x-config-refused"], "not_ready");
    /// # Ok(())
    /// # }
    /// ```
    pub fn fence(&self) -> FenceLayer<T> {
        FenceLayer(self.clone())
    }

    /// Makes the fence's decision, for servers that are not built on tower.
    /// [`raw_stamp`](crate::raw_stamp) reads the stamp from a request.
    ///
    /// Answer an error with its [`refusal`](Self::refusal). Otherwise apply
    /// [`Snapshot::request_changes`] and [`Snapshot::response_changes`], and keep the snapshot
    /// until the response has ended.
    pub fn admit(&self, stamp: RawStamp) -> Result<Snapshot<T>, Fenced> {
        let held = self.serving.held.load();
        let applied = stamp.admit(&self.shared.settings.name, held.current, |generation| {
            held.get(generation)
                .map(|applied| (applied.staged.bundle.digest(), applied))
        })?;
        Ok(Snapshot::new(applied, Holder::Request))
    }

    /// Returns the random id that tells this start of the instance from any other under its name.
    pub fn boot(&self) -> &BootId {
        &self.shared.boot
    }

    /// Returns what the instance reports to the registry.
    pub fn status(&self) -> InstanceStatus {
        self.shared.reported.borrow().status.clone()
    }

    /// Says whether the instance has a healthy current generation and is not draining. Use it for a
    /// readiness endpoint.
    pub fn is_ready(&self) -> bool {
        let status = &self.shared.reported.borrow().status;
        let current = self
            .serving
            .held
            .load()
            .current
            .and_then(|current| status.of(current));
        status.presence == Presence::Serving
            && current.is_some_and(|current| current.state.is_healthy())
    }

    /// Returns the time since the registry last confirmed the assignment, or since the start if it
    /// has not. It stays under half a lease while the registry answers.
    pub fn staleness(&self) -> Duration {
        self.shared.heard_at.lock().elapsed()
    }

    /// Returns a copy of the record of recent attempts and of each subscriber's progress.
    pub fn journal(&self) -> Journal {
        self.shared.journal.lock().clone()
    }

    /// Lists each generation that is in memory, and what keeps it there.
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
