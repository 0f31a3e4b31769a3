//! A rig under load, and the operator's moves that scenarios are written in.

use std::time::{Duration, Instant};

use rand::{SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use super::{
    audit::Audit,
    nginx,
    rig::{Rig, zone_of},
};
use crate::{
    CONFIG, Load, LoadSettings, Output,
    check::{Release, THRESHOLDS},
    eventually,
};

/// Promotes on quorum alone.
pub const QUICK: &str = "guard = \"0s\"\nstage = []\n";
/// Sends half the users to the candidate until `advance`.
pub const MANUAL: &str = "guard = \"0s\"\nbudget = { min_requests = 0 }\nstage = [{ weight = \"50%\", manual = true }]\n";
/// How many requests are sent in each state before a scenario moves on.
const FLOW: usize = 40;

pub struct World {
    load: Option<Load>,
    pub audit: Audit,
    pub rng: StdRng,
    pub rig: Rig,
    settings: LoadSettings,
    drafts: u64,
}

/// A bundle and a plan that are written but not published.
pub struct Draft {
    release: Release,
    folder: String,
    plan: String,
}

impl World {
    /// Activates a first release.
    pub async fn new(rig: Rig, settings: LoadSettings, seed: u64) -> Self {
        let mut audit = Audit::default();
        let zones = rig
            .members
            .iter()
            .map(|member| zone_of(member.process.name()).to_owned());
        audit.history.zones.extend(zones);
        let mut world = Self {
            load: None,
            audit,
            rng: StdRng::seed_from_u64(seed),
            rig,
            settings,
            drafts: 0,
        };
        world.roll_out().await;
        world.settle().await;
        world
    }

    pub fn start_load(&mut self) {
        let routers: Vec<_> = self
            .rig
            .routers
            .iter()
            .map(|router| router.node.listen)
            .collect();
        self.load = Some(Load::with(&routers, self.settings.clone()));
    }

    /// Stops the load, and has the checker judge what happened since it started.
    pub async fn judge(&mut self) {
        if let Some(load) = self.load.take() {
            self.audit.requests(load.stop().await, &self.rig).await;
        }
        self.audit.receipts(&self.rig.fleet.cli).await;
    }

    /// Waits until some requests have been sent in the present state.
    pub async fn flow(&self) {
        if let Some(load) = &self.load {
            load.sees(FLOW, |_| true).await;
        }
    }

    /// Waits until the load has sent `count` requests since it started.
    pub async fn flow_to(&self, count: usize) {
        while self.load.as_ref().is_some_and(|load| load.ended() < count) {
            self.flow().await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Writes the next bundle. `behaviour` goes into the applications' `app.json`, and `ballast` is
    /// how many bytes of filler to add.
    pub fn draft(&mut self, plan: &str, mut behaviour: Value, ballast: usize) -> Draft {
        self.drafts += 1;
        let marker = format!("v{}", self.drafts);
        behaviour["marker"] = marker.as_str().into();
        let (app, site, ballast) = (
            behaviour.to_string(),
            nginx::site(self.drafts, &self.rig.origins, &self.rig.fleet.journal),
            marker.repeat(ballast / marker.len()),
        );
        let files = [
            ("app.json", &*app),
            ("nginx.conf", &site),
            ("ballast", &ballast),
        ];
        let thresholds = THRESHOLDS.map(|(kind, percent)| format!("{kind} = \"{percent}%\"\n"));
        let plan = format!(
            "{plan}[quorum]\nhealth_window = \"100ms\"\n{}",
            thresholds.concat()
        );
        Draft {
            release: Release::of(&marker, &files),
            folder: self.rig.fleet.bundle(&files),
            plan: self.rig.fleet.file("plan.toml", &plan),
        }
    }

    /// Runs `quorate publish` once.
    pub async fn offer(&self, draft: &Draft, flags: &[&str]) -> Result<u64, Output> {
        let args = [
            "publish",
            CONFIG,
            &draft.folder,
            "--plan",
            &draft.plan,
            "--json",
        ];
        let output = self.rig.fleet.cli.run(&[&args, flags].concat()).await;
        let published: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        published["generation"].as_u64().ok_or(output)
    }

    pub fn record(&mut self, generation: u64, draft: &Draft) {
        let earlier = self
            .audit
            .releases
            .insert(generation, draft.release.clone());
        assert!(
            earlier.is_none(),
            "generation {generation} was given out twice"
        );
    }

    /// Publishes, trying again while the registry is away.
    pub async fn submit(&mut self, draft: Draft) -> u64 {
        let generation = eventually("a publish", async || self.offer(&draft, &[]).await).await;
        self.record(generation, &draft);
        generation
    }

    pub async fn publish(&mut self, plan: &str) -> u64 {
        let draft = self.draft(plan, json!({}), 0);
        self.submit(draft).await
    }

    /// Publishes to a manual stage, and waits until every side-by-side instance has acknowledged.
    pub async fn canary(&mut self) -> u64 {
        let generation = self.publish(MANUAL).await;
        let members = self.rig.members.iter();
        let count = members
            .filter(|member| !member.process.name().starts_with("nginx"))
            .count();
        self.rig.fleet.acknowledged(generation, count).await;
        self.flow().await;
        generation
    }

    pub async fn roll_out(&mut self) -> u64 {
        let generation = self.publish(QUICK).await;
        self.promoted(generation).await;
        generation
    }

    /// Waits for the pointer, but not for routers, which may be cut off.
    pub async fn promoted(&self, generation: u64) {
        let is_active = |status: &Value| status["active"]["generation"] == generation;
        self.rig.fleet.status_when("the promotion", is_active).await;
        self.flow().await;
    }

    /// Waits until `zone` is among what holds the promotion back. It also returns if the pointer
    /// moves, which the checker then reports.
    pub async fn blocked(&self, generation: u64, zone: &str) {
        let holds = |status: &Value| {
            let mut groups = status["rollout"]["quorum"]["groups"]
                .as_array()
                .into_iter()
                .flatten();
            let is_short = |group: &Value| group["have"].as_u64() < group["need"].as_u64();
            status["active"]["generation"] == generation
                || status["rollout"]["state"] == "AWAITING_QUORUM"
                    && groups
                        .clone()
                        .any(|group| group["name"] == zone && is_short(group))
                    && !groups.any(|group| group["kind"] != "zone" && is_short(group))
        };
        self.rig
            .fleet
            .status_when(&format!("zone {zone} to block"), holds)
            .await;
        self.flow().await;
    }

    /// Gives an order once a registry node answers.
    pub async fn order(&self, verb: &str) {
        self.rig.fleet.status().await;
        self.rig.fleet.order(verb).await;
    }

    /// Ends a manual stage. The requests that a fault cost may have failed the rollout already,
    /// which is a fair end too.
    pub async fn conclude(&self, generation: u64) {
        let fleet = &self.rig.fleet;
        eventually("the stage to end", async || {
            let output = fleet
                .cli
                .run(&["advance", CONFIG, "--reason", "scripted"])
                .await;
            let rollout = &fleet.status().await["rollout"];
            assert_eq!(rollout["generation"], generation);
            (rollout["state"] != "CANARY").then_some(()).ok_or(output)
        })
        .await;
    }

    /// Waits until the registry has stopped hearing from `names`.
    pub async fn lapsed(&self, names: &[&str]) {
        let is_heard =
            |row: &Value| row["live"] == true && names.iter().any(|name| row["name"] == *name);
        self.rig
            .fleet
            .instances_when("leases to expire", |rows| !rows.iter().any(is_heard))
            .await;
    }

    /// The boot that the registry knows `name` by.
    pub async fn boot(&self, name: &str) -> String {
        let rows = self.rig.fleet.instances_when("instances", |_| true).await;
        let mut rows = rows.as_array().into_iter().flatten();
        let boot = rows
            .find(|row| row["name"] == name)
            .and_then(|row| row["boot"].as_str());
        boot.expect("a boot").to_owned()
    }

    /// Tells the checker that no promotion from now on may rest on `boot`.
    pub async fn bury(&mut self, boot: &str) {
        let last = self.rig.fleet.status().await["active"]["receipt"].as_u64();
        self.audit.history.bury(boot, last.expect("a receipt"));
    }

    /// Excuses the requests that are in flight at any time from now until [`Self::recovered`].
    pub fn expect_losses(&mut self) {
        self.audit.losing_since.get_or_insert_with(Instant::now);
    }

    pub async fn restart_registry(&mut self) {
        for node in self.rig.nodes() {
            node.restart().await;
        }
    }

    /// Waits until both routers answer, and excuses no request after that.
    pub async fn recovered(&mut self) {
        for router in &mut self.rig.routers {
            router.node.ready().await;
        }
        self.flow().await;
        self.audit.end_losses();
        self.flow().await;
    }

    /// Heals everything, and waits until the rollout has ended and all follow the pointer.
    pub async fn settle(&mut self) {
        self.rig.heal();
        self.rig.converged().await;
        self.audit.digests(&self.rig).await;
        self.recovered().await;
    }
}
