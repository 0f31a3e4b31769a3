//! What a healed fleet must come to, whatever was done to it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::rig::{Member, Rig};
use crate::{client, eventually, fetch};

impl Rig {
    /// Waits until the rollout has ended, and every instance and router follows the pointer.
    pub async fn converged(&self) {
        let has_ended = |status: &Value| {
            let state = status["rollout"]["state"].as_str().unwrap_or_default();
            ["COMPLETE", "ABORTED", "FAILED", "ROLLED_BACK"].contains(&state)
        };
        let status = self
            .fleet
            .status_when("the rollout to end", has_ended)
            .await;
        let active = status["active"]["generation"]
            .as_u64()
            .expect("an active generation");

        // A killed boot stays listed until its lease ends, so the processes are asked who they are.
        let mut boots = BTreeMap::new();
        for member in &self.members {
            boots.insert(
                Some(member.process.name()),
                member.boot_serving(active).await,
            );
        }
        let is_roster = |rows: &[Value]| {
            let live: Vec<_> = rows.iter().filter(|row| row["live"] == true).collect();
            let is_known = |row: &&Value| {
                boots
                    .get(&row["name"].as_str())
                    .is_some_and(|boot| row["boot"] == *boot)
            };
            live.len() == boots.len() && live.iter().all(is_known)
        };
        self.fleet
            .instances_when("the roster, and no others", is_roster)
            .await;
        self.fleet.acknowledged(active, boots.len()).await;

        // The registry's own router is listed beside the clients' two.
        let is_followed = |status: &Value| {
            let live = status["routers"].as_array().map_or(0, Vec::len);
            status["routers_applied"] == true && live > self.routers.len()
        };
        self.fleet
            .status_when("routers to follow", is_followed)
            .await;
    }
}

impl Member {
    /// Waits until a direct request runs on `generation`, and returns the boot that ran it.
    async fn boot_serving(&self, generation: u64) -> String {
        let what = format!("{} to serve generation {generation}", self.process.name());
        eventually(&what, async || {
            let reply = fetch(client().get(format!("http://{}/", self.listen))).await;
            let current = reply
                .as_ref()
                .ok()
                .filter(|reply| reply.generation() == Some(generation));
            let boot = current.and_then(|reply| reply.header("x-config-boot"));
            boot.map(str::to_owned).ok_or(reply)
        })
        .await
    }
}
