//! Rolls a scenario out on real processes: `quorate serve`, and one agent with its program in each of
//! three zones. The plan is the default one, with a shorter bake and guard.

mod app;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::Path,
    time::{Duration, Instant},
};

pub use app::Shop;
use futures::{StreamExt, stream};
use rand::{SeedableRng, rngs::StdRng};
use reqwest::{Body, Client};
use serde_json::Value;
use tokio::{sync::watch, task::JoinSet, time::MissedTickBehavior};

use super::{
    scenario::{Clients, Harm, LOOP_RATE, Loop, Outcome, Phase, Scenario},
    shop::{Behaviour, Effect, PATIENCE, Request},
};
use crate::{CONFIG, Fleet, client, fetch};

const DEFAULT_BAKE: Duration = Duration::from_secs(30);
const TRAFFIC_BEFORE: Duration = Duration::from_secs(3);
/// A rollout that has not ended after this many bakes counts as neither shipped nor stopped.
const MOST_BAKES: u32 = 40;

#[derive(Debug, Clone, Copy)]
pub struct Pace {
    pub per_second: f64,
    /// The guard lasts twice this. Outages and a bad release's lifetimes shrink in proportion.
    pub bake: Duration,
}

/// The rollout's present phase and when it began.
type Stage = Option<(Phase, Instant)>;

/// `bench` is this program, which the agents run as the shop.
pub async fn roll_out(quorate: &Path, bench: &Path, scenario: &Scenario, pace: Pace) -> Outcome {
    let fleet = Fleet::start(quorate, &[]).await;
    let bench = bench.to_str().expect("a path in UTF-8");
    let _agents = ["a", "b", "c"].map(|zone| fleet.agent(zone, zone, &["--", bench, "shop", zone]));
    fleet.registered(3).await;
    let [active, candidate] = scenario.releases().map(|mut release| {
        for rule in &mut release.own {
            if let Effect::ExitAfterMs(after) = &mut rule.effect {
                *after = (*after as f64 * pace.bake.div_duration_f64(DEFAULT_BAKE)) as u64;
            }
        }
        release
    });
    let bundle = |release: &Behaviour| {
        let json = serde_json::to_string(release).expect("plain JSON");
        fleet.bundle(&[("shop.json", &json)])
    };
    fleet.activate(&bundle(&active)).await;

    let (stage, stages) = watch::channel(None);
    let users = Users {
        scenario,
        pace,
        router: fleet.serve.listen,
        patience: if candidate.hangs() {
            PATIENCE
        } else {
            crate::PATIENCE
        },
        stages,
        started: Instant::now(),
    };
    let steering = async {
        tokio::time::sleep(TRAFFIC_BEFORE).await;
        let (bake, guard) = (pace.bake.as_millis(), 2 * pace.bake.as_millis());
        let plan = format!("bake = '{bake}ms'\nguard = '{guard}ms'");
        let flags: Vec<_> = scenario
            .may_change
            .iter()
            .flat_map(|one| ["--may-change", one])
            .collect();
        fleet.publish_with(&bundle(&candidate), &plan, &flags).await;
        follow(&fleet, stage, pace).await
    };
    let (outcome, harm, _) = tokio::join!(steering, users.send(None), async {
        match &scenario.looping {
            Some(looping) => users.send(Some(looping)).await,
            None => Vec::new(),
        }
    });
    Outcome { harm, ..outcome }
}

