//! Rules that a publisher cannot skip: the least plan, approval and locks.

use quorate_bench::{Cli, Fleet, MANUAL_PLAN, QUICK_PLAN, until};

use super::{blocker, ok, refused, says, takes_all, two_zones};
use crate::access::holder;

async fn publishers(fleet: &Fleet, policy: &str) -> [Cli; 2] {
    ok(
        &fleet.cli,
        "policy",
        &["--set", &fleet.file("policy.toml", policy)],
    )
    .await;
    [
        holder(&fleet.cli, "ci", "publisher", &[]).await,
        holder(&fleet.cli, "oncall", "publisher", &[]).await,
    ]
}

#[tokio::test]
async fn a_publisher_can_make_the_least_plan_stricter_and_cannot_get_around_it() {
    let (_apps, fleet) = two_zones(&[]).await;
    let least = "stage = [{ weight = '10%', bake = '10m' }]\nmay_change = ['/old/**=404']";
    let [ci, _] = publishers(&fleet, &format!("[least_plan]\n{least}")).await;
    let shown = fleet.file("policy.toml", &ok(&ci, "policy", &[]).await);
    ok(&fleet.cli, "policy", &["--set", &shown]).await;
    refused(&ci, "policy", &["--clear"], "may not give this order").await;
    let typo = fleet.file("policy.toml", "aproval = true");
    refused(&fleet.cli, "policy", &["--set", &typo], "aproval").await;

    refused(
        &fleet.cli,
        "policy",
        &["--set", &fleet.file("policy.toml", "")],
        "--clear",
    )
    .await;
    says(
        &fleet.cli.ok(&["policy", "chekout", "--set", &shown]).await,
        &["Did you mean checkout?"],
    );

    let bundle = fleet.app_bundle("v2");
    let skipping = fleet.file("plan.toml", "stage = []");
    refused(
        &ci,
        "publish",
        &[&bundle, "--plan", &skipping],
        "must keep stage 1",
    )
    .await;
    refused(
        &ci,
        "publish",
        &[&bundle, "--may-change", "/**=500"],
        "may not declare",
    )
    .await;
    refused(
        &ci,
        "publish",
        &[&bundle, "--urgent", "-m", "now"],
        "may not publish",
    )
    .await;
    says(
        &ok(&ci, "publish", &[&bundle, "--dry-run"]).await,
        &["10%", "10m"],
    );

    let stricter = fleet.file("plan.toml", "stage = [{ weight = '10%', bake = '20m' }]");
    ok(
        &ci,
        "publish",
        &[&bundle, "--plan", &stricter, "--may-change", "/old/a=404"],
    )
    .await;
    refused(&ci, "advance", &[], "only an admin").await;
    refused(&ci, "waive", &[], "only an admin").await;
    ok(&ci, "pause", &[]).await;
    ok(&ci, "weight", &["0%"]).await;
    refused(&ci, "resume", &[], "only an admin").await;
    let log = ok(&ci, "history", &["--events"]).await;
    says(
        &log,
        &[
            "under its own plan (stages: 1",
            "declaring '/old/a=404'",
            "set the policy to",
        ],
    );
    ok(&fleet.cli, "waive", &[]).await;
    ok(&ci, "abort", &[]).await;
}

