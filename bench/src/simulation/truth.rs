//! What really happened, and the checks of stored history against it. They read the store as JSON
//! and count for themselves, so a fault in the product's own checks cannot hide here.

use std::collections::{BTreeMap, BTreeSet};

use quorate_policies::values::{BootId, Digest, Generation, Timestamp};
use serde_json::Value;

use super::scene::{LEASE, Scene};

/// The numbers that a store leaves out after a restore.
const SKIPPED: u64 = 100;

/// What a bundle does to those who load it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Nature {
    Good,
    Invalid,
    CrashesOnStart,
    FailsRequests,
}

#[derive(Clone, Default)]
pub struct Truth {
    pub natures: BTreeMap<Digest, Nature>,
    /// The content of each generation, as it was first stored.
    pub contents: BTreeMap<Generation, Digest>,
    /// The generations of another installation, which strays from there may go on serving.
    pub foreign: BTreeSet<(Generation, Digest)>,
    /// The store has been restored, or a peer of the config has lied. Nothing else may freeze it.
    pub may_freeze: bool,
    /// Routers have had their table replaced by another installation's.
    pub has_lost_table: bool,
    /// The highest generation in the backup that was restored.
    restored_at: Option<Generation>,
    /// The highest that a router had heard of by then.
    pub known_at_restore: Generation,
    /// What each honest boot has applied.
    pub applied: BTreeSet<(BootId, Digest)>,
    /// When a registry last heard from each boot.
    pub heard: BTreeMap<BootId, Timestamp>,
    pub zones: BTreeSet<String>,
    pub active: Option<u64>,
    revoked: BTreeSet<u64>,
    promoted: BTreeSet<u64>,
    receipts: u64,
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Truth {
    /// The store goes back to how it was at `earlier`. The numbers given out since stay used.
    pub fn rewind(&mut self, earlier: Self) {
        (self.active, self.receipts) = (earlier.active, earlier.receipts);
        (self.revoked, self.promoted) = (earlier.revoked, earlier.promoted);
        self.may_freeze = true;
        self.restored_at = earlier
            .contents
            .keys()
            .copied()
            .max()
            .or(Some(Generation::default()));
    }

    /// Checks one atomic group as it lands. `decided_at` is when its commit was sent.
    pub fn inspect(
        &mut self,
        group: &[(String, Option<Vec<u8>>)],
        decided_at: Timestamp,
        scene: &mut Scene,
    ) {
        let records = |prefix: &'static str| {
            let matching = group.iter().filter(move |(key, _)| key.starts_with(prefix));
            matching.filter_map(|(_, json)| serde_json::from_slice::<Value>(json.as_ref()?).ok())
        };
        for release in records("archive/release/") {
            let generation = Generation::new(number(&release["generation"]));
            // A restored store goes on above what its fleet reports. Where the fleet never heard of a
            // number, or has followed another installation since, only the skipped numbers are safe.
            if (self.has_lost_table || generation > self.known_at_restore)
                && self
                    .restored_at
                    .is_some_and(|at| generation.get() > at.get() + SKIPPED)
            {
                self.foreign.extend(self.contents.split_off(&generation));
            }
            let is_new = self.contents.keys().all(|earlier| *earlier < generation);
            scene.require(
                is_new,
                format_args!("generation {generation} was given out twice"),
            );
            self.contents.extend(
                text(&release["digest"])
                    .parse()
                    .map(|digest| (generation, digest)),
            );
        }
        for rollout in records("archive/rollout/").filter(|rollout| rollout["state"] != "COMPLETE")
        {
            self.revoked.insert(number(&rollout["generation"]));
        }
        let mut grounds = records("archive/grounds/");
        for receipt in records("archive/receipt/") {
            self.check_move(&receipt, scene);
            if receipt["kind"] == "promotion" {
                self.check_promotion(
                    &receipt,
                    &grounds.next().unwrap_or_default(),
                    decided_at,
                    scene,
                );
            }
        }
        for ledger in records("live/ledger/checkout") {
            scene.require(
                self.may_freeze || ledger["frozen"].is_null(),
                format_args!("the config froze without cause: {}", ledger["frozen"]),
            );
            let is_receipted = ledger["active"]["generation"].as_u64() == self.active;
            scene.require(
                is_receipted,
                format_args!("the pointer and its last receipt disagree"),
            );
        }
    }

    fn check_move(&mut self, receipt: &Value, scene: &mut Scene) {
        let to = number(&receipt["to"]);
        self.receipts += 1;
        let follows = receipt["number"] == self.receipts && receipt["from"].as_u64() == self.active;
        scene.require(
            follows,
            format_args!("receipt {} does not follow the last", receipt["number"]),
        );
        if receipt["kind"] == "promotion" {
            scene.count("promotions");
            scene.require(
                self.promoted.insert(to),
                format_args!("generation {to} was promoted twice"),
            );
        } else if receipt["kind"] == "confirmation" {
            scene.count("confirmations");
            scene.require(
                self.active == Some(to),
                format_args!("a confirmation moved the pointer to {to}"),
            );
        } else {
            scene.count("rollbacks");
            let is_safe = self.promoted.contains(&to) && !self.revoked.contains(&to);
            scene.require(
                is_safe,
                format_args!("a rollback went to {to}, which is revoked or was never promoted"),
            );
            self.revoked.extend(self.active);
        }
        self.active = Some(to);
    }

    fn check_promotion(
        &self,
        receipt: &Value,
        grounds: &Value,
        decided_at: Timestamp,
        scene: &mut Scene,
    ) {
        let content = self
            .contents
            .get(&Generation::new(number(&receipt["to"])))
            .copied();
        let mut counted = BTreeSet::new();
        for ack in grounds["acks"].as_array().into_iter().flatten() {
            let (name, boot) = (
                text(&ack["instance"]),
                text(&ack["boot"]).parse::<BootId>().ok(),
            );
            scene.require(
                counted.insert(name),
                format_args!("{name} was counted twice"),
            );
            let is_true = boot
                .clone()
                .zip(content)
                .is_some_and(|claim| self.applied.contains(&claim));
            scene.require(
                is_true,
                format_args!("{name} was counted for content that its boot never ran"),
            );
            let is_alive = boot
                .and_then(|boot| self.heard.get(&boot))
                .is_some_and(|at| decided_at - *at <= LEASE);
            scene.require(is_alive, format_args!("{name} was counted on a dead boot"));
        }
        let members = grounds["membership"]["members"]
            .as_object()
            .into_iter()
            .flatten();
        for zone in &self.zones {
            let in_zone = members
                .clone()
                .filter(|(_, member)| member["zone"] == **zone);
            let (all, have) = (
                in_zone.clone().count(),
                in_zone
                    .filter(|(name, _)| counted.contains(name.as_str()))
                    .count(),
            );
            let is_met = match grounds["policy"]["zone"].as_str() {
                Some(_) => have == all,
                None => have * 5 >= all * 4 || have + 1 == all,
            };
            scene.require(
                have > 0 && is_met,
                format_args!("zone {zone} passed with {have} of {all}"),
            );
        }
    }
}
