//! Follows the registry: reports what this router has seen, and applies the news that comes back.

use std::{
    collections::HashMap,
    error::Error,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use quorate_api::{Backoff, ClientError};
use quorate_policies::protocol::{Feed, FeedMismatch, RouterReport};

use crate::{Core, table::WatchBudget};

/// How long the registry may hold a call: briefly while the promoter needs figures.
const BUSY_WAIT_MS: u64 = 250;
const QUIET_WAIT_MS: u64 = 1000;
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

impl Core {
    fn report(&self, resync: bool) -> RouterReport {
        let mut table = self.table.lock();
        table.prune();
        let moving = table
            .configs
            .values()
            .any(|config_table| config_table.is_moving());
        let judged = table.configs.values().filter(|one| one.is_judged());
        let budget = WatchBudget::shared_among(table.configs.len(), judged.count());
        let rules = self.proxy.rules.load();
        let mut longest_pins = HashMap::new();
        for route in &rules.settings.routes {
            let longest = longest_pins
                .entry(route.config.as_ref())
                .or_insert(route.pin_for);
            *longest = route.pin_for.max(*longest);
        }
        let views = table.configs.iter().map(|(name, config_table)| {
            let mut view = config_table.report(budget);
            view.pin_for = longest_pins.get(&Some(name)).copied();
            (name.clone(), view)
        });
        RouterReport {
            name: self.name.clone(),
            boot: self.boot.clone(),
            configs: views.collect(),
            applied: table.position.version(),
            kept: table.position.kept(),
            resync,
            wait_ms: if moving { BUSY_WAIT_MS } else { QUIET_WAIT_MS },
            leaving: false,
        }
    }

    async fn sync(&self, report: &RouterReport) -> Result<Feed, ClientError> {
        self.registry.load_full().0.sync_router(report).await
    }

    /// Applies news from the registry, or a saved table. `confirmed` is when the registry sent it.
    pub(crate) fn apply(&self, feed: Feed, confirmed: SystemTime) -> Result<(), FeedMismatch> {
        let mut table = self.table.lock();
        let before = table.position.clone();
        let is_first = before.version().is_none();
        let is_news = is_first || !feed.configs.is_empty() || feed.withheld != *before.withheld();
        let left = table.apply(feed)?;
        for (config, withheld) in table.position.withheld() {
            if before.withheld().get(config) != Some(withheld) {
                tracing::warn!("keeping the table of {config}: {}", withheld.reason);
            }
        }
        self.ready.fetch_or(table.is_usable(), Relaxed);
        // The table is as old as its oldest part, so its age grows while a config is withheld.
        if is_first || table.position.withheld().is_empty() {
            *self.confirmed.lock() = confirmed;
        }
        if is_news {
            self.table_changed.notify_one();
        }
        let deadline = self.proxy.rules.load().settings.drain.duration();
        // Only the signal waits. The rest of a generation goes with its last request.
        for ended in left.iter().map(|served| served.ended.clone()) {
            tokio::spawn(async move {
                tokio::time::sleep(deadline).await;
                ended.cancel();
            });
        }
        Ok(())
    }

    pub(crate) async fn follow(self: Arc<Self>) {
        let (mut backoff, mut resync, mut attempts) = (Backoff::default(), true, 0);
        let mut trouble = None;
        loop {
            let mut report = self.report(resync);
            let traffic = report
                .configs
                .values()
                .flat_map(|view| view.traffic.values());
            let before = std::mem::replace(&mut attempts, traffic.map(|one| one.requests).sum());
            if before != attempts {
                report.wait_ms = BUSY_WAIT_MS;
            }
            // A call that asks for a table is answered at once. Cutting that short for each further
            // route could keep it from ever ending.
            let may_be_held = !resync
                && report
                    .configs
                    .iter()
                    .all(|(name, view)| !view.lacks_table || report.kept.contains_key(name));
            let answer = tokio::select! {
                answer = self.sync(&report) => answer,
                () = self.table_amended.notified() => {
                    resync = true;
                    continue;
                }
                () = self.route_lacks_table(), if may_be_held => {
                    self.report_samples_again();
                    continue;
                }
            };
            let problem = match answer.map(|feed| self.apply(feed, SystemTime::now())) {
                Ok(Ok(())) => None,
                Ok(Err(mismatch)) => Some(mismatch.to_string()),
                Err(error) => Some(self.describe(error)),
            };
            resync = problem.is_some();
            match &problem {
                Some(problem) if trouble.as_ref() != Some(problem) => tracing::warn!("{problem}"),
                None if trouble.is_some() => tracing::info!("the table follows the registry again"),
                _ => {}
            }
            trouble = problem;
            match resync {
                true => backoff.wait().await,
                false => backoff.reset(),
            }
        }
    }

    /// Returns once a reload has added a route to a config that is not in the table.
    async fn route_lacks_table(&self) {
        loop {
            self.routes_changed.notified().await;
            if !self.table.lock().is_whole() {
                return;
            }
        }
    }

    /// Makes up for a call that was dropped, and so may not have arrived.
    fn report_samples_again(&self) {
        for config_table in self.table.lock().configs.values() {
            config_table
                .config
                .watch
                .with(|watch, _| watch.report_again());
        }
    }

    /// Puts a failed call into words. If the router has no table and the refusal will last, such as
    /// that of a wrong token, it also tells the daemon to give up.
    fn describe(&self, error: ClientError) -> String {
        let causes = std::iter::successors(error.source(), |cause| (*cause).source());
        let text = causes
            .last()
            .map_or_else(|| error.to_string(), |root| format!("{error} ({root})"));
        if !error.is_transient() && !self.ready.load(Relaxed) {
            self.refused.send_replace(Some(text.clone()));
        }
        text
    }

    /// Tells the registry not to wait for this router, with its last figures.
    pub(crate) async fn leave(&self) {
        let report = RouterReport {
            wait_ms: 0,
            leaving: true,
            ..self.report(false)
        };
        let _ = tokio::time::timeout(LEAVE_TIMEOUT, self.sync(&report)).await;
    }
}
