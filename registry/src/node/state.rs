//! What a node's tasks share: its settings, and whether it leads, follows or waits.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use quorate_api::{Backoff, Code, Dialer, Problem, new_secret};
use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{
    Settings,
    access::{admin_secret, has_tokens, set_admin},
    backup::{BackupError, check_whole},
    http,
    leadership::Leadership,
    store::{Store, StoreError},
};

/// How long a node stays out after a panic. Another node can take over meanwhile, and a panic that
/// recurs leaves the health check failing nearly all of the time.
pub const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(3);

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
    /// Why the node stepped down, from a panic until it leads or follows again.
    pub failure: Mutex<Option<String>>,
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
            failure: Mutex::new(None),
        }
    }

    /// Starts the leader's tasks. On a new store it creates the admin token first.
    pub async fn begin_leading(
        &self,
        store: Arc<dyn Store>,
    ) -> Result<(Arc<Leadership>, JoinSet<()>), NodeError> {
        check_whole(&*store).await?;
        if !has_tokens(&*store).await? {
            let file = self.admin_file.clone();
            let secret =
                admin_secret(&file).map_err(|cause| NodeError::AdminToken { file, cause })?;
            set_admin(&*store, &secret).await?;
            tracing::info!("the admin token is in {}", self.admin_file.display());
        }
        Ok(Leadership::start(store, &self.settings).await?)
    }

    /// Repeats [`begin_leading`](Self::begin_leading) until it succeeds.
    pub async fn persist_in_leading(
        &self,
        store: Arc<dyn Store>,
    ) -> (Arc<Leadership>, JoinSet<()>) {
        let mut backoff = Backoff::default();
        loop {
            match self.begin_leading(store.clone()).await {
                Ok(begun) => return begun,
                Err(error) => {
                    tracing::warn!("this node should lead, but cannot: {error}");
                    self.wait(error);
                }
            }
            backoff.wait().await;
        }
    }

    /// Starts to lead or to follow, which shows that the node has got over any earlier failure.
    pub fn take_up(&self, duty: Duty) {
        self.duty.store(Arc::new(duty));
        *self.failure.lock() = None;
    }

    /// Refuses calls and fails the health check, because one of the node's tasks has panicked.
    pub fn fail(&self, cause: &str) {
        let reason = format!("this node stepped down after an internal error: {cause}");
        tracing::error!("{reason}");
        self.wait(&reason);
        *self.failure.lock() = Some(reason);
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