/// Follows the rollout to its end, and tells the users of its phases.
async fn follow(fleet: &Fleet, stage: watch::Sender<Stage>, pace: Pace) -> Outcome {
    let (mut outcome, published) = (Outcome::default(), Instant::now());
    while published.elapsed() < pace.bake * MOST_BAKES {
        let status: Value = fleet
            .cli
            .read_when(&format!("/v1/configs/{CONFIG}"), "a status", |_| true)
            .await;
        let rollout = &status["rollout"];
        let phase = match rollout["state"].as_str().expect("a state") {
            "GUARD" => Some(Phase::Guard),
            "CANARY" | "AWAITING_QUORUM" if rollout["effective_weight"] != "0%" => {
                Some(Phase::Canary)
            }
            "COMPLETE" => {
                return Outcome {
                    is_complete: true,
                    ..outcome
                };
            }
            "FAILED" | "ROLLED_BACK" => {
                let stopped_for = rollout["reason"].as_str().map(str::to_owned);
                return Outcome {
                    stopped_for,
                    ..outcome
                };
            }
            _ => None,
        };
        if phase != stage.borrow().map(|(phase, _)| phase) {
            stage.send_replace(phase.map(|phase| (phase, Instant::now())));
        }
        if phase == Some(Phase::Guard) {
            outcome.promoted_after.get_or_insert(published.elapsed());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    outcome
}

struct Users<'a> {
    scenario: &'a Scenario,
    pace: Pace,
    router: SocketAddr,
    patience: Duration,
    /// Closed once the rollout has ended.
    stages: watch::Receiver<Stage>,
    started: Instant,
}

impl Users<'_> {
    /// Sends the ordinary users' requests, or the looping client's, at a steady rate whatever the
    /// answers take. Returns those that the candidate harmed.
    async fn send(&self, looping: Option<&Loop>) -> Vec<Harm> {
        let rate = looping.map_or(self.pace.per_second, |_| LOOP_RATE);
        let mut ticks = tokio::time::interval(Duration::from_secs_f64(1.0 / rate));
        // Catching up on a busy machine would only make it busier.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let client = match looping.is_some_and(|one| one.has_own_address) {
            true => {
                let builder = quorate_api::http_client().tls_certs_only([]);
                let builder = builder.local_address(IpAddr::from(Ipv4Addr::new(127, 0, 0, 2)));
                builder.build().expect("an HTTP client")
            }
            false => client(),
        };
        let (mut random, mut requests) = (StdRng::seed_from_u64(rand::random()), JoinSet::new());
        while self.stages.has_changed().is_ok() {
            ticks.tick().await;
            let stage = *self.stages.borrow();
            let since = |phase| Some(stage.filter(|(now, _)| *now == phase)?.1.elapsed());
            let outage = self
                .scenario
                .outage
                .as_ref()
                .and_then(|one| since(one.phase));
            let is_out = outage
                .is_some_and(|since| (self.pace.bake / 4..self.pace.bake * 7 / 4).contains(&since));
            let request = match looping {
                Some(one) if since(one.phase).is_none() => continue,
                Some(one) => one.request(&mut random),
                None => self.scenario.request(is_out, &mut random),
            };
            let is_canary = since(Phase::Guard).is_none();
            requests.spawn(self.ask(&client, request, looping, is_canary));
        }
        requests.join_all().await.into_iter().flatten().collect()
    }

    fn ask(
        &self,
        client: &Client,
        request: Request,
        looping: Option<&Loop>,
        is_canary: bool,
    ) -> impl Future<Output = Option<Harm>> + use<> {
        let Request {
            method,
            path,
            user,
            doomed,
        } = request;
        let url = format!("http://{}{path}", self.router);
        let call = client.request(method.parse().expect("a method"), url);
        let mut call = call
            .header(app::USER, user)
            .header(app::DOOMED, doomed.to_string());
        call = match self.scenario.clients {
            Clients::Keyed(_) => call.header("x-canary-key", user),
            Clients::Connections => call.header("connection", "close"),
        };
        if looping.is_some_and(|one| one.phase == Phase::Canary) {
            call = call.header("x-config-require", 2);
        }
        if looping.is_some_and(|one| one.uploads_slowly) {
            let pieces = stream::iter(0..4).then(async |_| {
                tokio::time::sleep(Duration::from_millis(500)).await;
                Ok::<_, std::io::Error>("piece")
            });
            call = call.body(Body::wrap_stream(pieces));
        }
        let (call, started) = (call.timeout(self.patience), self.started);
        async move {
            let sent = started.elapsed();
            let reply = fetch(call).await.ok();
            let is_harmed = reply.as_ref().is_none_or(|reply| {
                reply.status == 502
                    || reply.generation() == Some(2) && reply.header(app::OWN) == Some("true")
            });
            let is_askable = reply.is_some_and(|reply| matches!(reply.status, 404 | 500..));
            is_harmed.then(|| Harm {
                sent,
                ended: started.elapsed(),
                was_savable: is_canary && is_askable && method == "GET",
            })
        }
    }
}
