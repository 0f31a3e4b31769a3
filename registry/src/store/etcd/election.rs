//! etcd's election recipe: each node keeps a key under a lease, and the oldest key leads.
//!
//! It polls where the recipe watches. Each poll proves that etcd has a quorum, and cannot hang.

use std::time::Duration;

use etcd_client::{
    Client, Compare, CompareOp, Error, GetOptions, PutOptions, SortOrder, SortTarget,
};
use tokio::time::Instant;

use super::{Connection, Etcd, StoreError};

pub const PREFIX: &str = "election/";
/// etcd looks for expired leases twice a second, so a dead leader is replaced within four.
const LEASE: Duration = Duration::from_secs(3);
/// Leaves time to try another member before the lease runs out.
const PATIENCE: Duration = Duration::from_secs(1);

/// One node's candidacy.
pub struct Election {
    etcd: Etcd,
    /// Apart from the store's, so that no renewal queues behind an upload.
    connection: Connection,
    /// What the other nodes learn of this one.
    card: Vec<u8>,
    lease: Option<i64>,
}

pub struct Poll {
    /// Every node's card, the leader's first.
    pub cards: Vec<Vec<u8>>,
    /// Set if this node leads: a handle on the store whose writes fail once it no longer does.
    pub leading: Option<Etcd>,
    /// Names this candidacy. A node that lost its lease comes back under another.
    pub lease: i64,
    /// Until then no other node can take this one's place.
    pub until: Instant,
}

impl Election {
    pub fn new(etcd: &Etcd, card: Vec<u8>) -> Self {
        Self {
            etcd: etcd.clone(),
            connection: Connection::new(etcd.connection.settings.clone()),
            card,
            lease: None,
        }
    }

    /// Stands for election, or renews the lease, and reads the result. Call it several times a second.
    pub async fn poll(&mut self) -> Result<Poll, StoreError> {
        let until = Instant::now() + LEASE;
        let prefix = self.connection.key(PREFIX);
        let (kept, card) = (&mut self.lease, &self.card);
        let round = |mut client: Client| async move {
            let lease = renew(&mut client, kept).await?;
            let key = format!("{prefix}{lease:x}");
            let oldest_first = GetOptions::new()
                .with_prefix()
                .with_sort(SortTarget::Create, SortOrder::Ascend);
            loop {
                let nodes = client
                    .get(&*prefix, Some(oldest_first.clone()))
                    .await?
                    .take_kvs();
                if nodes.iter().any(|node| node.lease() == lease) {
                    return Ok((lease, nodes));
                }
                let options = PutOptions::new().with_lease(lease);
                client.put(&*key, card.clone(), Some(options)).await?;
            }
        };
        let (lease, nodes) = self.connection.once(PATIENCE, round).await?;
        let leading = nodes.first().filter(|node| node.lease() == lease);
        Ok(Poll {
            leading: leading.map(|node| Etcd {
                connection: self.etcd.connection.clone(),
                fence: vec![Compare::create_revision(
                    node.key(),
                    CompareOp::Equal,
                    node.create_revision(),
                )],
            }),
            cards: nodes.iter().map(|node| node.value().to_vec()).collect(),
            lease,
            until,
        })
    }

    /// Hands over at once. If etcd does not hear this, the lease runs out instead.
    pub async fn resign(&mut self) {
        if let Some(lease) = self.lease.take() {
            let revoke = |mut client: Client| async move { client.lease_revoke(lease).await };
            if let Err(error) = self.connection.once(PATIENCE, revoke).await {
                tracing::debug!(%error, "could not give up the lease");
            }
        }
    }
}

async fn renew(client: &mut Client, kept: &mut Option<i64>) -> Result<i64, Error> {
    if let Some(lease) = *kept {
        // Opening the stream sends one renewal and reads its answer.
        match client.lease_keep_alive(lease).await {
            Err(Error::LeaseKeepAliveError(_)) => {}
            outcome => return outcome.map(|_| lease),
        }
    }
    let lease = client
        .lease_grant(LEASE.as_secs().cast_signed(), None)
        .await?;
    Ok(*kept.insert(lease.id()))
}
