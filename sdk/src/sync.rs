//! Keeps the registry told of the instance's status, and listens for its assignment.

use std::{convert::Infallible, sync::Arc, time::Duration};

use quorate_api::{Backoff, Client, ClientError, Code};
use quorate_policies::{
    protocol::{Assignment, InstanceReport, Presence},
    values::{BootId, Version},
};
use tokio::{sync::mpsc, time::Instant};

use crate::instance::Shared;

/// How long a report waits for work under way, so that a quick update is one report and not five.
const COALESCE: Duration = Duration::from_millis(100);
/// How long a report waits after a new assignment, when the whole fleet is at work and would flood
/// the registry. It never waits more than a tenth of a lease.
const COALESCE_UPDATE: Duration = Duration::from_secs(1);

type Answer = Result<Assignment, ClientError>;

pub(crate) struct Link {
    shared: Arc<Shared>,
    client: Client,
    answers: mpsc::Sender<Answer>,
    supersedes: Option<BootId>,
    /// The length of the lease, which is known only while the registry answers.
    lease: Option<Duration>,
}

impl Link {
    pub fn new(shared: Arc<Shared>, client: Client, answers: mpsc::Sender<Answer>) -> Self {
        Self {
            shared,
            client,
            answers,
            supersedes: None,
            lease: None,
        }
    }

    /// Reports in a loop. The registry holds each report until it has news. When the status
    /// changes, the held call is dropped and a new one sent, because two calls at once would double
    /// the registry's connections in each rollout.
    pub async fn run(mut self) -> Infallible {
        let (mut backoff, mut may_wait) = (Backoff::default(), false);
        let mut renewed_at = Instant::now();
        loop {
            // A held call that is lost takes half a lease to time out, so it must start early enough.
            let has_time = |lease: Duration| renewed_at.elapsed() < lease * 9 / 20;
            let report = self.report(may_wait && self.lease.is_some_and(has_time));
            let sent_at = Instant::now();
            let answer = tokio::select! {
                biased;
                answer = self.send(&report) => answer,
                () = self.changed(report.sequence), if report.wait => {
                    // The next report asks for an answer at once. Otherwise a status that keeps
                    // changing would never get one.
                    may_wait = false;
                    continue;
                }
            };
            may_wait = answer.is_ok();
            if answer.as_ref().is_err_and(ClientError::is_timeout) && self.lease.take().is_some() {
                // One lost call is not an outage. The next goes out at once, on a new connection.
                continue;
            }
            renewed_at = sent_at;
            self.lease = answer
                .as_ref()
                .ok()
                .map(|assignment| Duration::from_millis(assignment.lease_ms));
            if let Err(ClientError::Refused(problem)) = &answer
                && problem.code == Code::BootConflict
                && problem.boot != self.supersedes
            {
                self.supersedes = problem.boot.clone();
                continue;
            }
            let version = answer.as_ref().ok().map(|assignment| assignment.version);
            self.deliver(answer).await;
            let is_behind =
                |version: Version| report.seen.is_some_and(|seen| version.precedes(seen));
            if version.is_none_or(is_behind) {
                backoff.wait().await;
                continue;
            }
            backoff.reset();
            if version != report.seen {
                let lease = self.lease.unwrap_or_default();
                self.settle(COALESCE_UPDATE.min(lease / 10)).await;
            }
        }
    }

    async fn changed(&self, sent: u64) {
        let mut news = self.shared.reported.subscribe();
        let _ = news.wait_for(|reported| reported.sequence > sent).await;
        self.settle(COALESCE).await;
    }

    /// Waits up to `patience` for the work under way to end. It does not wait if the instance is
    /// draining or leaving, because routers should hear that at once.
    async fn settle(&self, patience: Duration) {
        let mut news = self.shared.reported.subscribe();
        let settled = news.wait_for(|reported| {
            !reported.is_busy || reported.status.presence != Presence::Serving
        });
        let _ = tokio::time::timeout(patience, settled).await;
    }

    fn report(&self, wait: bool) -> InstanceReport {
        let reported = self.shared.reported.borrow().clone();
        InstanceReport {
            boot: self.shared.boot.clone(),
            supersedes: self.supersedes.clone(),
            sequence: reported.sequence,
            seen: reported.seen,
            wait,
            profile: self.shared.settings.profile.clone(),
            status: reported.status,
        }
    }

    async fn send(&self, report: &InstanceReport) -> Answer {
        let settings = &self.shared.settings;
        self.client
            .sync_instance(
                &settings.config,
                &settings.name,
                report,
                self.lease.unwrap_or_default(),
            )
            .await
    }

    /// Returns once the driver has taken the answer, which frees the channel's one place.
    async fn deliver(&self, answer: Answer) {
        let _ = self.answers.send(answer).await;
        let _ = self.answers.reserve().await;
    }
}
