//! How long the registry and its routers take to recover, on three nodes and three etcd members.

use std::{
    collections::BTreeMap,
    path::Path,
    process::ExitCode,
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::json;

use crate::{CONFIG, Cluster, Fault, FaultProxy, Load, MANUAL_PLAN, Node, PATIENCE, fetch};

const TARGET: Duration = Duration::from_secs(5);
const PROBE_EVERY: Duration = Duration::from_millis(10);

/// Time a failover, an unknown promotion and a stalled feed, under load. Each must take under 5 s.
#[derive(clap::Args)]
pub struct Failover {
    /// How often to cause each fault.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Failover {
    #[tokio::main]
    pub async fn run(self, quorate: &Path, json: bool) -> anyhow::Result<ExitCode> {
        let mut cluster = Cluster::start(quorate, &[]).await;
        let links = cluster.nodes().map(|node| FaultProxy::start(node.admin));
        let links = futures::future::join_all(links).await;
        let urls: Vec<_> = links.iter().map(FaultProxy::url).collect();
        let fleet = &cluster.fleet;
        let linked = Node::start(
            &fleet.cli.via(&urls.join(",")),
            &["router", "--route", CONFIG],
        )
        .await;
        let direct = fleet.router(&[]).await;
        let _apps = ["a", "b", "c"].map(|zone| fleet.sdk_app(&format!("web-{zone}"), zone));
        fleet.registered(3).await;
        fleet.activate(&fleet.app_bundle("v0")).await;
        let load = Load::start(&[linked.listen, direct.listen]);

        let mut times: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for round in 1..=self.rounds {
            let bundle = cluster.fleet.app_bundle(&format!("v{round}"));
            let generation = cluster.fleet.publish(&bundle, MANUAL_PLAN).await;
            load.served_by(generation, 1).await;
            let mut record = |fault, time| times.entry(fault).or_default().push(time);
            record("leader killed", failover(&mut cluster).await);
            record(
                "promotion unknown",
                unknown_promotion(&cluster, generation).await,
            );
            record("feed stalled", stalled_feed(&links, &linked).await);
        }
        let exchanges = load.stop().await;
        let failed = exchanges
            .iter()
            .filter(|exchange| !exchange.succeeded())
            .count();

        times.values_mut().for_each(|times| times.sort());
        if json {
            let seconds =
                |times: &Vec<Duration>| times.iter().map(Duration::as_secs_f64).collect::<Vec<_>>();
            let seconds: BTreeMap<_, _> = times
                .iter()
                .map(|(fault, times)| (fault, seconds(times)))
                .collect();
            println!(
                "{:#}",
                json!({ "seconds": seconds, "requests": exchanges.len(), "failed": failed })
            );
        } else {
            for (fault, times) in &times {
                let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
                println!("{fault:<18} median {median:.2?}, worst {worst:.2?}");
            }
            println!("{failed} of {} requests failed", exchanges.len());
        }
        let missed = failed > 0 || times.values().flatten().any(|time| *time >= TARGET);
        Ok(ExitCode::from(u8::from(missed)))
    }
}

/// Returns how long `condition` takes to hold. It polls more often than `until`, and at a steady
/// pace.
async fn time_until(what: &str, mut condition: impl AsyncFnMut() -> bool) -> Duration {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(PROBE_EVERY).await;
    }
    started.elapsed()
}

/// Measures the time from `kill -9` of the leader until an order is committed through another node.
async fn failover(cluster: &mut Cluster) -> Duration {
    let leader = cluster.leader().await;
    let survivor = cluster.node(usize::from(leader == 0)).url();
    let cli = cluster.fleet.cli.via(&survivor);
    cluster.node(leader).process.kill();
    let time = time_until("a new leader", async || {
        let order = cli.api(Method::POST, &format!("/v1/configs/{CONFIG}/orders"));
        let order = order.json(&json!({ "action": { "weight": { "weight": "20%" } } }));
        fetch(order).await.is_ok_and(|reply| reply.status == 200)
    })
    .await;
    cluster.node(leader).restart().await;
    time
}

/// Measures how long a promotion stays unknown. The time starts when etcd answers new connections
/// again, just after a call was lost on an old one. It ends when the status shows that the pointer
/// has moved.
async fn unknown_promotion(cluster: &Cluster, generation: u64) -> Duration {
    cluster.promote_unknown().await;
    cluster.heal();
    let moved = async || cluster.fleet.status().await["active"]["generation"] == generation;
    let time = time_until("the promotion to resolve", moved).await;
    cluster.fleet.active(generation).await;
    time
}

/// Measures the time from when a router's connection goes silent for good until its table is
/// confirmed again.
async fn stalled_feed(links: &[FaultProxy], router: &Node) -> Duration {
    let age = async || {
        let seconds = router.metric("quorate_feed_age_seconds", &[]).await;
        Duration::from_secs_f64(seconds.expect("the age of the feed"))
    };
    // This silences the router's next report, since each report holds the name of the config.
    let silence = Fault::MuteNext(CONFIG);
    links.iter().for_each(|link| link.inject(silence));
    let sprung = async || links.iter().any(|link| link.fault().is_none());
    time_until("the router's next report", sprung).await;
    links.iter().for_each(FaultProxy::heal);
    let since = Instant::now();
    time_until("a fresh table", async || since.elapsed() > age().await).await
}
