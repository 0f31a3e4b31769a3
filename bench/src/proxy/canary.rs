//! A real registry whose rollout stays at a 10% canary, with instances that are only reports.

use std::{
    convert::Infallible,
    net::SocketAddr,
    path::Path,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{CONFIG, Fleet, MANUAL_PLAN, QUICK_PLAN, fetch, honest_statuses, until};

/// The longest that a registry grants, so that no heartbeat falls into a measurement.
const LEASE: &str = "100s";
const RENEWAL: Duration = Duration::from_secs(30);
const SHIFT: Duration = Duration::from_millis(100);

pub struct Canary {
    pub fleet: Fleet,
    instances: Vec<SocketAddr>,
    statuses: Vec<Value>,
    sequence: u64,
    reported: Instant,
}

impl Canary {
    /// Generation 1 is active and 2 the candidate. Every instance holds both.
    pub async fn start(quorate: &Path, instances: Vec<SocketAddr>) -> Self {
        let mut canary = Self {
            fleet: Fleet::start(quorate, &["--lease", LEASE]).await,
            instances,
            statuses: Vec::new(),
            sequence: 0,
            reported: Instant::now(),
        };
        canary.report().await;
        for (plan, state) in [(QUICK_PLAN, "COMPLETE"), (MANUAL_PLAN, "CANARY")] {
            let bundle = canary.fleet.app_bundle(state);
            canary.fleet.publish(&bundle, plan).await;
            until(state, async || {
                canary.follow().await;
                canary.fleet.status().await["rollout"]["state"] == state
            })
            .await;
        }
        canary
    }

    pub async fn keep_alive(&mut self) {
        if self.reported.elapsed() > RENEWAL {
            self.report().await;
        }
    }

    /// Moves the candidate's weight between 11% and 10%.
    pub async fn shift(&self) -> Infallible {
        let path = format!("/v1/configs/{CONFIG}/orders");
        loop {
            for weight in ["11%", "10%"] {
                let order = json!({ "action": { "weight": { "weight": weight } } });
                let reply = fetch(self.fleet.cli.api(Method::POST, &path).json(&order)).await;
                let reply = reply.expect("the registry answers");
                assert_eq!(reply.status, 200, "{}", reply.body);
                tokio::time::sleep(SHIFT).await;
            }
        }
    }

    /// Has every instance acknowledge what the first is assigned.
    async fn follow(&mut self) {
        let assignment = self.report_of(0).await;
        let statuses = honest_statuses(&self.fleet.cli, &assignment).await;
        let statuses = statuses.expect("an assignment");
        if statuses != self.statuses {
            self.statuses = statuses;
            self.report().await;
        }
    }

    async fn report(&mut self) {
        (self.sequence, self.reported) = (self.sequence + 1, Instant::now());
        stream::iter(0..self.instances.len())
            .for_each_concurrent(256, async |number| drop(self.report_of(number).await))
            .await;
    }

    async fn report_of(&self, number: usize) -> Value {
        let report = json!({
            "boot": format!("{number:016x}"),
            "sequence": self.sequence,
            "profile": { "address": self.instances[number] },
            "status": { "generations": self.statuses },
        });
        let path = format!("/v1/configs/{CONFIG}/instances/web-{number}");
        let reply = fetch(self.fleet.cli.api(Method::PUT, &path).json(&report)).await;
        let reply = reply.expect("the registry answers");
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply.json()
    }
}
