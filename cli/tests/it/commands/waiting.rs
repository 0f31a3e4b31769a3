//! `wait` and `publish --wait`: each outcome has its exit code.

use quorate_bench::{CONFIG, Fault, FaultProxy, Fleet, MANUAL_PLAN, Process, QUICK_PLAN};
use serde_json::{Value, json};

use super::{in_canary, ok, says, serving};

fn publish_and_wait(fleet: &Fleet, marker: &str, plan: &str) -> Process {
    let (folder, plan) = (fleet.app_bundle(marker), fleet.file("plan.toml", plan));
    fleet
        .cli
        .spawn(&["publish", CONFIG, &folder, "--plan", &plan, "--wait"])
}

async fn ends(mut waiting: Process, code: i32, phrases: &[&str]) {
    assert_eq!(
        waiting.exit().await.code(),
        Some(code),
        "{}",
        waiting.stdout()
    );
    says(&waiting.stdout(), phrases);
}

#[tokio::test]
async fn a_wait_rides_out_a_crash_of_the_registry_and_ends_with_the_rollout() {
    let (mut fleet, _puppets) = serving(&[("app.json", "1")]).await;
    let waiting = publish_and_wait(&fleet, "two", MANUAL_PLAN);
    waiting.says("CANARY").await;
    fleet.serve.process.kill();
    waiting.says("the registry does not answer").await;
    fleet.serve.restart().await;
    fleet.order("advance").await;
    ends(waiting, 0, &["generation 2 is active on every live router"]).await;
    assert_eq!(fleet.cli.json(&["wait", CONFIG]).await["state"], "COMPLETE");
}

#[tokio::test]
async fn a_wait_outlasts_a_router_that_has_not_applied_the_pointer() {
    let (fleet, _puppets) = serving(&[("app.json", "1")]).await;
    let router = fleet.router(&[]).await;
    router.process.pause();
    let mut waiting = publish_and_wait(&fleet, "two", QUICK_PLAN);
    waiting.says("waiting for the routers").await;
    says(&ok(&fleet, "status", &[]).await, &["behind:"]);
    assert!(waiting.exited().is_none());
    router.process.resume();
    ends(waiting, 0, &["generation 2 is active"]).await;
}

#[tokio::test]
async fn a_timeout_an_abort_and_a_supersession_each_have_their_code() {
    let (fleet, _puppets) = in_canary().await;
    let impatient = fleet.cli.spawn(&["wait", CONFIG, "--timeout", "200ms"]);
    ends(impatient, 7, &["its rollout goes on"]).await;

    let waiting = publish_and_wait(&fleet, "two", MANUAL_PLAN);
    waiting.says("CANARY").await;
    ok(
        &fleet,
        "publish",
        &[&fleet.app_bundle("three"), "--supersede"],
    )
    .await;
    ends(waiting, 5, &["generation 2 was superseded"]).await;

    ok(&fleet, "abort", &["--reason", "wrong prices"]).await;
    let waiting = fleet.cli.spawn(&["wait", CONFIG]);
    ends(waiting, 4, &["generation 3 was aborted: wrong prices"]).await;
    assert!(!ok(&fleet, "status", &[]).await.contains("_threshold"));
}

#[tokio::test]
async fn a_rejected_candidate_fails_the_wait_with_the_instances_error() {
    let (fleet, puppets) = serving(&[("app.json", "1")]).await;
    let message = format!("{0}\nno such port\n{0}", "noise ".repeat(30));
    puppets[1].say(move |status: &mut Value| {
        if status["generation"] == 2 {
            status["state"] = "REJECTED".into();
            status["failure"] =
                json!({ "stage": "validate", "code": "invalid", "message": message });
        }
    });
    let waiting = publish_and_wait(&fleet, "two", QUICK_PLAN);
    ends(
        waiting,
        3,
        &["generation 2 failed", "web-b rejected", "no such port"],
    )
    .await;
}

#[tokio::test]
async fn a_breach_that_only_pauses_still_ends_the_wait() {
    let (fleet, _puppets) = serving(&[("app.json", "1")]).await;
    fleet
        .cli
        .ok(&["publish", "pricing", &fleet.app_bundle("never active")])
        .await;
    let plan = format!("deadline = '1s'\non_breach = 'pause'{QUICK_PLAN}");
    let (folder, plan) = (fleet.app_bundle("two"), fleet.file("plan.toml", &plan));
    ok(
        &fleet,
        "publish",
        &[&folder, "--plan", &plan, "--requires", "pricing=1"],
    )
    .await;
    let waiting = fleet.cli.spawn(&["wait", CONFIG]);
    ends(
        waiting,
        8,
        &["paused after a breach", "deadline", "requires pricing"],
    )
    .await;
}

#[tokio::test]
async fn no_change_still_waits_for_the_guard_and_a_rollback_ends_it() {
    let (fleet, _puppets) = serving(&[("app.json", "1")]).await;
    let plan = QUICK_PLAN.replace("0s", "1h");
    let first = publish_and_wait(&fleet, "two", &plan);
    first.says("GUARD").await;
    let again = publish_and_wait(&fleet, "two", &plan);
    again.says("GUARD").await;
    fleet.order("rollback").await;
    ends(first, 6, &["generation 2 was rolled back"]).await;
    ends(again, 6, &["no change", "generation 2 was rolled back"]).await;
    ends(
        fleet.cli.spawn(&["wait", CONFIG, "--generation", "1"]),
        0,
        &["is active"],
    )
    .await;
}

#[tokio::test]
async fn an_order_whose_answer_is_lost_is_repeated_and_happens_once() {
    let (fleet, _puppets) = serving(&[("app.json", "1")]).await;
    fleet.activate(&fleet.app_bundle("two")).await;
    let proxy = FaultProxy::start(fleet.serve.admin).await;
    proxy.inject(Fault::DropReplies);
    let rollback = fleet.cli.via(&proxy.url()).spawn(&["rollback", CONFIG]);
    fleet.active(1).await;
    proxy.heal();
    ends(rollback, 0, &["generation 1 is active again (receipt 3)"]).await;
}
