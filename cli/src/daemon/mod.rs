//! The life of `serve` and `router`: start, reload on SIGHUP, upgrade on SIGUSR2, drain on SIGTERM.

mod admin;
mod flags;
mod sockets;
mod upgrade;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
pub use flags::{RouterFlags, require_routes};
use prometheus::IntGauge;
use quorate_api::tls::ServerTls;
use quorate_policies::RouterName;
use quorate_registry::{node::Node, store::StoreError};
use quorate_router::{Router, Surroundings};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::DropGuard;
use tracing::{error, info};

use self::{
    sockets::Sockets,
    upgrade::{Handover, Step},
};
use crate::{globals::Globals, registry::RegistryFlags};

const STORE_RELEASE: Duration = Duration::from_secs(30);

/// What the command line asked for.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub flags: &'a RouterFlags,
    /// Under `serve`. Without it the registry is elsewhere.
    pub embedded: Option<&'a RegistryFlags>,
    pub globals: &'a Globals,
}

struct Daemon<'a> {
    launch: Launch<'a>,
    data_dir: PathBuf,
    sockets: Sockets,
    admin_tls: Option<ServerTls>,
    registry_settings: quorate_registry::Settings,
    has_routes: bool,
    metrics: prometheus::Registry,
    reload_failed: IntGauge,
    router: Arc<Router>,
    node: Option<Node>,
    admin: Option<DropGuard>,
}

/// Tells systemd, if it started this process and asked to be told.
fn notify(state: NotifyState) {
    let _ = sd_notify::notify(&[state]);
}

