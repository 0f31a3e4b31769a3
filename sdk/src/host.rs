//! How a bundle becomes something that executes requests. This is the one part that differs between
//! a program that links the SDK and the agent's modes.

use std::{path::Path, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use quorate_policies::protocol::Exit;
use tokio_util::sync::CancellationToken;

use crate::{
    Bundle, Fault, Stage, attempt::blocking, driver::Reporter, fault::reportable, machine::Outcome,
    usage::Holds,
};

/// Any error, as a load function, a health check or a subscriber returns it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Turns bundles into something that executes requests.
///
/// [`Loader`] is the host that keeps each generation as a value, and most programs need no other.
/// The agent's modes are hosts that start or reload processes.
pub trait Host: Send + Sync + 'static {
    /// What a [`Snapshot`](crate::Snapshot) gives access to.
    type Config: Send + Sync + 'static;

    /// Validates a verified bundle, without disturbing what is being served.
    fn load(&self, bundle: &Bundle) -> impl Future<Output = Result<Self::Config, Fault>> + Send;

    /// Brings a generation up, calls [`Tenure::ready`], and returns after [`Tenure::ended`]. The
    /// future is dropped if the attempt is cancelled. That never happens on an instance that holds
    /// only one generation at a time.
    fn run(
        &self,
        config: &Self::Config,
        tenure: &Tenure,
    ) -> impl Future<Output = Result<(), Fault>> + Send;

    /// Says whether the host still uses a generation's folder, which is then kept even though the
    /// generation is no longer assigned.
    fn needs(&self, _folder: &Path) -> bool {
        false
    }
}

/// One generation's time in service. Through it, [`Host::run`] reports how the generation is doing
/// and learns when to stop it.
pub struct Tenure {
    pub(crate) bundle: Bundle,
    pub(crate) reporter: Reporter,
    pub(crate) withdrawn: CancellationToken,
    /// Cancelled when the last snapshot is dropped.
    pub(crate) released: CancellationToken,
    pub(crate) holds: Arc<Holds>,
    pub(crate) drain_timeout: Duration,
}

impl Tenure {
    /// Returns the generation's files.
    pub fn bundle(&self) -> &Bundle {
        &self.bundle
    }

    /// Commits the generation: the fence admits requests to it, and its health window starts.
    pub fn ready(&self) {
        self.reporter.send(Outcome::Ready);
    }

    /// Reports the result of a health check. A failure withdraws the ACK, and the health window
    /// starts over at the next success.
    pub fn health(&self, health: Result<(), String>) {
        self.reporter.send(match health {
            Ok(()) => Outcome::Healthy,
            Err(why) => Outcome::Unhealthy(reportable(&why, self.bundle.secrets())),
        });
    }

    /// Counts an exit of the application, or of one of its workers, that nobody asked for.
    pub fn exited(&self, exit: Exit, cause: &str) {
        let cause = reportable(cause, self.bundle.secrets());
        tracing::warn!(generation = %self.bundle.generation(), "{cause}");
        self.reporter.send(Outcome::Exited(exit, cause));
    }

    /// Ends the generation's standby, if it is on one, once it has had no request for `limit`.
    /// A host whose profile has `stops_predecessor` calls this at intervals.
    pub fn check_idle(&self, limit: Duration) {
        let is_idle = self.holds.idle_for() >= limit;
        self.reporter.send(Outcome::Idle(is_idle));
    }

