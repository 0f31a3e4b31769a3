//! Reading a rollout's state, giving it orders, and what the records say afterwards.

use std::fs;

use quorate_bench::{CONFIG, Cli, MANUAL_PLAN, QUICK_PLAN};
use serde_json::{Value, json};

use super::{fails, in_canary, ok, says, serving};

#[tokio::test]
async fn status_names_what_blocks_and_retiring_it_clears_the_way() {
    let (fleet, puppets) = serving(&[("app.json", "1")]).await;
    puppets[1].say(|status: &mut Value| {
        if status["generation"] == 2 {
            status["state"] = "APPLIED".into();
            status["healthy"] = false.into();
        }
    });
    fleet.publish(&fleet.app_bundle("two"), QUICK_PLAN).await;
    fleet.acknowledged(2, 1).await;
    let unhealthy =
        |status: &Value| status["rollout"]["blockers"][0]["instances"][0]["reason"] == "unhealthy";
    fleet.status_when("web-b to report", unhealthy).await;
    let screen = ok(&fleet, "status", &[]).await;
    let blocker = [
        "zone_below_threshold",
        "0 of 1 acknowledged, 1 needed",
        "web-b unhealthy",
        "to clear it: quorate",
    ];
    says(&screen, &blocker);
    says(
        &screen,
        &[
            "AWAITING_QUORUM",
            "zone b 0/1 (need 1)",
            "generation 1: 2 HEALTHY_ACKED",
        ],
    );
    assert!(
        screen.lines().count() <= 24 && !screen.contains('\x1b'),
        "{screen}"
    );
    says(
        &fleet.cli.ok(&["status"]).await,
        &[CONFIG, "zone_below_threshold"],
    );
    says(
        &ok(&fleet, "instances", &[]).await,
        &["web-a", "2 APPLIED (unhealthy)"],
    );
    says(
        &ok(&fleet, "instances", &["web-b"]).await,
        &[&puppets[1].boot],
    );
    says(
        &fails(&fleet, "instances", &["web-z"]).await,
        &["no instance web-z"],
    );

    says(&fails(&fleet, "retire", &[]).await, &["--zone"]);
    says(
        &fails(&fleet, "retire", &["web-b", "--zone", "b"]).await,
        &["cannot be used with"],
    );
    ok(&fleet, "retire", &["--zone", "b", "--reason", "closed"]).await;
    fleet.active(2).await;
}

#[tokio::test]
async fn long_errors_leave_status_on_one_screen_and_are_whole_elsewhere() {
    let (fleet, puppets) = serving(&[("app.json", "1")]).await;
    for puppet in &puppets {
        let frames: String = (1..=40).map(|frame| format!("frame {frame}\n")).collect();
        let message = format!("{}\n{frames}no such port", puppet.boot);
        puppet.say(move |status: &mut Value| {
            if status["generation"] == 2 {
                status["state"] = "REJECTED".into();
                status["failure"] =
                    json!({ "stage": "apply", "code": "app_exited", "message": message });
            }
        });
    }
    fleet.publish(&fleet.app_bundle("two"), QUICK_PLAN).await;
    fleet.rollout_is("FAILED").await;
    let screen = ok(&fleet, "status", &[]).await;
    says(
        &screen,
        &["app_exited", "\n  no such port", "shows all of it"],
    );
    assert!(screen.lines().count() <= 24, "{screen}");
    says(
        &fleet.cli.run(&["wait", CONFIG]).await.stdout,
        &["\n  frame 20\n"],
    );
}