impl Launch<'_> {
    #[tokio::main]
    pub async fn run(self) -> Result<ExitCode> {
        // First of all, since these signals would otherwise kill the process.
        let mut hangup = signal(SignalKind::hangup())?;
        let mut upgrade = signal(SignalKind::user_defined2())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut told_to_stop = async || {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        let mut daemon = Daemon::start(self).await?;
        let succeeded = loop {
            tokio::select! {
                _ = hangup.recv() => daemon.reload(),
                _ = upgrade.recv() => if daemon.upgrade().await? { break true },
                () = told_to_stop() => break false,
                reason = daemon.router.refused(), if self.embedded.is_none() => {
                    bail!("the registry turned this router down: {reason}");
                }
            }
        };
        info!("draining");
        drop(daemon.sockets);
        tokio::select! {
            () = daemon.router.drain(succeeded) => {}
            () = told_to_stop() => info!("told again, so stopping at once"),
        }
        if let Some(node) = daemon.node {
            node.stop().await;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// A node that has just stopped holds its store until its last call has ended, so after one
    /// (`inherited`) a store in use is waited for.
    async fn start_node(
        self,
        settings: &quorate_registry::Settings,
        data_dir: &Path,
        sockets: &Sockets,
        inherited: bool,
    ) -> Result<Option<Node>> {
        let Some(flags) = self.embedded else {
            return Ok(None);
        };
        let admin = sockets.admin.local_addr()?;
        let deadline = Instant::now() + STORE_RELEASE;
        loop {
            match flags
                .start(settings.clone(), data_dir, admin, self.globals)
                .await
            {
                Err(error)
                    if inherited
                        && matches!(error.downcast_ref(), Some(StoreError::InUse(_)))
                        && Instant::now() < deadline => {}
                started => return started.map(Some),
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

impl<'a> Daemon<'a> {
    async fn start(launch: Launch<'a>) -> Result<Self> {
        let (mut predecessor, inherited) = Handover::inherit()?.unzip();
        let (settings, registry_settings) = launch.flags.load()?;
        let data_dir = settings.data_dir.clone();
        let data_dir =
            data_dir.context("name a folder for this process's state with --data-dir")?;
        settings.check()?;
        let remote = match launch.embedded {
            Some(_) => None,
            None => {
                Some(require_routes(&settings).and_then(|()| launch.globals.client_settings())?)
            }
        };
        let offset = u16::from(remote.is_some());
        let sockets = Sockets::open(&settings, offset, inherited.unwrap_or_default())?;
        let (listen, admin) = (sockets.plain.local_addr()?, sockets.admin.local_addr()?);
        let admin_tls = launch
            .embedded
            .map(|flags| flags.admin_tls(admin, launch.globals));
        let admin_tls = admin_tls.transpose()?.flatten();
        if let Some(predecessor) = &mut predecessor {
            predecessor.say(Step::Checked).await?;
            predecessor.expect(Step::Released).await?;
        }

        let node = launch
            .start_node(
                &registry_settings,
                &data_dir,
                &sockets,
                predecessor.is_some(),
            )
            .await?;
        let metrics = prometheus::Registry::new();
        let help = "1 if the last reload of the settings was refused.";
        let reload_failed = IntGauge::new("quorate_settings_reload_failed", help)?;
        metrics.register(Box::new(reload_failed.clone()))?;
        let has_routes = !settings.routes.is_empty();
        let around = Surroundings {
            name: settings
                .name
                .clone()
                .map_or_else(|| default_name(listen.port()), Ok)?,
            listeners: sockets.for_relay()?,
            data_dir: &data_dir,
            registry: node
                .as_ref()
                .map(Node::client_settings)
                .or(remote)
                .unwrap_or_default(),
            metrics: &metrics,
        };
        let mut daemon = Self {
            router: Arc::new(Router::start(settings, around)?),
            launch,
            data_dir,
            sockets,
            admin_tls,
            registry_settings,
            has_routes,
            metrics,
            reload_failed,
            node,
            admin: None,
        };
        daemon.open_admin()?;
        info!("routing on {listen}; the admin address is {admin}");
        match &mut predecessor {
            Some(predecessor) => predecessor.say(Step::Serving).await?,
            None => notify(NotifyState::Ready),
        }
        Ok(daemon)
    }

    fn open_admin(&mut self) -> Result<()> {
        let (socket, tls) = (&self.sockets.admin, self.admin_tls.clone());
        self.admin = Some(admin::serve(
            socket,
            tls,
            &self.router,
            &self.metrics,
            self.node.as_ref(),
        )?);
        Ok(())
    }

    fn reload(&mut self) {
        let reloaded = self.launch.flags.load().and_then(|(settings, registry)| {
            ensure!(
                registry == self.registry_settings,
                "[registry] cannot change in a reload: restore it, or restart the process"
            );
            if self.has_routes {
                require_routes(&settings)?;
            }
            let has_routes = !settings.routes.is_empty();
            self.router.reload(settings)?;
            self.has_routes = has_routes;
            Ok(())
        });
        self.reload_failed.set(reloaded.is_err().into());
        match reloaded {
            Ok(()) => info!("reloaded the settings"),
            Err(cause) => error!("the settings stay as they were: {cause:#}"),
        }
    }

    /// True once a successor serves. An error means that this process cannot go on either.
    async fn upgrade(&mut self) -> Result<bool> {
        let failure = match Handover::begin(&self.sockets.all()) {
            Err(failure) => failure,
            Ok((successor, mut process)) => match self.hand_over(successor).await {
                Ok(()) => {
                    let id = process.id().unwrap_or_default();
                    notify(NotifyState::MainPid(id));
                    info!("process {id} has taken over");
                    return Ok(true);
                }
                Err(failure) => {
                    process.kill().await?;
                    failure
                }
            },
        };
        if self.admin.is_none() {
            let node = self.launch.start_node(
                &self.registry_settings,
                &self.data_dir,
                &self.sockets,
                true,
            );
            self.node = node.await?;
            if let Some(node) = &self.node {
                self.router.follow(node.client_settings())?;
            }
            self.open_admin()?;
        }
        error!("the upgrade failed, so this process serves on: {failure:#}");
        Ok(false)
    }

    async fn hand_over(&mut self, mut successor: Handover) -> Result<()> {
        successor.expect(Step::Checked).await?;
        self.admin = None;
        self.router.save().await;
        if let Some(node) = self.node.take() {
            node.stop().await;
        }
        successor.say(Step::Released).await?;
        successor.expect(Step::Serving).await
    }
}

/// Stable over restarts, and different for two routers on one host.
fn default_name(port: u16) -> Result<RouterName> {
    let host = nix::unistd::gethostname()?;
    let name = format!("{}-{port}", host.display()).parse();
    name.context("this host's name will not do for the router: pass --name")
}
