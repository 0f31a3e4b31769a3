//! One registry process. It leads, passes calls on to the node that does, or says why it cannot.

mod connection;
mod dispatch;
mod election;
mod follower;
mod listener;
mod scrape;
mod state;

use std::{net::Ipv4Addr, path::PathBuf, sync::Arc};

use quorate_api::{ClientSettings, Credential, Dialer};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    Settings,
    backup::check_whole,
    store::{Embedded, Etcd, EtcdSettings, StoreError},
};
pub use listener::listen;
pub use scrape::Scraper;
pub use state::NodeError;
use state::{Duty, NodeState};

/// Where a node keeps its state.
pub enum Backing {
    Embedded(Embedded),
    Etcd {
        settings: Box<EtcdSettings>,
        /// Where the other nodes reach this one's API.
        advertise: Url,
    },
}

/// A running registry node. It stops when it is dropped.
pub struct Node {
    state: Arc<NodeState>,
    local: Url,
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

impl Node {
    /// The first leader of a new store writes the admin token to `admin_file`. A node whose etcd is
    /// down starts all the same, since the router beside it has traffic to serve.
    pub async fn start(
        backing: Backing,
        settings: Settings,
        admin_file: PathBuf,
        dialer: Dialer,
    ) -> Result<Self, NodeError> {
        let state = Arc::new(NodeState::new(settings, admin_file, dialer));
        let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
        match backing {
            Backing::Embedded(store) => {
                let (leadership, mut work) = state.begin_leading(Arc::new(store.clone())).await?;
                leadership
                    .tokens
                    .set_nodes(vec![Credential::of(&state.secret)]);
                state.duty.store(Arc::new(Duty::Leading(leadership)));
                let (state, stop) = (state.clone(), stop.clone());
                tasks.spawn(async move {
                    stop.cancelled().await;
                    state.wait("this node is stopping");
                    work.shutdown().await;
                    store.close();
                });
            }
            Backing::Etcd {
                settings,
                advertise,
            } => {
                match Etcd::open((*settings).clone()).await {
                    Ok(store) => check_whole(&store).await?,
                    Err(StoreError::Unavailable(_)) => {}
                    Err(error) => return Err(error.into()),
                }
                tasks.spawn(election::run(
                    state.clone(),
                    *settings,
                    advertise,
                    stop.clone(),
                ));
            }
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .map_err(NodeError::Loopback)?;
        let address = listener.local_addr().map_err(NodeError::Loopback)?;
        tasks.spawn(listen(
            listener,
            None,
            dispatch::routes(state.clone()),
            stop.clone(),
        ));
        let local = format!("http://{address}").parse().expect("a valid URL");
        Ok(Self {
            state,
            local,
            stop,
            tasks,
        })
    }

    /// The API and its OpenAPI document.
    pub fn routes(&self) -> axum::Router {
        dispatch::routes(self.state.clone())
    }

    /// Reads this node's metrics.
    pub fn scraper(&self) -> Scraper {
        Scraper(self.state.clone())
    }

    /// How the router in the same process reaches this node. It gets a router's token, and a port on
    /// loopback so that it needs no certificate.
    pub fn client_settings(&self) -> ClientSettings {
        ClientSettings {
            urls: vec![self.local.clone()],
            token: self.state.secret.clone(),
            ..ClientSettings::default()
        }
    }

    /// Ends the calls under way, and hands over the lead or the data folder.
    pub async fn stop(mut self) {
        self.stop.cancel();
        while self.tasks.join_next().await.is_some() {}
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.stop.cancel();
        self.state.wait("this node is stopping");
    }
}
