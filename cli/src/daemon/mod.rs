//! The life of `serve` and `router`: start, reload on SIGHUP, upgrade on SIGUSR2, drain on SIGTERM.

mod admin;
mod flags;
mod running;
mod sockets;
mod upgrade;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use flags::WatchedRoutes;
pub use flags::{RouterFlags, require_routes};
use quorate_registry::{node::Node, store::StoreError};
pub use sockets::listen;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use self::{running::Daemon, sockets::Sockets};
use crate::{globals::Globals, registry::RegistryFlags, stop::StopSignals};

/// How long a stopped node may take to let go of its store.
const STORE_RELEASE: Duration = Duration::from_secs(30);

/// What the command line asked for.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub flags: &'a RouterFlags,
    /// The flags of the registry that `serve` runs in this process. `router` has none, and follows
    /// a registry elsewhere.
    pub embedded: Option<&'a RegistryFlags>,
    pub globals: &'a Globals,
}

impl Launch<'_> {
    #[tokio::main]
    pub async fn run(self) -> Result<()> {
        // These signals are caught first of all, since until then they kill the process.
        let mut hangup = signal(SignalKind::hangup())?;
        let mut upgrade = signal(SignalKind::user_defined2())?;
        let mut stop = StopSignals::catch()?;
        let mut watched = tokio::select! {
            watched = self.flags.watch_routes() => watched?,
            () = stop.next() => return Ok(()),
        };
        let mut daemon = Daemon::start(self, watched.clone()).await?;
        let has_successor = loop {
            tokio::select! {
                _ = hangup.recv() => daemon.reload(),
                () = next_change(&mut watched) => daemon.reload(),
                _ = upgrade.recv() => if daemon.upgrade().await? { break true },
                () = stop.next() => break false,
                reason = daemon.router.refused(), if self.embedded.is_none() => {
                    bail!("the registry turned this router down: {reason}");
                }
            }
        };
        info!("draining");
        drop(daemon.sockets);
        tokio::select! {
            () = daemon.router.drain(has_successor) => {}
            () = stop.next() => info!("told again, so stopping at once"),
        }
        if let Some(node) = daemon.node {
            node.stop().await;
        }
        Ok(())
    }

    /// Under `serve`, starts the registry. A node that has just stopped holds its store until its
    /// last call has ended, so with `follows_another` a store in use is waited for.
    async fn start_node(
        self,
        settings: &quorate_registry::Settings,
        data_dir: &Path,
        sockets: &Sockets,
        follows_another: bool,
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
                    if follows_another
                        && matches!(error.downcast_ref(), Some(StoreError::InUse(_)))
                        && Instant::now() < deadline => {}
                started => return started.map(Some),
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

async fn next_change(routes: &mut Option<WatchedRoutes>) {
    if let Some(routes) = routes
        && routes.changed().await.is_ok()
    {
        return;
    }
    std::future::pending().await
}
