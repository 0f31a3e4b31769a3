//! etcd's election recipe: each node keeps a key under a lease, and the oldest key leads.
//!
//! It polls where the recipe watches. Each poll proves that etcd has a quorum, and cannot hang.

use std::time::Duration;

use etcd_client::{Client, Compare, CompareOp, GetOptions, PutOptions, SortOrder, SortTarget};
use tokio::time::Instant;

use super::{
    Etcd,
    connection::Connection,
    lease::{LEASE, Renewals},
};
use crate::store::StoreError;

pub const PREFIX: &str = "election/";
/// How long one poll may take. It leaves time to try another member before the lease runs out.
const PATIENCE: Duration = Duration::from_secs(1);

/// One node's candidacy.
pub struct Election {
    etcd: Etcd,
    /// A connection of its own, so that no renewal of the lease queues behind an upload.
    connection: Connection,
    /// What the other nodes learn of this one: the value of its key.
    info: Vec<u8>,
    lease: Option<i64>,
    renewals: Option<Renewals>,
}

pub struct Poll {
    /// What each node has published about itself, starting with the leader.
    pub infos: Vec<Vec<u8>>,
    /// Set if this node leads: a handle on the store whose writes fail once it no longer does.
    pub leading: Option<Etcd>,
    /// Names this candidacy. A node that lost its lease comes back under another.
    pub lease: i64,
    /// Before this time, no other node can take this one's place.
    pub until: Instant,
}

impl Election {
    pub fn new(etcd: &Etcd, info: Vec<u8>) -> Self {
        Self {
            etcd: etcd.clone(),
            connection: Connection::new(etcd.connection.settings.clone()),
            info,
            lease: None,
            renewals: None,
        }
    }

    /// Stands for election, or renews the lease, and reads the result. Call it several times a second.
    pub async fn poll(&mut self) -> Result<Poll, StoreError> {
        let until = Instant::now() + LEASE;
        let prefix = self.connection.key(PREFIX);
        let (kept, info, open) = (&mut self.lease, &self.info, self.renewals.take());
        let round = |mut client: Client| async move {
            let renewals = Renewals::renew(&mut client, kept, open).await?;
            let lease = renewals.lease();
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
                    return Ok((renewals, nodes));
                }
                let options = PutOptions::new().with_lease(lease);
                client.put(&*key, info.clone(), Some(options)).await?;
            }
        };
        let (renewals, nodes) = self.connection.once(PATIENCE, round).await?;
        let lease = self.renewals.insert(renewals).lease();
        let leading = nodes.first().filter(|node| node.lease() == lease);
        Ok(Poll {
            leading: leading.map(|node| Etcd {
                fence: vec![Compare::create_revision(
                    node.key(),
                    CompareOp::Equal,
                    node.create_revision(),
                )],
                ..self.etcd.clone()
            }),
            infos: nodes.iter().map(|node| node.value().to_vec()).collect(),
            lease,
            until,
        })
    }

    /// Gives up the lease, so that another node leads at once. If etcd does not hear this, the lease
    /// runs out by itself.
    pub async fn resign(&mut self) {
        if let Some(lease) = self.lease.take() {
            let open = self.renewals.take();
            let revoke = |mut client: Client| async move {
                client.lease_revoke(lease).await?;
                if let Some(renewals) = open {
                    renewals.close().await;
                }
                Ok(())
            };
            if let Err(error) = self.connection.once(PATIENCE, revoke).await {
                tracing::debug!(%error, "could not give up the lease");
            }
        }
    }
}
