//! A node on etcd: stands for election, and takes up whichever duty falls to it.

use std::{pin::pin, sync::Arc, time::Duration};

use quorate_api::{Backoff, Credential};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::state::{Duty, NodeState, PAUSE_AFTER_PANIC};
use crate::{
    leadership::first_panic,
    store::{Election, Etcd, EtcdSettings, Poll},
};

const POLL_EVERY: Duration = Duration::from_millis(250);
/// At least this much of etcd's history is always kept, so a backup has this long to finish.
const COMPACT_EVERY: Duration = Duration::from_secs(300);

/// What a node publishes in etcd for the other nodes to read.
#[derive(Serialize, Deserialize)]
struct NodeInfo {
    url: Url,
    credential: Credential,
}

#[derive(Clone, PartialEq)]
enum Position {
    /// This node leads, under the etcd lease with this id.
    Leader(i64),
    /// This node follows the process with this address and credential.
    Follower(Url, Credential),
    Nobody,
}

struct Candidate {
    node: Arc<NodeState>,
    position: Position,
    /// The task that leads or follows. It ends only after a panic, and returns the cause.
    work: JoinSet<String>,
    nodes: watch::Sender<Vec<Credential>>,
}

pub async fn run(node: Arc<NodeState>, settings: EtcdSettings, url: Url, stop: CancellationToken) {
    let credential = Credential::of(&node.secret);
    let info = serde_json::json!(NodeInfo { url, credential }).to_string();
    let mut candidate = Candidate {
        node,
        position: Position::Nobody,
        work: JoinSet::new(),
        nodes: watch::Sender::default(),
    };
    let Some(etcd) = stop.run_until_cancelled(candidate.connect(settings)).await else {
        return;
    };
    let mut election = Election::new(&etcd, info.into());
    let work = async { tokio::join!(candidate.stand(&mut election), keep_compacting(&etcd)) };
    stop.run_until_cancelled(work).await;
    candidate.vacate("this node is stopping").await;
    election.resign().await;
}

impl Candidate {
    async fn connect(&mut self, settings: EtcdSettings) -> Etcd {
        let (mut backoff, mut warned) = (Backoff::default(), false);
        loop {
            match Etcd::open(settings.clone()).await {
                Ok(etcd) => return etcd,
                Err(error) => {
                    if !std::mem::replace(&mut warned, true) {
                        tracing::warn!("waiting for the store: {error}");
                    }
                    self.node.wait(error);
                }
            }
            backoff.wait().await;
        }
    }

    async fn stand(&mut self, election: &mut Election) {
        loop {
            match election.poll().await {
                Ok(poll) => self.follow_result(poll).await,
                Err(error) if self.position == Position::Nobody => self.node.wait(error),
                Err(error) if self.node.lease_has_ended() => {
                    tracing::warn!("out of the election: {error}");
                    self.vacate(error).await;
                }
                Err(error) => tracing::debug!(%error, "a poll of the election failed"),
            }
            tokio::select! {
                () = sleep(POLL_EVERY) => {}
                Some(ended) = self.work.join_next() => {
                    self.position = Position::Nobody;
                    self.node.fail(&ended.unwrap_or_else(|panic| panic.to_string()));
                    election.resign().await;
                    sleep(PAUSE_AFTER_PANIC).await;
                }
            }
        }
    }

    async fn follow_result(&mut self, poll: Poll) {
        let nodes: Vec<Option<NodeInfo>> = poll
            .infos
            .iter()
            .map(|info| serde_json::from_slice(info).ok())
            .collect();
        let position = match nodes.first() {
            _ if poll.leading.is_some() => Position::Leader(poll.lease),
            Some(Some(first)) => Position::Follower(first.url.clone(), first.credential.clone()),
            _ => Position::Nobody,
        };
        self.nodes.send_replace(
            nodes
                .into_iter()
                .flatten()
                .map(|node| node.credential)
                .collect(),
        );
        if position != self.position {
            self.vacate("an election is under way").await;
            if let Some(store) = poll.leading {
                self.work
                    .spawn(lead(self.node.clone(), store, self.nodes.subscribe()));
            } else if let Position::Follower(leader, _) = &position {
                self.work.spawn(follow(self.node.clone(), leader.clone()));
            }
            self.position = position;
        }
        // This comes last, so that a leadership which has ended cannot answer under the new lease.
        *self.node.lease_ends.lock() = Some(poll.until);
    }

    async fn vacate(&mut self, reason: impl ToString) {
        self.work.shutdown().await;
        self.position = Position::Nobody;
        self.node.wait(reason);
    }
}

async fn follow(node: Arc<NodeState>, leader: Url) -> String {
    tracing::info!("following {leader}");
    let ended = CancellationToken::new();
    let _ends_calls = ended.clone().drop_guard();
    node.dialer.reset();
    node.take_up(Duty::Following { leader, ended });
    std::future::pending().await
}

/// Leads until one of the leader's tasks panics, and returns the cause.
async fn lead(
    node: Arc<NodeState>,
    store: Etcd,
    mut nodes: watch::Receiver<Vec<Credential>>,
) -> String {
    let (leadership, mut tasks) = node.persist_in_leading(Arc::new(store)).await;
    tracing::info!("leading");
    let tokens = &leadership.tokens;
    tokens.set_nodes(nodes.borrow_and_update().clone());
    node.take_up(Duty::Leading(leadership.clone()));
    let mut panic = pin!(first_panic(&mut tasks));
    loop {
        tokio::select! {
            cause = &mut panic => return cause,
            Ok(()) = nodes.changed() => tokens.set_nodes(nodes.borrow_and_update().clone()),
        }
    }
}

/// Compacts etcd's history. Every node does this, so that it happens however often the leader
/// changes.
async fn keep_compacting(etcd: &Etcd) {
    let mut earlier = None;
    loop {
        // After an error it starts afresh: etcd may have been restored to before that revision.
        let compacted = etcd.compact(earlier).await;
        earlier = compacted
            .inspect_err(|error| tracing::warn!("etcd's history was not compacted: {error}"))
            .ok();
        sleep(COMPACT_EVERY).await;
    }
}
