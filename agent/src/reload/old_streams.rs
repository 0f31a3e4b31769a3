//! Lets slow requests run on through a reload, so that they keep no new request waiting.
//!
//! This suits programs such as nginx and HAProxy, whose old workers finish their requests on the
//! old config while new workers take every new connection.

use std::time::Duration;

use quorate_sdk::Tenure;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::acceptors::listeners_at;
use crate::app::App;

/// Ordinary requests get this long to end before the reload, so that few have to outlast it.
const SHORT_DRAIN: Duration = Duration::from_millis(500);
/// The old workers get this long to accept the connections that are waiting for them.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(4);
const ACCEPT_POLL: Duration = Duration::from_millis(10);

/// The requests that are still open on generations that are out of service.
pub struct OldStreams {
    /// How long they may stay open.
    limit: Duration,
    /// One task for each such generation, which ends with its last request.
    deadlines: TaskTracker,
}

impl OldStreams {
    pub fn new(limit: Duration) -> Self {
        let deadlines = TaskTracker::new();
        // A closed tracker still takes tasks, and lets `wait` return whenever it has none.
        deadlines.close();
        Self { limit, deadlines }
    }

    /// Takes `app` out of service and lets its open requests run on, each until it ends or the
    /// limit has passed. It returns when the application can safely be reloaded.
    pub async fn take_over(&self, app: &App, tenure: &Tenure) {
        sleep(SHORT_DRAIN).await;
        let Some(target) = app.target.swap(None) else {
            return std::future::pending().await;
        };
        // No new connection may be opened for this generation, because it could reach the next
        // generation's workers.
        target.upstream.retire();
        let (released, cut) = (tenure.released(), target.cut.clone());
        let released = timeout(self.limit.saturating_sub(SHORT_DRAIN), released);
        self.deadlines.spawn(async move {
            let _ = released.await;
            cut.cancel();
        });

        // A connection that is open but not yet accepted could reach the new workers too, so the
        // reload waits until the old workers have accepted them all.
        let accepted = async {
            let address = Some(target.upstream.address());
            while listeners_at(address)
                .await
                .iter()
                .any(|one| one.unaccepted > 0)
            {
                sleep(ACCEPT_POLL).await;
            }
        };
        if timeout(ACCEPT_TIMEOUT, accepted).await.is_err() {
            tracing::warn!("the application accepts no connections, so its open requests are cut");
            target.cut.cancel();
        }
    }

    /// Waits until no request of an old generation is open.
    pub async fn ended(&self) {
        self.deadlines.wait().await;
    }
}
