//! A registry that assigns and serves whatever a test says, also what the real one would refuse.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Path, State},
    routing::{get, put},
};
use futures::{StreamExt, stream};
use quorate_bench::{CONFIG, Cli, eventually};
use quorate_policies::{
    protocol::{Assigned, Assignment, Failure, Goal, InstanceReport, Lifecycle, Presence},
    releases::{FileEntry, Listing, Terms},
    rollouts::Plan,
    values::{BootId, Digest, Generation, Timestamp},
};
use serde_json::{Value, json};
use tokio::task::JoinSet;

#[derive(Default)]
pub struct Script {
    pub assignment: Assignment,
    pub releases: HashMap<u64, Value>,
    pub files: HashMap<Digest, Bytes>,
    /// Downloads end with a broken connection halfway.
    pub breaks_downloads: bool,
    pub ignores_drains: bool,
    pub downloads: Vec<Digest>,
    pub reports: usize,
    report: Option<InstanceReport>,
    dead: Option<BootId>,
}

pub struct Scripted {
    pub cli: Cli,
    script: Shared,
    _server: JoinSet<std::io::Result<()>>,
}

type Shared = Arc<Mutex<Script>>;

impl Scripted {
    pub async fn start() -> Self {
        let script = Shared::default();
        let release = async |State(script): State<Shared>, Path(generation): Path<u64>| {
            Json(script.lock().unwrap().releases[&generation].clone())
        };
        let routes = Router::new()
            .route("/instances/{name}", put(sync))
            .route("/releases/{generation}", get(release))
            .route("/files/{hash}", get(download));
        let routes = Router::new()
            .nest(&format!("/v1/configs/{CONFIG}"), routes)
            .with_state(script.clone());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, routes).into_future());
        Self {
            cli: Cli::new(crate::QUORATE).via(&url).with_token("any"),
            script,
            _server: server,
        }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    /// Stores the next generation, and returns its number.
    pub fn store(&self, files: &[(&str, &str)]) -> u64 {
        let mut script = self.script();
        let entry = |(path, text): &(&str, &str)| {
            let hash = Digest::of(text.as_bytes());
            script
                .files
                .insert(hash, Bytes::copy_from_slice(text.as_bytes()));
            FileEntry {
                path: path.parse().unwrap(),
                hash,
                length: text.len() as u64,
            }
        };
        let listing = Listing::try_from(files.iter().map(entry).collect::<Vec<_>>()).unwrap();
        let generation = script.releases.len() as u64 + 1;
        let release = json!({
            "format": "configRelease.v1", "config": CONFIG, "generation": generation,
            "digest": listing.digest(), "files": listing, "terms": Terms::default(),
            "requires": {}, "stands_in_for": [], "membership_epoch": 1, "plan": Plan::default(),
            "published_by": "test", "published_at": Timestamp::default(),
        });
        script.releases.insert(generation, release);
        generation
    }

    pub fn digest(&self, generation: u64) -> String {
        self.script().releases[&generation]["digest"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Assigns `generations`, of which the first is active and current.
    pub fn assign(&self, generations: &[u64]) {
        self.assign_under(Some(generations[0]), generations);
    }

    /// Makes `candidate` current while generation 1 stays active, as for an in-place instance.
    pub fn convert(&self, candidate: u64) {
        self.assign_under(Some(1), &[candidate, 1]);
    }

    /// Drops the faults and what a boot that was killed has said, or has still on its way.
    pub fn forget(&self) {
        let mut script = self.script();
        (script.breaks_downloads, script.ignores_drains) = (false, false);
        script.dead = script.report.take().map(|report| report.boot);
    }

    /// Assigns a first release, which is current while nothing is active.
    pub fn assign_first(&self, candidate: u64) {
        self.assign_under(None, &[candidate]);
    }

    fn assign_under(&self, active: Option<u64>, generations: &[u64]) {
        let assigned = |&generation: &u64| Assigned {
            generation: Generation::new(generation),
            digest: self.digest(generation).parse().unwrap(),
            goal: Goal::Apply,
            health_window_ms: 0,
        };
        let generations: Vec<_> = generations.iter().map(assigned).collect();
        let assignment = &mut self.script().assignment;
        assignment.version.revision = assignment.version.revision.next();
        assignment.active = active.map(Generation::new);
        assignment.current = Some(generations[0].generation);
        assignment.generations = generations;
    }

    /// Stores a generation, assigns it alone, and waits for its ACK.
    pub async fn activate(&self, files: &[(&str, &str)]) -> u64 {
        let generation = self.store(files);
        self.assign(&[generation]);
        self.acknowledged(generation).await;
        generation
    }

    /// Waits for a report from which `find` gets something.
    pub async fn hears<T>(&self, what: &str, find: impl Fn(&InstanceReport) -> Option<T>) -> T {
        eventually(what, async || {
            let report = self.script().report.clone();
            report.as_ref().and_then(&find).ok_or(report)
        })
        .await
    }

    pub async fn state<T>(&self, generation: u64, find: impl Fn(&Lifecycle) -> Option<T>) -> T {
        let what = format!("a state of generation {generation}");
        self.hears(&what, |report| {
            find(&report.status.of(Generation::new(generation))?.state)
        })
        .await
    }

    pub async fn acknowledged(&self, generation: u64) {
        self.state(generation, |state| {
            matches!(state, Lifecycle::HealthyAcked { .. }).then_some(())
        })
        .await;
    }

    pub async fn rejection(&self, generation: u64) -> Failure {
        self.state(generation, |state| match state {
            Lifecycle::Rejected { failure } => Some(*failure.clone()),
            _ => None,
        })
        .await
    }

    /// Offers `files` as a candidate beside generation 1, and returns why they were rejected.
    pub async fn rejects(&self, files: &[(&str, &str)]) -> Failure {
        let candidate = self.store(files);
        self.assign(&[1, candidate]);
        self.rejection(candidate).await
    }

    /// Waits until `last_error` contains `text`, and returns all of it.
    pub async fn trouble(&self, text: &str) -> String {
        self.hears(text, |report| {
            report
                .status
                .last_error
                .clone()
                .filter(|error| error.contains(text))
        })
        .await
    }
}

async fn sync(
    State(script): State<Shared>,
    Json(report): Json<InstanceReport>,
) -> Json<Assignment> {
    let (wait, is_draining) = (report.wait, report.status.presence != Presence::Serving);
    {
        let mut script = script.lock().unwrap();
        script.reports += 1;
        let is_newer =
            |old: &InstanceReport| old.boot == report.boot && old.sequence > report.sequence;
        if !script.report.as_ref().is_some_and(is_newer)
            && script.dead.as_ref() != Some(&report.boot)
        {
            script.report = Some(report);
        }
    }
    if wait {
        tokio::time::sleep(Duration::from_millis(30)).await;
    }
    let script = script.lock().unwrap();
    let drain_confirmed = is_draining && !script.ignores_drains;
    Json(Assignment {
        drain_confirmed,
        lease_ms: 10_000,
        ..script.assignment.clone()
    })
}

async fn download(State(script): State<Shared>, Path(hash): Path<Digest>) -> Body {
    let mut script = script.lock().unwrap();
    script.downloads.push(hash);
    let content = script.files[&hash].clone();
    if !script.breaks_downloads {
        return content.into();
    }
    let breakage = async {
        // Lets the first half leave.
        tokio::task::yield_now().await;
        Err(std::io::Error::other("scripted"))
    };
    Body::from_stream(
        stream::iter([Ok(content.slice(..content.len() / 2))]).chain(stream::once(breakage)),
    )
}
