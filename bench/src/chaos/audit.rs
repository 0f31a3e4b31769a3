//! Gathers the records that the checker judges: journals, access logs, receipts and statuses.

use std::{
    fs::{self, File},
    ops::Range,
    time::{Duration, Instant},
};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::rig::Rig;
use crate::{
    CONFIG, Cli, Exchange,
    check::{Count, History, Releases, Tally, Traffic},
};

/// Logs are buffered, so one counts as complete only when it has not grown for this long.
const STILLNESS: Duration = Duration::from_secs(2);
/// How many of the latest receipts each round reads again, since a late write would change one of
/// those. The end of a run reads them all again.
const RECEIPTS_REREAD: u64 = 3;

#[derive(Default)]
pub struct Audit {
    pub tally: Tally,
    pub history: History,
    pub releases: Releases,
    pub losing_since: Option<Instant>,
    outages: Vec<Range<Instant>>,
}

impl Audit {
    pub fn end_losses(&mut self) {
        self.outages
            .extend(self.losing_since.take().map(|start| start..Instant::now()));
    }

    /// Judges `exchanges`, and empties the logs, so that a long run needs no more room than a round.
    pub async fn requests(&mut self, exchanges: Vec<Exchange>, rig: &Rig) {
        self.end_losses();
        let mut log = Vec::new();
        for router in &rig.routers {
            let answered = exchanges
                .iter()
                .filter(|exchange| exchange.target == router.node.listen && exchange.reply.is_ok());
            log.extend(drain(&router.log, answered.count()).await);
        }
        let served = exchanges
            .iter()
            .filter(|exchange| exchange.succeeded())
            .count();
        let traffic = Traffic {
            executions: drain(rig.fleet.journal.path(), served).await,
            exchanges,
            log: Some(log),
            outages: std::mem::take(&mut self.outages),
        };
        traffic.check(&self.releases, &mut self.tally);
    }

    /// Checks the new receipts, and that the latest known ones still read the same.
    pub async fn receipts(&mut self, cli: &Cli) {
        self.receipts_from(
            self.history.moves().saturating_sub(RECEIPTS_REREAD) + 1,
            cli,
        )
        .await;
    }

    pub async fn receipts_from(&mut self, first: u64, cli: &Cli) {
        let read = async |path: String| {
            cli.read_when(&format!("/v1/configs/{CONFIG}{path}"), &path, |_| true)
                .await
        };
        let last = read(String::new()).await["active"]["receipt"]
            .as_u64()
            .unwrap_or_default();
        if last < self.history.moves() {
            self.tally.violation(
                Count::Rewritten,
                format_args!("the pointer went back to receipt {last}"),
            );
        }
        for number in first..=last {
            let receipt = read(format!("/receipts/{number}")).await;
            let release = read(format!("/releases/{}", receipt["to"])).await;
            let validator = &release["terms"]["validator"];
            self.history
                .check(number, &receipt, validator, &self.releases, &mut self.tally);
        }
    }

    /// Checks that operators can see the true digest of whatever each instance holds.
    pub async fn digests(&mut self, rig: &Rig) {
        let rows = rig.fleet.instances_when("instances", |_| true).await;
        let is_true = |held: &Value| {
            let release = held["generation"]
                .as_u64()
                .and_then(|generation| self.releases.get(&generation));
            release.is_some_and(|release| held["digest"] == release.digest)
        };
        for name in rig.members.iter().map(|member| member.process.name()) {
            let row = rows
                .as_array()
                .into_iter()
                .flatten()
                .find(|row| row["name"] == name);
            let held = row.and_then(|row| row["status"]["generations"].as_array());
            if !held.is_some_and(|held| !held.is_empty() && held.iter().all(is_true)) {
                self.tally.violation(Count::DigestHidden, (name, row));
            }
        }
    }
}

/// Takes a file's JSON lines once it has `expected` of them, or has stopped growing.
pub async fn drain<T: DeserializeOwned>(path: &str, expected: usize) -> Vec<T> {
    let (mut text, mut grew) = (String::new(), Instant::now());
    while text.lines().count() < expected && grew.elapsed() < STILLNESS {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let now = fs::read_to_string(path).expect("the log is readable");
        if now.len() > text.len() {
            (text, grew) = (now, Instant::now());
        }
    }
    File::create(path).expect("the log is emptied");
    // A killed writer can leave half a line. That is skipped, so its request counts as not traced.
    text.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}
