//! Keeps the registry told of the instance's status, and listens for its assignment.

use std::{convert::Infallible, sync::Arc, time::Duration};

use quorate_api::{Backoff, Client, ClientError, Code, SyncOptions, Synced};
use quorate_policies::{
    protocol::{InstanceReport, Presence},
    values::{BootId, Version},
};
use tokio::{sync::mpsc, time::Instant};

use crate::instance::Shared;

/// How long a report waits for work under way, so that a quick update is one report and not five.
const COALESCE: Duration = Duration::from_millis(100);
/// How long a report waits after a new assignment, when the whole fleet is at work and would flood
/// the registry. It never waits more than a tenth of a lease.
const COALESCE_UPDATE: Duration = Duration::from_secs(1);
/// While an update takes longer than that, this many reports of its progress are not held. Work
/// that ends meanwhile then has no call to drop.
const PROGRESS_REPORTS: u8 = 2;
/// How long a new status waits for the answer that was asked for at that moment. The registry may
/// be 50 ms late with it, and then it must travel.
const ANSWER_PATIENCE: Duration = Duration::from_millis(150);

type Answer = Result<Synced, ClientError>;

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
    /// the registry's connections in each rollout. Dropping a call costs its connection, so where the
    /// time of a change is known, the call asks to be answered by then.
    pub async fn run(mut self) -> Infallible {
        let (mut backoff, mut may_wait, mut is_updating) = (Backoff::default(), false, false);
        let (mut renewed_at, mut progress_reports) = (Instant::now(), 0);
        loop {
            // A held call that is lost takes half a lease to time out, so it must start early enough.
            let has_time = |lease: Duration| renewed_at.elapsed() < lease * 9 / 20;
            let report = self.report(may_wait && !is_updating && self.lease.is_some_and(has_time));
            let sent_at = Instant::now();
            let due = self.shared.reported.borrow().changes_at;
            let answer = tokio::select! {
                biased;
                answer = self.send(&report, due) => answer,
                () = self.changed(report.sequence, due), if report.wait => {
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
                .map(|synced| Duration::from_millis(synced.assignment.lease_ms));
            if let Err(ClientError::Refused(problem)) = &answer
                && problem.code == Code::BootConflict
                && problem.boot != self.supersedes
            {
                self.supersedes = problem.boot.clone();
                continue;
            }
            let version = answer.as_ref().ok().map(|synced| synced.assignment.version);
            self.deliver(answer).await;
            let is_behind =
                |version: Version| report.seen.is_some_and(|seen| version.precedes(seen));
            if version.is_none_or(is_behind) {
                backoff.wait().await;
                continue;
            }
            backoff.reset();
            if version != report.seen {
                progress_reports = PROGRESS_REPORTS;
            } else if !std::mem::take(&mut is_updating) {
                continue;
            }
            let lease = self.lease.unwrap_or_default();
            let has_settled = self.settle(COALESCE_UPDATE.min(lease / 10)).await;
            is_updating = !has_settled && progress_reports > 0;
            progress_reports -= u8::from(is_updating);
        }
    }

    async fn changed(&self, sent: u64, due: Option<Instant>) {
        let mut news = self.shared.reported.subscribe();
        let _ = news.wait_for(|reported| reported.sequence > sent).await;
        if let Some(due) = due.filter(|due| *due <= Instant::now()) {
            let urgent = news.wait_for(|reported| reported.status.presence != Presence::Serving);
            let _ = tokio::time::timeout_at(due + ANSWER_PATIENCE, urgent).await;
        }
        self.settle(COALESCE).await;
    }

    /// Waits up to `patience` for the work under way to end, and says whether it has. It does not
    /// wait if the instance is draining or leaving, because routers should hear that at once.
    async fn settle(&self, patience: Duration) -> bool {
        let mut news = self.shared.reported.subscribe();
        let settled = news.wait_for(|reported| {
            !reported.is_busy || reported.status.presence != Presence::Serving
        });
        tokio::time::timeout(patience, settled).await.is_ok()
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

    async fn send(&self, report: &InstanceReport, due: Option<Instant>) -> Answer {
        let settings = &self.shared.settings;
        // The registry counts whole milliseconds, and must not answer before the change.
        let hold = due.map(|due| due - Instant::now() + Duration::from_millis(3));
        let options = SyncOptions {
            wait_ms: hold.filter(|_| report.wait).map(|it| it.as_millis() as u64),
            packed: Some(true),
        };
        self.client
            .sync_instance_with(
                &settings.config,
                &settings.name,
                report,
                self.lease.unwrap_or_default(),
                options,
            )
            .await
    }

    /// Returns once the driver has taken the answer, which frees the channel's one place.
    async fn deliver(&self, answer: Answer) {
        let _ = self.answers.send(answer).await;
        let _ = self.answers.reserve().await;
    }
}
