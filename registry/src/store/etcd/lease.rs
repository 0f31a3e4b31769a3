//! A node's lease in etcd, renewed over one long-lived stream.
//!
//! etcd counts a stream that its client drops as a failed call. A new stream for each renewal would
//! therefore set off etcd's standard alert on failed requests.

use std::time::Duration;

use etcd_client::{Client, Error, LeaseKeepAliveStream, LeaseKeeper};

/// etcd looks for expired leases twice a second, so a dead leader is replaced within four seconds.
pub const LEASE: Duration = Duration::from_secs(3);

/// An open stream of renewals, on which every request has been answered. A caller that gives up on
/// a renewal drops the stream with it, so a late answer cannot pass for that of a later request.
pub struct Renewals {
    requests: LeaseKeeper,
    answers: LeaseKeepAliveStream,
}

impl Renewals {
    /// Renews `lease` over `open` or, failing that, over a new stream. If there is no lease or it
    /// has run out, it takes a new one.
    pub async fn renew(
        client: &mut Client,
        lease: &mut Option<i64>,
        open: Option<Self>,
    ) -> Result<Self, Error> {
        if let Some(mut open) = open
            && open.requests.keep_alive().await.is_ok()
            && let Ok(Some(answer)) = open.answers.message().await
            && answer.ttl() > 0
        {
            return Ok(open);
        }
        if let Some(lease) = *lease {
            match Self::open(client, lease).await {
                Err(Error::LeaseKeepAliveError(_)) => {}
                outcome => return outcome,
            }
        }
        let granted = client.lease_grant(LEASE.as_secs().cast_signed(), None);
        let granted = *lease.insert(granted.await?.id());
        Self::open(client, granted).await
    }

    /// Opening a stream sends one renewal and reads its answer.
    async fn open(client: &mut Client, lease: i64) -> Result<Self, Error> {
        let (requests, answers) = client.lease_keep_alive(lease).await?;
        Ok(Self { requests, answers })
    }

    pub fn lease(&self) -> i64 {
        self.requests.id()
    }

    /// Ends the stream in the way that etcd counts as a success.
    pub async fn close(mut self) {
        drop(self.requests);
        while let Ok(Some(_)) = self.answers.message().await {}
    }
}
