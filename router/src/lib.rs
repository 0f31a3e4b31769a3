//! The data plane of quorate: routes each request to an instance that holds its generation.
//!
//! Requests run on the [`relay`]'s threads. The feed, health checks and exports run on the runtime
//! that starts the [`Router`].

mod explain;
mod feed;
mod health;
mod hops;
mod metrics;
mod proxy;
pub mod relay;
mod routes;
mod saved;
mod settings;
pub mod stderr;
mod table;
mod trace;

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::SystemTime,
};

use arc_swap::ArcSwap;
pub use explain::{Explanation, Question};
use parking_lot::Mutex;
use quorate_api::{Client, ClientError, ClientSettings};
use quorate_policies::values::{BootId, RouterName};
pub use settings::{Network, RouteSettings, Settings, SettingsError};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
pub use trace::{AttemptEntry, Entry};

use crate::{
    metrics::Metrics,
    proxy::{Proxy, Rules},
    relay::{Listener, Relay},
    saved::SavedTable,
    table::Table,
    trace::RequestRecorder,
};

/// What a router is given besides its settings.
pub struct StartOptions<'a> {
    pub name: RouterName,
    pub listeners: Vec<Listener>,
    pub data_dir: &'a Path,
    pub registry: ClientSettings,
    pub metrics: &'a prometheus::Registry,
}

pub struct Router {
    core: Arc<Core>,
    relay: Relay,
    draining: AtomicBool,
    stop: CancellationToken,
}

/// What the router's background tasks share.
struct Core {
    name: RouterName,
    boot: BootId,
    registry: ArcSwap<(Client, ClientSettings)>,
    proxy: Arc<Proxy>,
    table: Mutex<Table>,
    saved: SavedTable,
    /// When the registry last confirmed that the table is current.
    confirmed: Mutex<SystemTime>,
    /// True once the router has had a table for every routed config.
    ready: AtomicBool,
    refused: watch::Sender<Option<String>>,
    table_changed: Notify,
    table_amended: Notify,
    routes_changed: Notify,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("cannot write in {0:?}: pass a --data-dir that this user may write in")]
    DataDir(PathBuf, #[source] io::Error),
    #[error("cannot start the proxy's threads")]
    Relay(#[source] io::Error),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
}

impl Router {
    /// Serves at once from a saved table, if there is one. Needs a tokio runtime.
    pub fn start(settings: Settings, start: StartOptions) -> Result<Self, StartError> {
        let options = settings.check()?;
        let threads = settings
            .threads
            .or(std::thread::available_parallelism().ok());
        let threads = threads.map_or(1, usize::from);
        let metrics = Arc::new(Metrics::new(start.metrics)?);
        let saved = SavedTable::open(start.data_dir)
            .map_err(|error| StartError::DataDir(start.data_dir.to_owned(), error))?;
        let recorder = RequestRecorder::new(threads, metrics.clone());
        recorder.configure(&settings)?;
        let mut table = Table::new(metrics.clone());
        let rules = Rules::new(settings, options.client_tls.clone(), &mut table);
        let core = Arc::new(Core {
            name: start.name,
            boot: rand::random::<u64>().into(),
            registry: ArcSwap::from_pointee((Client::new(start.registry.clone())?, start.registry)),
            proxy: Arc::new(Proxy {
                rules: ArcSwap::from_pointee(rules),
                metrics,
                recorder,
            }),
            table: Mutex::new(table),
            saved,
            confirmed: Mutex::new(SystemTime::now()),
            ready: AtomicBool::new(false),
            refused: watch::Sender::new(None),
            table_changed: Notify::new(),
            table_amended: Notify::new(),
            routes_changed: Notify::new(),
        });
        if let Some((table, confirmed)) = core.saved.load()
            && let Err(mismatch) = core.apply(table, confirmed)
        {
            tracing::warn!("ignoring the saved table: {mismatch}");
        }
        let relay = Relay::start(core.proxy.clone(), start.listeners, threads, options);
        let relay = relay.map_err(StartError::Relay)?;
        let stop = CancellationToken::new();
        let tasks = futures::future::join3(
            core.clone().follow(),
            core.clone().keep_saved(),
            core.clone()
                .check_health(relay.descriptors_for_health_checks()),
        );
        tokio::spawn(stop.clone().run_until_cancelled_owned(tasks));
        Ok(Self {
            core,
            relay,
            draining: AtomicBool::new(false),
            stop,
        })
    }

    /// Returns the `/v1/explain` routes, for the admin address.
    pub fn admin(&self) -> axum::Router {
        explain::routes(self.core.clone())
    }

    /// Returns the reason why a balancer should not send this router traffic, if there is one.
    pub fn unready(&self) -> Option<&'static str> {
        if self.draining.load(Relaxed) {
            return Some("draining");
        }
        (!self.core.ready.load(Relaxed)).then_some("no routing table yet")
    }

    /// Completes, with the reason, if the registry turns the router down before it has any table.
    pub async fn refused(&self) -> String {
        let mut refused = self.core.refused.subscribe();
        let reason = refused.wait_for(Option::is_some).await;
        reason
            .ok()
            .and_then(|reason| reason.clone())
            .unwrap_or_default()
    }

    /// Brings the gauges up to date; call it before a scrape.
    pub fn measure(&self) {
        let metrics = &self.core.proxy.metrics;
        let age = self.core.confirmed.lock().elapsed().unwrap_or_default();
        metrics.feed_age.set(age.as_secs_f64());
        metrics.connections.set(self.relay.connections() as i64);
    }

    /// Applies all of `settings` or none. Requests in progress finish under the old ones.
    pub fn reload(&self, settings: Settings) -> Result<(), SettingsError> {
        let proxy = &self.core.proxy;
        proxy.rules.load().settings.check_successor(&settings)?;
        let options = settings.check()?;
        proxy.recorder.configure(&settings)?;
        let rules = Rules::new(
            settings,
            options.client_tls.clone(),
            &mut self.core.table.lock(),
        );
        proxy.rules.store(Arc::new(rules));
        self.relay.update(options);
        // Open connections were verified under the old authorities.
        for config_table in self.core.table.lock().configs.values() {
            let upstreams = config_table.entries().map(|entry| &entry.instance.upstream);
            upstreams
                .filter(|upstream| upstream.address().tls)
                .for_each(|upstream| upstream.close_pooled());
        }
        self.core.routes_changed.notify_one();
        Ok(())
    }

    /// Follows the registry at another address, or with another token, from the next call on.
    pub fn follow(&self, registry: ClientSettings) -> Result<(), ClientError> {
        let client = Client::new(registry.clone())?;
        self.core.registry.store(Arc::new((client, registry)));
        Ok(())
    }

    /// Writes the table to the data folder now.
    pub async fn save(&self) {
        self.core.save().await;
    }

    /// Fails readiness, and returns once every request has ended or the deadline has passed.
    /// With a `successor` on the same sockets, no balancer needs time to notice.
    pub async fn drain(&self, successor: bool) {
        self.draining.store(!successor, Relaxed);
        let rules = self.core.proxy.rules.load_full();
        if successor {
            // The successor reports under the same name, so this process stops reporting to the
            // registry.
            self.stop.cancel();
        } else {
            tokio::time::sleep(rules.settings.drain_delay.duration()).await;
        }
        let cut = self.relay.drain(rules.settings.drain.duration()).await;
        if cut > 0 {
            tracing::warn!("closed {cut} connections that were still open at the drain deadline");
        }
        self.stop.cancel();
        if !successor {
            tokio::join!(self.core.leave(), self.core.save());
        }
        self.core.proxy.recorder.close().await;
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
