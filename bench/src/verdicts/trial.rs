//! A fleet with two routers under heavy load, for the figures that need one: how soon a rollback
//! takes effect, and what a bad candidate costs while the registry is down.

use std::{
    net::SocketAddr,
    path::Path,
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::{Value, json};

use crate::{CONFIG, Exchange, Fleet, Load, LoadSettings, Node, SdkApp, fetch};

pub const CLIENTS_PER_ROUTER: usize = 8;
const CANARY: &str = r#"
guard = "0s"
quorum = { health_window = "100ms" }
stage = [{ weight = "10%", bake = "40s" }]
"#;

/// Two routers in front of three side-by-side instances.
pub struct Trial {
    _instances: [SdkApp; 3],
    router: Node,
    pub fleet: Fleet,
}

impl Trial {
    pub async fn start(quorate: &Path) -> Self {
        let fleet = Fleet::start(quorate, &[]).await;
        let trial = Self {
            _instances: ["a", "b", "c"].map(|zone| fleet.sdk_app(&format!("web-{zone}"), zone)),
            router: fleet.router(&[]).await,
            fleet,
        };
        trial.fleet.registered(3).await;
        trial.fleet.activate(&trial.bundle(json!({}))).await;
        trial
    }

    /// The baseline takes 10 ms a request; `faults` go over that.
    fn bundle(&self, faults: Value) -> String {
        let mut settings = json!({ "marker": self.fleet.path("release"), "delay_ms": 10 });
        settings
            .as_object_mut()
            .expect("an object")
            .extend(faults.as_object().cloned().unwrap_or_default());
        self.fleet.bundle(&[("app.json", &settings.to_string())])
    }

    fn load(targets: &[SocketAddr]) -> Load {
        let clients = CLIENTS_PER_ROUTER * targets.len();
        Load::with(
            targets,
            LoadSettings {
                clients,
                pause: Duration::from_millis(2),
                ..LoadSettings::default()
            },
        )
    }

    fn routers(&self) -> [SocketAddr; 2] {
        [self.fleet.serve.listen, self.router.listen]
    }

    /// Rolls out a candidate with `faults`. If that is aborted, returns how many requests it served.
    pub async fn canary(&self, faults: Value) -> Option<u64> {
        let load = Self::load(&self.routers());
        load.sees(300, Exchange::succeeded).await;
        let generation = self.fleet.publish(&self.bundle(faults), CANARY).await;
        let has_ended = |status: &Value| {
            ["FAILED", "COMPLETE"]
                .iter()
                .any(|state| status["rollout"]["state"] == *state)
                && status["routers_applied"] == true
        };
        let status = self.fleet.status_when("the verdict", has_ended).await;
        load.stop().await;
        (status["rollout"]["state"] == "FAILED").then(|| self.executed_on(generation))
    }

    fn executed_on(&self, generation: u64) -> u64 {
        let executions = self.fleet.journal.read();
        executions
            .iter()
            .filter(|execution| execution.generation == generation)
            .count() as u64
    }

    /// How many requests a candidate that fails them all serves through one router, with the
    /// registry killed before the first of them.
    pub async fn harm_without_registry(&mut self) -> u64 {
        let generation = self
            .fleet
            .publish(&self.bundle(json!({ "fail_every": 1 })), CANARY)
            .await;
        let is_routed = |status: &Value| {
            status["rollout"]["effective_weight"] == "10%" && status["routers_applied"] == true
        };
        self.fleet
            .status_when("the canary to have its weight", is_routed)
            .await;
        self.fleet.serve.process.kill();
        let load = Self::load(&[self.router.listen]);
        load.sees(3000, |_| true).await;
        load.stop().await;
        self.executed_on(generation)
    }

    /// From sending a rollback to the start of the last request that the failed generation served.
    /// The commit lies in between, so this overstates the time since the commit.
    pub async fn rollback_lag(&self) -> Duration {
        let failed = self.fleet.activate(&self.bundle(json!({}))).await;
        let load = Self::load(&self.routers());
        load.served_by(failed, 100).await;
        let call = self
            .fleet
            .cli
            .api(Method::POST, &format!("/v1/configs/{CONFIG}/orders"));
        let sent = Instant::now();
        let reply = fetch(call.json(&json!({ "action": { "rollback": {} } }))).await;
        assert_eq!(reply.expect("an answer").status, 200);
        load.sees(300, |exchange| exchange.generation() != Some(failed))
            .await;
        let exchanges = load.stop_without_failures().await;
        let served = exchanges
            .iter()
            .filter(|exchange| exchange.generation() == Some(failed));
        served
            .map(|exchange| exchange.sent.saturating_duration_since(sent))
            .max()
            .unwrap_or_default()
    }
}
