//! One registry process. It leads, passes calls on to the node that does, or says why it cannot.

mod campaign;
mod cancel;
mod connection;
mod follower;
mod later;
mod listener;
mod scrape;

use std::{
    io,
    net::Ipv4Addr,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use arc_swap::ArcSwap;
use axum::{
    Json,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use futures::FutureExt;
use parking_lot::Mutex;
use quorate_api::{ClientSettings, Code, Credential, Dialer, Problem, new_secret};
use tokio::{net::TcpListener, task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use url::Url;

use crate::{
    Settings,
    access::{Tokens, admin_secret, set_admin},
    backup::{BackupError, check_whole},
    http::{self, extract::Refused},
    store::{Embedded, Etcd, EtcdSettings, Store, StoreError},
    term::Term,
};
pub(crate) use cancel::unless_cancelled;
pub(crate) use later::Later;
pub use listener::listen;
pub use scrape::Scraper;

/// Where a node keeps its state.
pub enum Backing {
    Embedded(Embedded),
    Etcd {
        settings: Box<EtcdSettings>,
        /// Where the other nodes reach this one's API.
        advertise: Url,
    },
}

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

/// Stops when dropped.
pub struct Node {
    shared: Arc<Shared>,
    local: Url,
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

struct Shared {
    settings: Settings,
    admin_file: PathBuf,
    /// Known to the leader by its hash while this process lives.
    secret: String,
    /// Reaches the leader.
    dialer: Dialer,
    api: axum::Router,
    duty: ArcSwap<Duty>,
    /// When another node may have taken this one's place. Never, on an embedded store.
    lease_ends: Mutex<Option<Instant>>,
}

enum Duty {
    Leading(Arc<Term>),
    Following {
        leader: Url,
        ended: CancellationToken,
    },
    /// With the reason.
    Waiting(String),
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
        let shared = Arc::new(Shared {
            settings,
            admin_file,
            secret: new_secret(),
            dialer,
            api: http::api().0,
            duty: ArcSwap::from_pointee(Duty::Waiting("this node is starting".to_owned())),
            lease_ends: Mutex::new(None),
        });
        let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
        match backing {
            Backing::Embedded(store) => {
                let (term, mut chores) = shared.begin_term(Arc::new(store.clone())).await?;
                term.tokens.set_nodes(vec![Credential::of(&shared.secret)]);
                shared.duty.store(Arc::new(Duty::Leading(term)));
                let (shared, stop) = (shared.clone(), stop.clone());
                tasks.spawn(async move {
                    stop.cancelled().await;
                    shared.wait("this node is stopping");
                    chores.shutdown().await;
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
                tasks.spawn(campaign::run(
                    shared.clone(),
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
        tasks.spawn(listen(listener, None, shared.routes(), stop.clone()));
        let local = format!("http://{address}").parse().expect("a valid URL");
        Ok(Self {
            shared,
            local,
            stop,
            tasks,
        })
    }

    /// The API and its OpenAPI document.
    pub fn routes(&self) -> axum::Router {
        self.shared.routes()
    }

    /// For the router in the same process: a router's token, and a port on loopback, so that it
    /// needs no certificate.
    pub fn client_settings(&self) -> ClientSettings {
        ClientSettings {
            urls: vec![self.local.clone()],
            token: self.shared.secret.clone(),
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
        self.shared.wait("this node is stopping");
    }
}

impl Shared {
    fn routes(self: &Arc<Self>) -> axum::Router {
        static DOCUMENT: OnceLock<utoipa::openapi::OpenApi> = OnceLock::new();
        axum::Router::new()
            .route(
                "/openapi.json",
                get(async || Json(DOCUMENT.get_or_init(|| http::api().1))),
            )
            .fallback(any(dispatch))
            .with_state(self.clone())
    }

    async fn begin_term(
        &self,
        store: Arc<dyn Store>,
    ) -> Result<(Arc<Term>, JoinSet<()>), NodeError> {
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
        Ok(Term::start(store, tokens, &self.settings))
    }

    fn wait(&self, reason: impl ToString) {
        self.duty.store(Arc::new(Duty::Waiting(reason.to_string())));
    }

    fn lease_has_ended(&self) -> bool {
        self.lease_ends
            .lock()
            .is_some_and(|end| Instant::now() >= end)
    }

    async fn answer(self: Arc<Self>, term: Arc<Term>, mut request: Request) -> Response {
        let ended = term.ended.clone();
        request.extensions_mut().insert(term);
        let call = self.api.clone().oneshot(request).map(|Ok(answer)| answer);
        let mut response = unless_cancelled(ended, leader_changed, call).await;
        match Later::take(&mut response) {
            Some(answer) => {
                Later::new(answer.map(move |answer| self.vouch(answer))).into_response()
            }
            None => self.vouch(response),
        }
    }

    /// A process that was paused may have an answer ready before it has noticed anything.
    fn vouch(&self, response: Response) -> Response {
        if self.lease_has_ended() {
            return Refused(leader_changed()).into_response();
        }
        response
    }
}

async fn dispatch(State(node): State<Arc<Shared>>, request: Request) -> Response {
    if !request.uri().path().starts_with("/v1/") {
        return http::no_such_call(request.uri().clone())
            .await
            .into_response();
    }
    match &*node.duty.load_full() {
        Duty::Leading(term) => node.answer(term.clone(), request).await,
        Duty::Following { leader, ended } => {
            let call = Box::pin(async {
                follower::pass_on(&node, leader, request)
                    .await
                    .into_response()
            });
            unless_cancelled(ended.clone(), leader_changed, call).await
        }
        Duty::Waiting(reason) => Refused(no_leader(reason)).into_response(),
    }
}

fn no_leader(reason: &str) -> Problem {
    let detail = format!("the registry has no leader, so nothing can change for now: {reason}");
    Problem::new(Code::NoLeader, detail)
}

fn leader_changed() -> Problem {
    let detail = "the leader stepped down during the call: repeat it, with the same operation id";
    Problem::new(Code::NoLeader, detail)
}
