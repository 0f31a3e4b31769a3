//! Keeps the registry told of the instance's status, and listens for its assignment.

use std::{convert::Infallible, sync::Arc, time::Duration};

use quorate_api::{Backoff, Client, ClientError, Code};
use quorate_policies::{Assignment, BootId, InstanceReport};
use tokio::sync::mpsc;

use crate::instance::Shared;

/// How long a report waits for work under way, so that a quick update is one report and not five.
const COALESCE: Duration = Duration::from_millis(100);

type Answer = Result<Assignment, ClientError>;

pub(crate) struct Link {
    shared: Arc<Shared>,
    client: Client,
    answers: mpsc::Sender<Answer>,
    supersedes: Option<BootId>,
    /// Known while the registry answers.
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

    /// One report is always held open for news; changes meanwhile go beside it.
    pub async fn run(mut self) -> Infallible {
        let mut backoff = Backoff::default();
        loop {
            let report = self.settled_report(self.lease.is_some()).await;
            let answer = tokio::select! {
                answer = self.send(&report) => answer,
                never = self.push_changes(report.sequence), if report.wait => never,
            };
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
            // A registry that is behind answers at once, since its version differs from `seen`.
            let is_news = answer
                .as_ref()
                .is_ok_and(|assignment| Some(assignment.version) >= report.seen);
            self.deliver(answer).await;
            if is_news {
                backoff.reset();
            } else {
                backoff.wait().await;
            }
        }
    }

    async fn push_changes(&self, mut sent: u64) -> ! {
        let mut news = self.shared.standing.subscribe();
        let mut backoff = Backoff::default();
        loop {
            let _ = news.wait_for(|standing| standing.sequence > sent).await;
            let report = self.settled_report(false).await;
            match self.send(&report).await {
                Ok(assignment) => {
                    sent = report.sequence;
                    self.deliver(Ok(assignment)).await;
                }
                // The held report meets whatever lasts, and reports it.
                Err(_) => backoff.wait().await,
            }
        }
    }

    async fn settled_report(&self, wait: bool) -> InstanceReport {
        let mut news = self.shared.standing.subscribe();
        let _ = tokio::time::timeout(COALESCE, news.wait_for(|standing| !standing.is_busy)).await;
        let standing = news.borrow().clone();
        InstanceReport {
            boot: self.shared.boot.clone(),
            supersedes: self.supersedes.clone(),
            sequence: standing.sequence,
            seen: standing.seen,
            wait,
            profile: self.shared.settings.profile.clone(),
            status: standing.status,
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
