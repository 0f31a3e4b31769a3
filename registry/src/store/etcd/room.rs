//! Keeps uploads from filling etcd. At its quota etcd refuses every write from every user, and
//! then nobody can abort a rollout, roll back or even elect a leader.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use etcd_client::Client;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::connection::{Connection, PATIENCE, is_denied};
use crate::store::StoreError;

/// etcd's own default, assumed if it does not tell its quota.
const DEFAULT_QUOTA: u64 = 2 << 30;
/// Uploads may take the data in use up to this share of the quota.
const IN_USE_PERCENT: u64 = 75;
/// etcd measures its quota against its file, whose free pages may be too scattered for a chunk.
const FILE_PERCENT: u64 = 90;
/// A write shows in etcd's figures after it next saves its file, which it does every 100 ms.
const UNTIL_COUNTED: Duration = Duration::from_millis(300);
const METRICS_LAST: Duration = Duration::from_secs(1);

/// What one member's database holds and may hold, in bytes.
#[derive(Clone, Copy)]
struct Usage {
    in_use: u64,
    file: u64,
    quota: u64,
}

#[derive(Default)]
pub struct Room {
    /// The member's page of metrics, and when it was read. One upload is judged at a time.
    metrics: Mutex<Option<(Instant, String)>>,
    /// Bytes that were admitted, and may not show in etcd's figures yet.
    uncounted: Arc<AtomicU64>,
}

/// Holds room for a write until shortly after it is dropped.
pub struct Reservation {
    bytes: u64,
    uncounted: Arc<AtomicU64>,
}

impl Room {
    /// Admits an upload of `bytes` if it leaves room to steer.
    pub async fn reserve(&self, etcd: &Connection, bytes: u64) -> Result<Reservation, StoreError> {
        let mut metrics = self.metrics.lock().await;
        loop {
            let uncounted = self.uncounted.load(SeqCst);
            let usage = measure(etcd, &mut metrics).await?;
            if !usage.has_room_for(bytes) {
                // The next upload should see at once if the quota has been raised.
                *metrics = None;
                return Err(usage.refusal());
            } else if usage.has_room_for(bytes + uncounted) {
                self.uncounted.fetch_add(bytes, SeqCst);
                let uncounted = self.uncounted.clone();
                return Ok(Reservation { bytes, uncounted });
            }
            sleep(UNTIL_COUNTED / 3).await;
            *metrics = None;
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let (bytes, uncounted) = (self.bytes, self.uncounted.clone());
        tokio::spawn(async move {
            sleep(UNTIL_COUNTED).await;
            uncounted.fetch_sub(bytes, SeqCst);
        });
    }
}

impl Usage {
    fn has_room_for(self, bytes: u64) -> bool {
        self.in_use + bytes <= self.quota / 100 * IN_USE_PERCENT
            && self.file + bytes <= self.quota / 100 * FILE_PERCENT
    }

    fn refusal(self) -> StoreError {
        let [in_use, file, quota] = [self.in_use, self.file, self.quota].map(|bytes| bytes >> 20);
        let remedy = match self.file > self.quota / 100 * IN_USE_PERCENT && in_use < file / 4 * 3 {
            true => "defragment etcd, or raise its --quota-backend-bytes",
            false => "raise etcd's --quota-backend-bytes, or lower --retain",
        };
        StoreError::NoRoom(format!(
            "etcd uses {in_use} MiB, in a file of {file} MiB, of its quota of {quota} MiB: {remedy}"
        ))
    }
}

/// Asks the current member for its status, and reads from its metrics what that does not say.
/// Before etcd 3.6 the status lacks the quota, and some versions show it only to root.
async fn measure(
    etcd: &Connection,
    metrics: &mut Option<(Instant, String)>,
) -> Result<Usage, StoreError> {
    let ask = |mut client: Client| async move {
        match client.status().await {
            Err(error) if is_denied(&error) => Ok([0; 3]),
            answer => answer.map(|status| {
                let (in_use, file) = (status.raft_used_db_size(), status.db_size());
                [in_use, file, status.db_size_quota()]
            }),
        }
    };
    let status = etcd.any(PATIENCE, ask).await?;
    let [in_use, file, quota] = status.map(|bytes| u64::try_from(bytes).ok().filter(|n| *n > 0));
    let is_fresh = |(read, _): &(Instant, String)| {
        quota.is_none() && file.is_some() && read.elapsed() < METRICS_LAST
    };
    if quota.is_none() && !metrics.as_ref().is_some_and(is_fresh) {
        let page = etcd.metrics(PATIENCE).await;
        let page = page.inspect_err(|error| tracing::debug!(%error, "cannot read etcd's metrics"));
        *metrics = Some((Instant::now(), page.unwrap_or_default()));
    }
    let gauge = |name: &str| {
        let mut samples = metrics.as_ref()?.1.lines();
        let sample = samples.find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
        let bytes = sample.parse::<f64>().ok()?;
        (bytes > 0.0).then_some(bytes as u64)
    };
    let in_use = in_use.or_else(|| gauge("etcd_mvcc_db_total_size_in_use_in_bytes"));
    let file = file.or_else(|| gauge("etcd_mvcc_db_total_size_in_bytes"));
    let quota = quota.or_else(|| gauge("etcd_server_quota_backend_bytes"));
    Ok(Usage {
        in_use: in_use.unwrap_or(0),
        file: file.unwrap_or(0),
        quota: quota.unwrap_or(DEFAULT_QUOTA),
    })
}
