//! What a node has only while it leads: the leader's task, the tokens, and the background tasks.

use std::{collections::HashSet, sync::Arc, time::Duration};

use quorate_api::Problem;
use quorate_policies::{control::ControlSettings, releases::Release};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    Settings,
    access::Tokens,
    archive::{self, History},
    enclosures::Enclosures,
    files::Files,
    gates,
    leader::Leader,
    store::Store,
    webhook,
};

const SWEEP_EVERY: Duration = Duration::from_secs(300);

/// What the API's handlers work with.
pub struct Leadership {
    pub leader: Leader,
    pub files: Files,
    pub history: Arc<History>,
    pub enclosures: Enclosures,
    pub tokens: Tokens,
    pub store: Arc<dyn Store>,
    /// Fires when this node stops leading, which ends the calls that are under way.
    pub ended: CancellationToken,
}

impl Leadership {
    /// Starts leading. That lasts until the returned tasks are dropped.
    pub fn start(
        store: Arc<dyn Store>,
        tokens: Tokens,
        settings: &Settings,
    ) -> (Arc<Self>, JoinSet<()>) {
        let mut tasks = JoinSet::new();
        let events = settings.webhook.clone().map(|url| {
            let (events, queue) = mpsc::channel(webhook::QUEUE);
            tasks.spawn(webhook::deliver(url, queue));
            events
        });
        let control = ControlSettings {
            lease: settings.lease,
            retain: settings.retain,
            can_query_gates: settings.prometheus.is_some(),
        };
        let (leader, task) = Leader::new(store.clone(), control, events);
        tasks.spawn(task);
        if let Some(url) = settings.prometheus.clone() {
            tasks.spawn(gates::poll(url, leader.clone()));
        }
        let (files, history) = (
            Files::new(store.clone()),
            Arc::new(History::new(store.clone())),
        );
        let leadership = Arc::new(Self {
            leader,
            enclosures: Enclosures::new(history.clone(), files.clone()),
            files,
            history,
            tokens,
            store,
            ended: CancellationToken::new(),
        });
        let ends_calls = leadership.ended.clone().drop_guard();
        tasks.spawn(async move {
            let _until_dropped = ends_calls;
            std::future::pending().await
        });
        tasks.spawn(leadership.clone().keep_sweeping());
        (leadership, tasks)
    }

    async fn keep_sweeping(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            if let Err(problem) = self.sweep().await {
                tracing::warn!("the files of old generations were not freed: {problem}");
            }
        }
    }

    /// Frees the files that no retained generation lists.
    pub async fn sweep(&self) -> Result<(), Problem> {
        let mut retained = self
            .leader
            .read(|control, _| Ok(control.retained()))
            .await?;
        for config in self.files.configs().await? {
            let generations = retained.remove(&config).unwrap_or_default();
            let mut keep = HashSet::new();
            for generation in generations {
                let release: Release =
                    archive::parse(&self.history.release(&config, generation).await?)?;
                keep.extend(release.files.files().iter().map(|file| file.hash));
            }
            self.files.sweep(&config, &keep).await?;
        }
        Ok(())
    }
}
