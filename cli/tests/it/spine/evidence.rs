//! What holds the pointer back, and how `status` says so.

use quorate_bench::{CONFIG, Fleet, MANUAL_PLAN, Puppet, QUICK_PLAN};
use serde_json::{Value, json};

use crate::QUORATE;

/// A fleet on generation 1, with `web-a` and `web-b` in zones of their own.
async fn two_zones() -> (Fleet, Puppet, Puppet) {
    let fleet = Fleet::start(QUORATE, &["--lease", "2s"]).await;
    let (a, b) = (member(&fleet, "a"), member(&fleet, "b"));
    fleet.registered(2).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    (fleet, a, b)
}

fn member(fleet: &Fleet, zone: &str) -> Puppet {
    Puppet::start(&fleet.cli, &format!("web-{zone}"), json!({ "zone": zone }))
}

/// Waits until zone b blocks generation 2 for `reason`, and checks what the operator sees.
async fn assert_zone_b_blocks(fleet: &Fleet, reason: &str) {
    let names_it = |blocker: &Value| {
        blocker["code"] == "zone_below_threshold"
            && (&blocker["have"], &blocker["need"]) == (&json!(0), &json!(1))
            && blocker["instances"][0]["name"] == "web-b"
            && blocker["instances"][0]["reason"] == reason
    };
    let blocks = |status: &Value| {
        status["rollout"]["blockers"]
            .as_array()
            .unwrap()
            .iter()
            .any(names_it)
    };
    fleet.acknowledged(2, 1).await;
    fleet.status_when(reason, blocks).await;
    let status = fleet.cli.json(&["status", CONFIG]).await;
    assert!(blocks(&status), "{status:#}");
    assert_eq!(status["active"]["generation"], 1);
    let screen = fleet.cli.ok(&["status", CONFIG]).await;
    assert!(
        screen.contains("zone b") && screen.contains("web-b"),
        "{screen}"
    );
}

#[tokio::test]
async fn a_zone_below_its_threshold_blocks_promotion_until_it_acknowledges() {
    let (fleet, _a, b) = two_zones().await;
    b.say(|status| status["state"] = "STAGED".into());
    fleet.publish(&fleet.app_bundle("v2"), QUICK_PLAN).await;
    assert_zone_b_blocks(&fleet, "not_applied").await;
    b.say(|_| {});
    fleet.active(2).await;
}

#[tokio::test]
async fn an_ack_with_the_wrong_digest_blocks_promotion() {
    let (fleet, _a, b) = two_zones().await;
    b.say(|status| status["digest"] = format!("sha256:{:064}", 0).into());
    fleet.publish(&fleet.app_bundle("v2"), QUICK_PLAN).await;
    assert_zone_b_blocks(&fleet, "wrong_digest").await;
    b.say(|_| {});
    fleet.active(2).await;
}

#[tokio::test]
async fn a_killed_instance_leaves_quorum_and_its_namesake_inherits_no_ack() {
    let (fleet, _a, b) = two_zones().await;
    drop(b);
    let mut agent = fleet.python_agent("web-b", "b", &[]);
    fleet
        .instances_when("the agent", |rows| {
            rows.iter().any(|row| row["profile"]["address"].is_string())
        })
        .await;
    fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    fleet.acknowledged(2, 2).await;
    agent.process.kill();
    fleet.registered(1).await;
    fleet.order("advance").await;
    assert_zone_b_blocks(&fleet, "dead_boot").await;

    let downloading = |status: &mut Value| status["state"] = "DISCOVERED".into();
    let namesake = Puppet::saying(&fleet.cli, "web-b", json!({ "zone": "b" }), downloading);
    assert_zone_b_blocks(&fleet, "not_staged").await;
    namesake.say(|_| {});
    fleet.active(2).await;
    let path = format!("/v1/configs/{CONFIG}/receipts/2");
    let receipt = fleet.cli.read_when(&path, "the receipt", |_| true).await;
    assert_eq!(receipt["grounds"]["acks"][1]["boot"], namesake.boot);
}