    /// Shows `warnings` in `quorate status` while the generation is in service, in place of any
    /// that were given before.
    pub fn warn<'a>(&self, warnings: impl IntoIterator<Item = &'a str>) {
        let (generation, secrets) = (self.bundle.generation(), self.bundle.secrets());
        let warnings = warnings.into_iter().map(|text| reportable(text, secrets));
        let warnings = warnings.inspect(|text| tracing::warn!(%generation, "{text}"));
        self.reporter.send(Outcome::Warnings(warnings.collect()));
    }

    /// Completes when the generation is withdrawn from an instance that is not leaving.
    pub async fn displaced(&self) {
        self.withdrawn.cancelled().await;
        if self.is_leaving() {
            std::future::pending().await
        }
    }

    /// Completes when the generation is withdrawn and its last request has ended.
    pub fn released(&self) -> impl Future<Output = ()> + use<> {
        self.released.clone().cancelled_owned()
    }

    /// Waits until the generation is withdrawn. If the instance is leaving, it also waits for
    /// `work`, for as long as requests get to finish.
    pub async fn before_leaving(&self, work: impl Future) {
        self.withdrawn.cancelled().await;
        if self.is_leaving() {
            let _ = tokio::time::timeout(self.drain_timeout, work).await;
        }
    }

    fn is_leaving(&self) -> bool {
        self.reporter.shared.leaving.is_cancelled()
    }

    /// Waits until the generation is withdrawn and its requests have finished or run out of time.
    pub async fn ended(&self) {
        self.withdrawn.cancelled().await;
        let settings = &self.reporter.shared.settings;
        let keeps_requests_waiting = settings.profile.is_in_place()
            && settings.profile.address.is_some()
            && !self.is_leaving();
        let limit = match keeps_requests_waiting {
            true => self.drain_timeout.min(settings.switch_timeout),
            false => self.drain_timeout,
        };
        if tokio::time::timeout(limit, self.released.cancelled())
            .await
            .is_err()
        {
            tracing::warn!(generation = %self.bundle.generation(), "still in use at the drain deadline");
        }
    }
}

type Load<T> = dyn Fn(&Bundle) -> Result<T, BoxError> + Send + Sync;
type Probe<T> = dyn Fn(&T) -> BoxFuture<'_, Result<(), BoxError>> + Send + Sync;

/// Hosts generations as values in this process. [`Instance::start`](crate::Instance::start) makes
/// one by itself; make your own to add a health check.
///
/// ```
/// use std::time::Duration;
///
/// use quorate_sdk::Loader;
/// use tokio::net::TcpStream;
///
/// #[derive(serde::Deserialize)]
/// struct Config {
///     database: String,
/// }
///
/// let host = Loader::<Config>::new(|bundle| Ok(bundle.json("app.json")?)).probe(
///     Duration::from_secs(1),
///     |config| {
///         Box::pin(async move {
///             TcpStream::connect(&config.database).await?;
///             Ok(())
///         })
///     },
/// );
/// // Give `host` to `Instance::with_host`.
/// ```
pub struct Loader<T> {
    load: Arc<Load<T>>,
    probe: Option<(Duration, Box<Probe<T>>)>,
}

impl<T> Loader<T> {
    /// Makes a host that calls `load` to parse and validate each bundle. `load` may block, and its
    /// error rejects the generation.
    pub fn new(load: impl Fn(&Bundle) -> Result<T, BoxError> + Send + Sync + 'static) -> Self {
        Self {
            load: Arc::new(load),
            probe: None,
        }
    }

    /// Checks each generation before it is applied and at this interval after. A check that
    /// outlasts the interval has failed. Without one, a generation that loads is healthy.
    #[must_use]
    pub fn probe(
        mut self,
        interval: Duration,
        probe: impl Fn(&T) -> BoxFuture<'_, Result<(), BoxError>> + Send + Sync + 'static,
    ) -> Self {
        self.probe = Some((interval, Box::new(probe)));
        self
    }
}

impl<T: Send + Sync + 'static> Host for Loader<T> {
    type Config = T;

    async fn load(&self, bundle: &Bundle) -> Result<T, Fault> {
        let (load, bundle) = (self.load.clone(), bundle.clone());
        blocking(Stage::Validate, move || {
            load(&bundle).map_err(|error| match error.downcast::<Fault>() {
                Ok(fault) => *fault,
                Err(error) => Fault::of(Stage::Validate, "load_failed", &*error),
            })
        })
        .await
    }

    async fn run(&self, config: &T, tenure: &Tenure) -> Result<(), Fault> {
        let Some((interval, probe)) = &self.probe else {
            tenure.ready();
            tenure.ended().await;
            return Ok(());
        };
        let check = async || match tokio::time::timeout(*interval, probe(config)).await {
            Ok(health) => health.map_err(|error| error.to_string()),
            Err(_) => Err("the health check timed out".to_owned()),
        };
        let watch = async {
            check()
                .await
                .map_err(|why| Fault::new(Stage::Health, "unhealthy", why).crash())?;
            tenure.ready();
            loop {
                tokio::time::sleep(*interval).await;
                tenure.health(check().await);
            }
        };
        tokio::select! {
            failed = watch => failed,
            () = tenure.ended() => Ok(()),
        }
    }
}