#[tokio::test]
async fn each_order_is_logged_with_its_reason_as_text() {
    let (fleet, _puppets) = in_canary().await;
    let orders = ["pause", "resume", "waive", "advance"];
    for verb in orders {
        ok(&fleet, verb, &["--reason", &format!("{verb}\n\x1b[2J")]).await;
    }
    fleet.active(2).await;
    ok(
        &fleet,
        "rollback",
        &["--to", "1", "--expect-generation", "2"],
    )
    .await;

    let log = ok(&fleet, "history", &["--events"]).await;
    for verb in orders {
        says(&log, &[&format!(": {verb}\\n\\u{{1b}}[2J")]);
    }
    let moves = fleet.cli.json(&["history", CONFIG]).await;
    let moves: Vec<_> = moves
        .as_array()
        .unwrap()
        .iter()
        .map(|one| &one["to"])
        .collect();
    assert_eq!(moves, [1, 2, 1]);
    let page = fleet
        .cli
        .run(&["history", CONFIG, "--limit", "1", "--before", "3"])
        .await;
    assert_eq!(page.stdout.lines().count(), 2);
    says(&page.stdout, &["promotion  1     2"]);
    says(&page.stderr, &["--before 2"]);
    says(&fails(&fleet, "confirm", &[]).await, &["not frozen"]);
}

#[tokio::test]
async fn a_weight_is_exact_checked_and_can_expire() {
    let (fleet, _puppets) = in_canary().await;
    fleet.acknowledged(2, 2).await;
    let revision = fleet.status().await["revision"].to_string();
    says(
        &ok(&fleet, "weight", &["12.5%"]).await,
        &["12.5% requested"],
    );
    let stale = fails(&fleet, "weight", &["20%", "--expect-revision", &revision]).await;
    says(&stale, &["expected revision"]);
    for weight in ["NaN", "-1", "101", "0.5"] {
        says(
            &fails(&fleet, "weight", &[weight]).await,
            &["is not a percentage"],
        );
    }
    assert_eq!(fleet.status().await["rollout"]["requested_weight"], "12.5%");

    ok(&fleet, "weight", &["50%", "--expires-after", "100ms"]).await;
    let expired = |status: &Value| status["rollout"]["requested_weight"] == "0%";
    fleet.status_when("the weight to expire", expired).await;
}

#[tokio::test]
async fn the_default_plan_reads_back_as_shown_and_steers_a_publish() {
    let (fleet, _puppets) = serving(&[("app.json", "1")]).await;
    let built_in = ok(&fleet, "plan", &[]).await;
    says(&built_in, &["built-in", "on_breach = \"rollback\""]);
    let saved = format!("\u{feff}{}", MANUAL_PLAN.replace('\n', "\r\n"));
    ok(&fleet, "plan", &["--set", &fleet.file("plan.toml", &saved)]).await;
    let shown = ok(&fleet, "plan", &[]).await;
    ok(&fleet, "plan", &["--set", &fleet.file("plan.toml", &shown)]).await;
    assert_eq!(ok(&fleet, "plan", &[]).await, shown);

    let preview = ok(&fleet, "publish", &[&fleet.app_bundle("two"), "--dry-run"]).await;
    says(&preview, &["10%", "until `quorate advance`"]);
    ok(&fleet, "plan", &["--clear"]).await;
    assert_eq!(ok(&fleet, "plan", &[]).await, built_in);
}

#[tokio::test]
async fn a_saved_receipt_is_rechecked_offline_and_fails_once_edited() {
    let (fleet, _puppets) = serving(&[("app.json", "1")]).await;
    says(
        &ok(&fleet, "receipt", &[]).await,
        &["promotion", "web-a", "web-b"],
    );
    let mut receipt = fleet.cli.json(&["receipt", CONFIG, "1"]).await;
    let (offline, path) = (
        Cli::new(crate::QUORATE),
        fleet.file("receipt.json", &receipt.to_string()),
    );
    says(
        &offline.ok(&["receipt", "--check", &path]).await,
        &["reaches quorum"],
    );

    let first = receipt["grounds"]["acks"][0].clone();
    for (acks, why) in [
        (json!([first]), "does not reach quorum"),
        (json!([first, first]), "counted twice"),
    ] {
        receipt["grounds"]["acks"] = acks;
        fs::write(&path, receipt.to_string()).unwrap();
        says(&offline.fails(&["receipt", "--check", &path]).await, &[why]);
    }
}
