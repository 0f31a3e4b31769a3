//! What a node's tasks share: its settings, and whether it leads, follows or waits.

use std::{io, path::PathBuf, sync::Arc};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use quorate_api::{Code, Dialer, Problem, new_secret};
use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    Settings,
    access::{Tokens, admin_secret, set_admin},
    backup::{BackupError, check_whole},
    http,
    leadership::Leadership,
    store::{Store, StoreError},
};

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("cannot keep the admin token in {}: {cause}", file.display())]
    AdminToken { file: PathBuf, cause: io::Error },
    #[error("cannot listen on loopback: {0}")]
    Loopback(io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Restore(#[from] BackupError),
}

pub struct NodeState {
    settings: Settings,
    admin_file: PathBuf,
    /// This process's own token, for its router and for the calls that it passes on. The leader
    /// knows its hash for as long as this process takes part in the election.
    pub secret: String,
    /// Connects to the leader while this node follows.
    pub dialer: Dialer,
    pub api: axum::Router,
    pub duty: ArcSwap<Duty>,
    /// The time from which another node may have taken this one's place. An embedded store has none.
    pub lease_ends: Mutex<Option<Instant>>,
}

/// What a node does with the API calls that it gets.
pub enum Duty {
    /// It answers them.
    Leading(Arc<Leadership>),
    /// It passes them on to `leader`, until `ended` fires.
    Following {
        leader: Url,
        ended: CancellationToken,
    },
    /// It refuses them, for this reason.
    Waiting(String),
}

impl NodeState {
    pub fn new(settings: Settings, admin_file: PathBuf, dialer: Dialer) -> Self {
        Self {
            settings,
            admin_file,
            secret: new_secret(),
            dialer,
            api: http::api().0,
            duty: ArcSwap::from_pointee(Duty::Waiting("this node is starting".to_owned())),
            lease_ends: Mutex::new(None),
        }
    }

    /// Starts the leader's tasks. On a new store it creates the admin token first.
    pub async fn begin_leading(
        &self,
        store: Arc<dyn Store>,
    ) -> Result<(Arc<Leadership>, JoinSet<()>), NodeError> {
        check_whole(&*store).await?;
        let mut tokens = Tokens::load(store.clone()).await?;
        if tokens.is_empty() {
            let file = self.admin_file.clone();
            let secret =
                admin_secret(&file).map_err(|cause| NodeError::AdminToken { file, cause })?;
            set_admin(&*store, &secret).await?;
            tracing::info!("the admin token is in {}", self.admin_file.display());
            tokens = Tokens::load(store.clone()).await?;
        }
        Ok(Leadership::start(store, tokens, &self.settings))
    }

    /// Refuses calls with `reason` until the node has another duty.
    pub fn wait(&self, reason: impl ToString) {
        self.duty.store(Arc::new(Duty::Waiting(reason.to_string())));
    }

    pub fn lease_has_ended(&self) -> bool {
        self.lease_ends
            .lock()
            .is_some_and(|end| Instant::now() >= end)
    }
}

pub fn no_leader(reason: &str) -> Problem {
    let detail = format!("the registry has no leader, so nothing can change for now: {reason}");
    Problem::new(Code::NoLeader, detail)
}
