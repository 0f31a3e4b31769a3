//! Good and bad candidates under load, with nobody watching.

use quorate_bench::{
    CONFIG, Fleet, Load,
    verdicts::{CLIENTS_PER_ROUTER, Trial},
};
use serde_json::json;

use super::{blocked, three_zones};
use crate::QUORATE;

const FAST_DEFAULT: &str = "bake = '100ms'\nguard = '500ms'\nquorum.health_window = '100ms'";

#[tokio::test]
async fn the_default_stages_run_to_the_end_under_load() {
    let (_apps, fleet) = three_zones(&[]).await;
    let load = Load::start(&[fleet.serve.listen]);
    fleet
        .cli
        .ok(&[
            "plan",
            CONFIG,
            "--set",
            &fleet.file("plan.toml", FAST_DEFAULT),
        ])
        .await;
    let said = fleet
        .cli
        .ok(&["publish", CONFIG, &fleet.app_bundle("v2"), "--wait"])
        .await;
    assert!(said.contains("zone=c"), "{said}");
    load.stop_without_failures().await;
    let events = fleet.cli.json(&["history", CONFIG, "--events"]).await;
    let of_second = events
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .filter(|event| event["generation"] == 2);
    let states: Vec<_> = of_second
        .map(|event| event["state"].as_str().unwrap())
        .collect();
    assert_eq!(
        states[1..],
        [
            "SHADOW",
            "CANARY",
            "CANARY",
            "CANARY",
            "CANARY",
            "AWAITING_QUORUM",
            "GUARD",
            "COMPLETE"
        ]
    );
}

#[tokio::test]
async fn a_candidate_that_fails_one_request_in_twenty_never_promotes_even_after_a_restart() {
    let mut trial = Trial::start(QUORATE.as_ref()).await;
    assert!(trial.canary(json!({ "fail_every": 20 })).await.is_some());
    trial.fleet.serve.restart().await;
    let status = trial.fleet.status().await;
    assert_eq!(
        (&status["active"]["generation"], &status["rollout"]["state"]),
        (&json!(1), &json!("FAILED"))
    );
    assert!(
        status["rollout"]["verdict"]["candidate"]["errors"].as_u64() > Some(4),
        "{status:#}"
    );
}

#[tokio::test]
async fn a_slow_candidate_is_aborted() {
    let trial = Trial::start(QUORATE.as_ref()).await;
    assert!(trial.canary(json!({ "delay_ms": 1500 })).await.is_some());
    assert!(
        trial.fleet.status().await["rollout"]["reason"]
            .as_str()
            .unwrap()
            .contains("slow answers")
    );
}

#[tokio::test]
async fn a_candidate_that_fails_everything_harms_few_requests_with_the_registry_down() {
    let harmed = Trial::start(QUORATE.as_ref())
        .await
        .harm_without_registry()
        .await;
    assert!(
        (1..=25 + CLIENTS_PER_ROUTER as u64).contains(&harmed),
        "{harmed}"
    );
}

#[tokio::test]
async fn errors_during_the_guard_roll_back_and_the_wait_says_so() {
    let (_apps, fleet) = three_zones(&[]).await;
    let load = Load::start(&[fleet.serve.listen]);
    let bundle = fleet.bundle(&[("app.json", r#"{"marker": "v2", "fail_every": 8}"#)]);
    let plan = fleet.file(
        "plan.toml",
        "stage = []\nbudget.error_rate = '1%'\nquorum.health_window = '100ms'",
    );
    let waited = fleet
        .cli
        .run(&["publish", CONFIG, &bundle, "--plan", &plan, "--wait"])
        .await;
    assert_eq!(waited.code, Some(6), "{waited:?}");
    assert_eq!(fleet.active(1).await["rollout"]["state"], "ROLLED_BACK");
    load.served_by(1, 20).await;
    assert_eq!(
        fleet.cli.json(&["history", CONFIG]).await[0]["by"],
        "promoter"
    );
}

#[tokio::test]
async fn without_samples_only_a_waiver_on_record_promotes_and_stale_reports_hold_even_that() {
    let (_apps, fleet) = three_zones(&["--lease", "100s"]).await;
    let router = fleet.router(&[]).await;
    fleet.publish(&fleet.app_bundle("v2"), FAST_DEFAULT).await;
    blocked(&fleet, "sample_too_small", "0 of the 100").await;
    router.process.pause();
    blocked(&fleet, "reports_missing", "has not reported").await;
    fleet
        .cli
        .ok(&["waive", CONFIG, "--reason", "no traffic at night"])
        .await;
    assert_eq!(fleet.status().await["active"]["generation"], 1);
    router.process.resume();
    fleet.active(2).await;
    let events = fleet.cli.ok(&["history", CONFIG, "--events"]).await;
    assert!(events.contains("no traffic at night"), "{events}");
}

#[tokio::test]
async fn a_fix_ships_while_the_active_generation_fails_every_request() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let _apps = ["a", "b"].map(|zone| fleet.sdk_app(&format!("web-{zone}"), zone));
    fleet.registered(2).await;
    fleet
        .activate(&fleet.bundle(&[("app.json", r#"{"marker": "v1", "fail_every": 1}"#)]))
        .await;
    let load = Load::start(&[fleet.serve.listen]);
    fleet
        .publish(
            &fleet.app_bundle("v2"),
            &format!("budget.error_rate = '1%'\n{FAST_DEFAULT}"),
        )
        .await;
    fleet.rollout_is("COMPLETE").await;
    load.served_by(2, 20).await;
}
