//! Library mode: the program runs once, and a library inside it holds each generation as a value.
//!
//! [`holdings`] records what the program's processes should hold and what they do hold. [`socket`]
//! keeps each process in step with that, and [`program`] keeps the program running.

mod holdings;
mod program;
mod socket;

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::http::{HeaderName, HeaderValue, StatusCode};
use quorate_policies::values::Address;
use quorate_router::relay::{ClientTls, Edit, probe};
use quorate_sdk::{Bundle, Fault, Host, Instance, Stage, Tenure};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use self::holdings::{Holdings, Mishap, Offer, snapshot_id};
use crate::{
    AppSettings, Error, LibrarySettings, Program,
    app::{App, PROBE_TIMEOUT, never_healthy},
    exec::port::{self, Port},
    workers::WorkerMonitor,
};

/// The gate names a request's snapshot in this header. The library answers in it with the snapshot
/// that it pinned, or with [`REFUSED`].
pub const SNAPSHOT: HeaderName = HeaderName::from_static("x-config-snapshot");
pub const REFUSED: &str = "refused";

/// `quorate status` says what the agent is waiting for once a load has taken this long.
const EXPLAIN_AFTER: Duration = Duration::from_secs(5);

/// Has the program's library load and drop generations, as the update machine directs.
#[derive(Clone)]
pub struct Library {
    app: Arc<AppSettings>,
    settings: Arc<LibrarySettings>,
    holdings: Arc<Holdings>,
    /// The port of a program that the agent starts.
    port: Arc<Port>,
    /// Where the program listens, unless it serves no requests.
    address: Option<Address>,
    has_seen_fence: Arc<AtomicBool>,
}

impl Library {
    pub fn new(
        app: Arc<AppSettings>,
        settings: LibrarySettings,
        has_gate: bool,
    ) -> Result<Self, Error> {
        let port = Arc::new(Port::claim()?);
        let address = match &settings.program {
            Program::Started { .. } => {
                (has_gate || app.health_path.is_some()).then(|| port.address())
            }
            Program::Sidecar { upstream } => upstream.clone(),
        };
        Ok(Self {
            app,
            settings: Arc::new(settings),
            holdings: Arc::default(),
            port,
            address,
            has_seen_fence: Arc::default(),
        })
    }

    /// Opens the socket and starts the program. The returned task stops the program after `stop`.
    /// Call this once `instance` has locked its data folder.
    pub fn start(
        self,
        instance: Instance<App>,
        data_dir: &Path,
        stop: CancellationToken,
    ) -> Result<JoinHandle<()>, Error> {
        let path = self.settings.socket.clone();
        let path = std::path::absolute(path.unwrap_or(data_dir.join("library.sock")))?;
        let listener = socket::bind(&path, self.app.access)?;
        let holdings = self.holdings.clone();
        tokio::spawn(socket::serve(listener, holdings.clone()));
        tokio::spawn(async move {
            let mut leading = None;
            loop {
                leading = instance.leading_other_than(leading).await;
                holdings.lead_with(leading);
            }
        });
        Ok(tokio::spawn(program::supervise(self, path, stop)))
    }

    /// Waits until every process has loaded the generation, and the program answers.
    async fn come_up(&self, app: &App, offer: &Offer, tenure: &Tenure) -> Result<(), Fault> {
        let limit = self.app.start_timeout;
        let explain = async {
            sleep(EXPLAIN_AFTER.min(limit / 2)).await;
            tenure.health(Err(offer.hindrance().1));
            std::future::pending().await
        };
        let loaded = tokio::select! {
            loaded = timeout(limit, offer.loaded()) => loaded,
            never = explain => never,
        };
        loaded.map_err(|_| {
            let (code, why) = offer.hindrance();
            Fault::new(Stage::Apply, code, format!("after {limit:?}, {why}"))
        })??;
        let Some(address) = &self.address else {
            return Ok(());
        };
        app.wait_until_healthy(Some(address)).await?;
        if !self.has_seen_fence.load(Relaxed) {
            let fence = app.wait_for(|| self.check_fence(address)).await;
            fence.map_err(never_healthy)??;
            if let Program::Started {
                is_private: true, ..
            } = self.settings.program
            {
                port::check_private(address.port).await?;
            }
            self.has_seen_fence.store(true, Relaxed);
        }
        Ok(())
    }

    /// Asks for a snapshot that nobody holds, which the library must refuse. The outer error means
    /// that the program has not answered yet.
    async fn check_fence(&self, address: &Address) -> Result<Result<(), Fault>, String> {
        let path = self.app.health_path.as_deref().unwrap_or("/.quorate/ping");
        let (nothing, tls) = (HeaderValue::from_static("none"), ClientTls::default());
        let stamp = [Edit::set(SNAPSHOT, &nothing)];
        match timeout(PROBE_TIMEOUT, probe(address, &tls, Some(path), &stamp)).await {
            Ok(Ok(Some(status))) if status != StatusCode::MISDIRECTED_REQUEST => {
                let message = format!(
                    "GET {path} got {status} without passing the library: wrap the whole \
                     application in its middleware, or name a path that it wraps with --health"
                );
                Ok(Err(Fault::new(Stage::Apply, "no_middleware", message)))
            }
            // A server that speaks only gRPC closes the connection. Its echoes are still checked.
            Ok(_) => Ok(Ok(())),
            Err(_) => Err(format!("{address} does not answer")),
        }
    }
}

impl Host for Library {
    type Config = App;

    async fn load(&self, bundle: &Bundle) -> Result<App, Fault> {
        let mut app = App::open(bundle, &self.app).await?;
        app.snapshot_id = HeaderValue::try_from(snapshot_id(bundle)).ok();
        app.folder.write_secrets(self.app.access)?;
        app.validate().await?;
        Ok(app)
    }

    async fn run(&self, app: &App, tenure: &Tenure) -> Result<(), Fault> {
        app.folder.check().await?;
        let (offer, mishaps) = self.holdings.offer(&app.folder);
        let watch = |_| async {
            tenure.check_idle(self.settings.predecessor_idle);
            Ok(offer.check())
        };
        let serve = async {
            self.come_up(app, &offer, tenure).await?;
            // The processes belong to no one generation, so `program` watches them.
            let no_workers = WorkerMonitor::new(None, None);
            app.serve(tenure, self.address.as_ref(), no_workers, watch)
                .await
        };
        tokio::select! {
            served = serve => served,
            fault = count_exits(mishaps, tenure) => Err(fault),
        }
    }
}

/// Counts the exits that this generation is held to account for, until the program itself ends.
async fn count_exits(mut mishaps: UnboundedReceiver<Mishap>, tenure: &Tenure) -> Fault {
    while let Some(mishap) = mishaps.recv().await {
        match mishap {
            Mishap::Exited(exit, cause) => tenure.exited(exit, &cause),
            Mishap::Failed(fault) => return fault.crash(),
        }
    }
    std::future::pending().await
}
