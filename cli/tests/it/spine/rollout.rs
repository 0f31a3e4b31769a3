//! Whole rollouts under load.

use quorate_bench::{
    CONFIG, Exchange, Fault, FaultProxy, Fleet, Load, LoadSettings, MANUAL_PLAN, QUICK_PLAN,
    SdkApp,
    check::{Count, Release, Releases, Tally, Traffic},
};

use crate::QUORATE;

/// Asserts that each request ran once, on the generation in its header, as it required.
pub fn assert_sound(fleet: &Fleet, exchanges: Vec<Exchange>) -> Tally {
    let release = |generation| (generation, Release::of(&format!("v{generation}"), &[]));
    let releases: Releases = (1..=3).map(release).collect();
    let traffic = Traffic {
        exchanges,
        executions: fleet.journal.read(),
        ..Traffic::default()
    };
    let mut tally = Tally::default();
    traffic.check(&releases, &mut tally);
    assert_eq!(tally.violations(), [], "{tally}");
    assert!(traffic.executions.len() as u64 >= tally.get(Count::Served));
    tally
}

#[tokio::test]
async fn six_instances_go_through_canary_promotion_and_rollback_without_a_failed_request() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let _instances = ["a", "b", "c"].map(|zone| {
        let sdk = fleet.sdk_app(&format!("sdk-{zone}"), zone);
        (
            sdk,
            fleet.python_agent(&format!("python-{zone}"), zone, &[]),
        )
    });
    fleet.registered(6).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    let settings = LoadSettings {
        clients: 8,
        ..LoadSettings::default()
    };
    let load = Load::with(&[fleet.serve.listen], settings);
    load.require(&["1", ">=1"]);

    fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    fleet.acknowledged(2, 6).await;
    load.served_by(2, 1).await;
    load.require(&["1", ">=1", "2", ">=2"]);
    let mut exchanges = load.take();
    load.sees(400, |exchange| exchange.require.is_none()).await;
    let canary = load.take();
    let unpinned = || canary.iter().filter(|exchange| exchange.require.is_none());
    let on_candidate = unpinned().filter(|exchange| exchange.generation() == Some(2));
    let percent = on_candidate.count() * 100 / unpinned().count();
    assert!((3..=18).contains(&percent), "{percent}% went to the canary");

    fleet.order("advance").await;
    fleet.active(2).await;
    load.served_by(2, 50).await;
    // A rollback revokes generation 2, so clients that require it would rightly be refused.
    load.require(&["1", ">=1"]);
    load.sees(50, Exchange::succeeded).await;
    fleet.order("rollback").await;
    fleet.active(1).await;
    let is_back =
        |exchange: &Exchange| exchange.require.is_none() && exchange.generation() == Some(1);
    load.sees(50, is_back).await;

    exchanges.extend(canary);
    exchanges.extend(load.stop().await);
    assert_eq!(assert_sound(&fleet, exchanges).get(Count::Refused), 0);
    let mut served: Vec<_> = fleet
        .journal
        .read()
        .into_iter()
        .map(|e| (e.instance, e.generation))
        .collect();
    served.sort();
    served.dedup();
    assert_eq!(
        served.len(),
        12,
        "each instance serves both generations: {served:?}"
    );
    let violations = fleet
        .serve
        .metric("quorate_mixed_generation_violations_total", &[]);
    assert_eq!(violations.await, Some(0.0));
    let history = fleet.cli.json(&["history", CONFIG]).await;
    let moves: Vec<_> = history
        .as_array()
        .unwrap()
        .iter()
        .map(|r| (r["kind"].as_str().unwrap(), r["to"].as_u64().unwrap()))
        .collect();
    assert_eq!(moves, [("rollback", 1), ("promotion", 2), ("promotion", 1)]);
}

#[tokio::test]
async fn killing_serve_mid_rollout_loses_nothing_that_was_acknowledged() {
    let mut fleet = Fleet::start(QUORATE, &[]).await;
    let router = fleet.router(&[]).await;
    let _instances = (
        fleet.sdk_app("web-1", "a"),
        fleet.python_agent("web-2", "b", &[]),
    );
    fleet.registered(2).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    let load = Load::start(&[router.listen]);
    fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    fleet.acknowledged(2, 2).await;
    let before = fleet.status().await;
    fleet.cli.ok(&["weight", CONFIG, "37.5%"]).await;

    fleet.serve.process.kill();
    load.served_by(2, 5).await;
    fleet.serve.restart().await;
    let after = fleet.cli.json(&["status", CONFIG]).await;
    assert_eq!(after["active"], before["active"]);
    assert_eq!(after["rollout"]["digest"], before["rollout"]["digest"]);
    assert_eq!(after["rollout"]["state"], "CANARY");
    assert_eq!(after["rollout"]["requested_weight"], "37.5%");

    fleet.order("advance").await;
    fleet.serve.restart().await;
    assert_eq!(fleet.active(2).await["active"]["receipt"], 2);
    fleet.rollout_is("COMPLETE").await;
    load.served_by(2, 20).await;
    assert_sound(&fleet, load.stop_without_failures().await);
}

#[tokio::test]
async fn a_download_that_falls_silent_is_started_again_on_another_node() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let link = FaultProxy::start(fleet.serve.admin).await;
    link.inject(Fault::DelayAfter("/files/"));
    let cli = fleet.cli.via(&format!("{},{}", link.url(), fleet.cli.url));
    let _instance = SdkApp::start(&cli, "web-1", "a", &fleet.journal);
    let bundle = fleet.app_bundle("v1");
    let too_large_to_enclose = "x".repeat(200_000);
    std::fs::write(format!("{bundle}/large.txt"), too_large_to_enclose).unwrap();
    fleet.publish(&bundle, QUICK_PLAN).await;
    fleet.active(1).await;
    assert_eq!(link.fault(), Some(Fault::Delay));
}
