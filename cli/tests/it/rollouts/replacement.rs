//! Rollouts while instances come and go, and while one release overtakes another.

use quorate_bench::{Agent, CONFIG, Fleet, Load, MANUAL_PLAN};

use super::{blocked, three_zones};
use crate::QUORATE;

async fn stop(agents: impl IntoIterator<Item = Agent>) {
    for mut agent in agents {
        assert!(agent.process.terminate().await.success());
    }
}

#[tokio::test]
async fn a_rollout_finishes_while_the_fleet_doubles_halves_and_is_replaced() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let wave = |number: u32| {
        ["a", "b"].map(|zone| fleet.python_agent(&format!("{zone}-{number}"), zone, &[]))
    };
    let first = wave(1);
    fleet.registered(2).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    let load = Load::start(&[fleet.serve.listen]);
    fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    let second = wave(2);
    fleet.acknowledged(2, 4).await;
    stop(first).await;
    let [_a, b] = wave(3);
    fleet.acknowledged(2, 4).await;
    stop(second.into_iter().chain([b])).await;

    fleet.order("advance").await;
    assert_eq!(
        blocked(&fleet, "zone_below_threshold", "zone b").await["active"]["generation"],
        1
    );
    let _b = fleet.python_agent("b-4", "b", &[]);
    fleet.active(2).await;
    load.stop_without_failures().await;
    let receipt = fleet.cli.json(&["receipt", CONFIG, "2"]).await;
    let witnesses: Vec<_> = receipt["grounds"]["acks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|ack| &ack["instance"])
        .collect();
    assert_eq!(witnesses, ["a-3", "b-4"]);
}

#[tokio::test]
async fn a_second_release_is_refused_or_supersedes_and_needs_acks_of_its_own() {
    let ([_a, _b, c], fleet) = three_zones(&["--lease", "60s"]).await;
    fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    fleet.acknowledged(2, 3).await;
    drop(c);
    let (bundle, plan) = (
        fleet.app_bundle("v3"),
        fleet.file("plan.toml", quorate_bench::QUICK_PLAN),
    );
    let publish = ["publish", CONFIG, &bundle, "--plan", &plan, "--supersede"];
    assert!(fleet.cli.fails(&publish[..5]).await.contains("--supersede"));
    fleet.cli.ok(&publish).await;
    fleet.acknowledged(3, 2).await;
    assert_eq!(
        blocked(&fleet, "zone_below_threshold", "zone c").await["active"]["generation"],
        1
    );
    fleet
        .cli
        .ok(&["retire", CONFIG, "--zone", "c", "--reason", "closed"])
        .await;
    fleet.active(3).await;
}
