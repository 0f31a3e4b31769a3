//! A node on etcd: stands for election, and takes up whichever duty falls to it.

use std::{sync::Arc, time::Duration};

use quorate_api::{Backoff, Credential};
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{Duty, Shared};
use crate::{
    access::admin_name,
    store::{Election, Etcd, EtcdSettings, Poll},
};

const POLL_EVERY: Duration = Duration::from_millis(250);
/// How soon the leader learns of a `quorate token recover`.
const REREAD_EVERY: Duration = Duration::from_secs(1);
/// Also the least history that is kept, and so the longest that a backup is sure to have.
const COMPACT_EVERY: Duration = Duration::from_secs(300);

/// What a node tells the others.
#[derive(Serialize, Deserialize)]
struct Card {
    url: Url,
    credential: Credential,
}

#[derive(Clone, PartialEq)]
enum Seat {
    /// Under this lease.
    Leader(i64),
    /// Of the process with this credential.
    Follower(Url, Credential),
    Nobody,
}

struct Campaign {
    node: Arc<Shared>,
    seat: Seat,
    /// The work of the seat.
    work: JoinSet<()>,
    nodes: watch::Sender<Vec<Credential>>,
}

pub async fn run(node: Arc<Shared>, settings: EtcdSettings, url: Url, stop: CancellationToken) {
    let credential = Credential::of(&node.secret);
    let card = serde_json::json!(Card { url, credential }).to_string();
    let mut campaign = Campaign {
        node,
        seat: Seat::Nobody,
        work: JoinSet::new(),
        nodes: watch::Sender::default(),
    };
    let Some(etcd) = stop.run_until_cancelled(campaign.connect(settings)).await else {
        return;
    };
    let mut election = Election::new(&etcd, card.into());
    let work = async { tokio::join!(campaign.stand(&mut election), keep_compacting(&etcd)) };
    stop.run_until_cancelled(work).await;
    campaign.vacate("this node is stopping").await;
    election.resign().await;
}

impl Campaign {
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
                Ok(poll) => self.take_seat(poll).await,
                Err(error) if self.seat == Seat::Nobody => self.node.wait(error),
                Err(error) if self.node.lease_has_ended() => {
                    tracing::warn!("out of the election: {error}");
                    self.vacate(error).await;
                }
                Err(error) => tracing::debug!(%error, "a poll of the election failed"),
            }
            sleep(POLL_EVERY).await;
        }
    }

    async fn take_seat(&mut self, poll: Poll) {
        let cards: Vec<Option<Card>> = poll
            .cards
            .iter()
            .map(|card| serde_json::from_slice(card).ok())
            .collect();
        let seat = match cards.first() {
            _ if poll.leading.is_some() => Seat::Leader(poll.lease),
            Some(Some(card)) => Seat::Follower(card.url.clone(), card.credential.clone()),
            _ => Seat::Nobody,
        };
        self.nodes.send_replace(
            cards
                .into_iter()
                .flatten()
                .map(|card| card.credential)
                .collect(),
        );
        if seat != self.seat {
            self.vacate("an election is under way").await;
            if let Some(store) = poll.leading {
                self.work
                    .spawn(lead(self.node.clone(), store, self.nodes.subscribe()));
            } else if let Seat::Follower(leader, _) = &seat {
                self.work.spawn(follow(self.node.clone(), leader.clone()));
            }
            self.seat = seat;
        }
        // Only now, so that a term which is over cannot borrow the new lease.
        *self.node.lease_ends.lock() = Some(poll.until);
    }

    async fn vacate(&mut self, reason: impl ToString) {
        self.work.shutdown().await;
        self.seat = Seat::Nobody;
        self.node.wait(reason);
    }
}

async fn follow(node: Arc<Shared>, leader: Url) {
    tracing::info!("following {leader}");
    let ended = CancellationToken::new();
    let _ends_calls = ended.clone().drop_guard();
    node.dialer.reset();
    node.duty.store(Arc::new(Duty::Following { leader, ended }));
    std::future::pending().await
}

async fn lead(node: Arc<Shared>, store: Etcd, mut nodes: watch::Receiver<Vec<Credential>>) {
    let (store, mut backoff) = (Arc::new(store), Backoff::default());
    let (term, _chores) = loop {
        match node.begin_term(store.clone()).await {
            Ok(begun) => break begun,
            Err(error) => {
                tracing::warn!("elected, but cannot lead: {error}");
                node.wait(error);
            }
        }
        backoff.wait().await;
    };
    tracing::info!("leading");
    let admit_nodes = async {
        term.tokens.set_nodes(nodes.borrow_and_update().clone());
        node.duty.store(Arc::new(Duty::Leading(term.clone())));
        while nodes.changed().await.is_ok() {
            term.tokens.set_nodes(nodes.borrow_and_update().clone());
        }
    };
    let notice_recovery = async {
        loop {
            sleep(REREAD_EVERY).await;
            if let Err(error) = term.tokens.reread(&admin_name()).await {
                tracing::debug!(%error, "cannot read the admin token again");
            }
        }
    };
    tokio::join!(admit_nodes, notice_recovery);
}

/// Every node does it, so that it happens however short the terms are.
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
