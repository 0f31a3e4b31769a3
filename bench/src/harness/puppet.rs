//! An instance that runs nothing and says whatever a test wants, over the instance protocol.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinSet};

use super::{CONFIG, Cli, fetch};

const HEARTBEAT: Duration = Duration::from_millis(100);

/// Edits what an honest instance would say of one generation.
type Edit = Box<dyn Fn(&mut Value) + Send>;

/// Acknowledges every generation that it is told to apply. Dropping it is a crash.
pub struct Puppet {
    pub boot: String,
    edit: Arc<Mutex<Edit>>,
    reports: watch::Receiver<u64>,
    _task: JoinSet<()>,
}

impl Puppet {
    /// Starts an instance with `profile`, in the protocol's JSON, such as `{"zone": "a"}`. It gets
    /// requests only if that has an `address`.
    pub fn start(cli: &Cli, name: &str, profile: Value) -> Self {
        Self::saying(cli, name, profile, |_| {})
    }

    /// Like [`start`](Self::start), with each generation's status passed through `edit`.
    pub fn saying(
        cli: &Cli,
        name: &str,
        profile: Value,
        edit: impl Fn(&mut Value) + Send + 'static,
    ) -> Self {
        let boot = format!("{:032x}", rand::random::<u128>());
        let edit: Arc<Mutex<Edit>> = Arc::new(Mutex::new(Box::new(edit)));
        let report = json!({ "boot": boot, "sequence": 0, "profile": profile, "status": {} });
        let (sent, reports) = watch::channel(0);
        let mut task = JoinSet::new();
        task.spawn(follow(
            cli.clone(),
            name.to_owned(),
            report,
            edit.clone(),
            sent,
        ));
        Self {
            boot,
            edit,
            reports,
            _task: task,
        }
    }

    /// Replaces the edit.
    pub fn say(&self, edit: impl Fn(&mut Value) + Send + 'static) {
        *self.edit.lock() = Box::new(edit);
    }

    /// Replaces the edit, and waits until a report made with it has been sent.
    pub async fn tell(&self, edit: impl Fn(&mut Value) + Send + 'static) {
        self.say(edit);
        let mut reports = self.reports.clone();
        let next = *reports.borrow() + 2;
        reports
            .wait_for(|&sent| sent >= next)
            .await
            .expect("the puppet runs");
    }
}

async fn follow(
    cli: Cli,
    name: String,
    mut report: Value,
    edit: Arc<Mutex<Edit>>,
    sent: watch::Sender<u64>,
) {
    let path = format!("/v1/configs/{CONFIG}/instances/{name}");
    for sequence in 1..u64::MAX {
        report["sequence"] = sequence.into();
        let reply = fetch(cli.api(Method::PUT, &path).json(&report)).await;
        sent.send_replace(sequence);
        let answer = reply.map(|reply| reply.json()).unwrap_or_default();
        if answer["code"] == "boot_conflict" {
            report["supersedes"] = answer["boot"].clone();
        } else if let Some(mut statuses) = honest_statuses(&cli, &answer).await {
            statuses.iter_mut().for_each(&*edit.lock());
            report["status"]["generations"] = statuses.into();
        }
        tokio::time::sleep(HEARTBEAT).await;
    }
}

pub async fn honest_statuses(cli: &Cli, assignment: &Value) -> Option<Vec<Value>> {
    let mut statuses = Vec::new();
    for assigned in assignment["generations"].as_array()? {
        let path = format!("/v1/configs/{CONFIG}/releases/{}", assigned["generation"]);
        let release = fetch(cli.api(Method::GET, &path)).await.ok()?.json();
        statuses.push(json!({
            "generation": assigned["generation"],
            "digest": assigned["digest"],
            "validator": release["terms"]["validator"],
            "state": if assigned["goal"] == "apply" { "HEALTHY_ACKED" } else { "STAGED" },
            "ack": {
                "membership_epoch": assignment["membership_epoch"],
                "rollout_epoch": assignment["rollout_epoch"],
                "apply_sequence": 1,
                "healthy_ms": assigned["health_window_ms"],
            },
        }));
    }
    Some(statuses)
}
