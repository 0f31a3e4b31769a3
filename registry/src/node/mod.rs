//! One registry process. It leads, passes calls on to the node that does, or says why it cannot.

mod connection;
mod dispatch;
mod election;
mod follower;
mod listener;
mod monitor;
mod paced_body;
mod state;
#[cfg(test)]
mod tests;

use std::{net::Ipv4Addr, panic::AssertUnwindSafe, path::PathBuf, sync::Arc};

use futures::{FutureExt, TryFutureExt};
use quorate_api::{ClientSettings, Credential, Dialer};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    Settings,
    backup::check_whole,
    leadership::{Leadership, first_panic},
    store::{Embedded, Etcd, EtcdSettings, StoreError},
};
pub use listener::listen;
pub use monitor::Monitor;
pub use state::NodeError;
use state::{Duty, NodeState, PAUSE_AFTER_PANIC};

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
                let begun = state.begin_leading(Arc::new(store.clone())).await?;
                let work = take_lead(&state, begun);
                tasks.spawn(lead_alone(state.clone(), store, work, stop.clone()));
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
                let run = election::run(state.clone(), *settings, advertise, stop.clone());
                let state = state.clone();
                // The lease then runs out by itself, and only a restart brings this node back.
                let give_up = move |_| state.fail("the task that takes part in elections panicked");
                tasks.spawn(AssertUnwindSafe(run).catch_unwind().unwrap_or_else(give_up));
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

    /// Reads this node's metrics and health.
    pub fn monitor(&self) -> Monitor {
        Monitor(self.state.clone())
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

/// Makes the only node of an embedded store answer calls, and returns the leader's tasks.
fn take_lead(
    state: &NodeState,
    (leadership, tasks): (Arc<Leadership>, JoinSet<()>),
) -> JoinSet<()> {
    let own = Credential::of(&state.secret);
    leadership.tokens.set_nodes(vec![own]);
    state.take_up(Duty::Leading(leadership));
    tasks
}

/// Watches the leader's tasks until `stop`. After a panic it leads again from what is stored.
async fn lead_alone(
    state: Arc<NodeState>,
    store: Embedded,
    mut tasks: JoinSet<()>,
    stop: CancellationToken,
) {
    let watch = async {
        loop {
            state.fail(&first_panic(&mut tasks).await);
            tokio::time::sleep(PAUSE_AFTER_PANIC).await;
            let begun = state.persist_in_leading(Arc::new(store.clone())).await;
            tasks = take_lead(&state, begun);
        }
    };
    stop.run_until_cancelled(watch).await;
    state.wait("this node is stopping");
    tasks.shutdown().await;
    store.close();
}
