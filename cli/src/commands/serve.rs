//! `quorate serve`: the registry and its promoter.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use axum::routing::get;
use quorate_registry::{Settings, node::listen};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use crate::{globals::Globals, registry::RegistryFlags};

/// Runs a router, the registry and the promoter in one process
#[derive(clap::Args)]
pub struct Serve {
    /// Holds the store and admin.token
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Serves the API, health and metrics
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9080")]
    admin: SocketAddr,
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    #[arg(long, value_name = "CONFIG")]
    route: Vec<String>,
    #[command(flatten)]
    registry: RegistryFlags,
}

impl Serve {
    #[tokio::main]
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let tls = self.registry.admin_tls(self.admin, globals)?;
        let listener = TcpListener::bind(self.admin).await;
        let listener = listener
            .with_context(|| format!("cannot listen on {}: choose another --admin", self.admin))?;
        let admin = listener.local_addr()?;
        let node = self
            .registry
            .start(Settings::default(), &self.data_dir, admin, globals)
            .await?;
        let routes = node
            .routes()
            .route("/healthz", get("ok"))
            .route("/readyz", get("ok"));
        tokio::spawn(listen(listener, tls, routes, CancellationToken::new()));
        signal(SignalKind::terminate())?.recv().await;
        node.stop().await;
        Ok(ExitCode::SUCCESS)
    }
}