#[tokio::test]
async fn a_release_runs_nowhere_until_a_second_token_approves_that_generation() {
    let (_apps, mut fleet) = two_zones(&[]).await;
    let [ci, oncall] = publishers(&fleet, "approval = true").await;
    let plan = fleet.file("plan.toml", QUICK_PLAN);
    ok(&ci, "publish", &[&fleet.app_bundle("v2"), "--plan", &plan]).await;
    let swapped = [
        &fleet.app_bundle("v3"),
        "--plan",
        &plan,
        "--supersede",
        "-m",
        "Swap it",
    ];
    says(&ok(&ci, "publish", &swapped).await, &["quorate approve"]);
    fleet.serve.restart().await;
    blocker(&fleet, "awaiting_approval", |_| true).await;
    let is_staged = |row: &serde_json::Value| {
        let mut held = row["status"]["generations"].as_array().unwrap().iter();
        held.any(|one| one["generation"] == 3 && one["state"] == "STAGED")
    };
    fleet
        .instances_when("both to stage it", |rows| rows.iter().all(is_staged))
        .await;

    refused(&ci, "approve", &["3"], "another must approve").await;
    refused(&oncall, "approve", &["2"], "does not await approval").await;
    refused(&ci, "advance", &[], "awaits approval").await;
    says(
        &ok(&oncall, "approve", &[]).await,
        &["by ci", "Swap it", "stage = []"],
    );
    assert_eq!(
        fleet.status().await["rollout"]["approval"]["state"],
        "awaited"
    );
    ok(&oncall, "approve", &["3", "--reason", "read the diff"]).await;
    assert_eq!(fleet.active(3).await["rollout"]["approval"]["by"], "oncall");
    says(
        &ok(&ci, "history", &["--events"]).await,
        &["approved generation 3", "read the diff"],
    );
}

#[tokio::test]
async fn a_lock_stops_changes_but_no_abort_rollback_or_permitted_emergency() {
    let (_apps, fleet) = two_zones(&[]).await;
    let [ci, oncall] = publishers(&fleet, "urgent = ['oncall']").await;
    fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    refused(&fleet.cli, "lock", &["--until", "1h"], "needs a reason").await;
    refused(
        &fleet.cli,
        "lock",
        &["--until", "2020-01-01", "--reason", "sale"],
        "in the past",
    )
    .await;
    ok(
        &fleet.cli,
        "lock",
        &["--until", "1h", "--reason", "big sale"],
    )
    .await;
    blocker(&fleet, "locked", |_| true).await;
    refused(&ci, "advance", &[], "big sale").await;
    refused(&ci, "weight", &["50%"], "big sale").await;
    refused(&ci, "unlock", &[], "may not give this order").await;
    ok(&ci, "abort", &[]).await;

    let fix = fleet.app_bundle("v3");
    refused(&ci, "publish", &[&fix], "locked by admin").await;
    refused(
        &ci,
        "publish",
        &[&fix, "--urgent", "-m", "fix"],
        "may not publish",
    )
    .await;
    let plan = fleet.file("plan.toml", QUICK_PLAN);
    ok(
        &oncall,
        "publish",
        &[&fix, "--urgent", "-m", "fix", "--plan", &plan, "--wait"],
    )
    .await;
    takes_all(&fleet, 3).await;
    ok(&ci, "rollback", &[]).await;
    says(
        &ok(&ci, "history", &["--events"]).await,
        &["urgently, past the policy, past the lock"],
    );

    ok(&fleet.cli, "unlock", &[]).await;
    ok(&ci, "publish", &[&fix, "--dry-run"]).await;
    // A loaded machine may take longer to send the order than the lock lasts.
    let brief = ["lock", super::CONFIG, "--until", "1s", "--reason", "brief"];
    until("a brief lock", async || {
        fleet.cli.run(&brief).await.code == Some(0)
    })
    .await;
    fleet
        .status_when("the lock to end", |status| status["lock"].is_null())
        .await;
    says(
        &ok(&ci, "history", &["--events"]).await,
        &["the lock reached its end"],
    );
}

#[tokio::test]
async fn a_policy_warns_of_each_name_that_is_no_token_of_its_config() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    holder(&fleet.cli, "oncall", "publisher", &[]).await;
    holder(&fleet.cli, "search", "publisher", &["--config", "search"]).await;
    let names = "approval = true\napprovers = ['oncall', 'search']\nurgent = ['oncall', 'oncal']";
    let told = ok(
        &fleet.cli,
        "policy",
        &["--set", &fleet.file("policy.toml", names)],
    )
    .await;
    says(
        &told,
        &["set the policy", "names oncal, but", "names search, but"],
    );
    assert!(!told.contains("oncall"), "{told}");
}
