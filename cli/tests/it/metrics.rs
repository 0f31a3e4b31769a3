//! `/metrics` of `serve`, `router` and `agent`.

use std::{net::SocketAddr, process::Command};

use quorate_bench::{
    Cluster, Fleet, Load, MANUAL_PLAN, Process, Puppet, eventually, free_address, get, until,
};
use serde_json::json;

use crate::QUORATE;

/// Waits for a page that has each of `samples` as a line, after `quorate_`.
async fn page_with(admin: SocketAddr, samples: &[&str]) -> String {
    eventually("the samples", async || {
        let page = get(admin, "/metrics", &[]).await.body;
        let lacks = |sample: &&&str| !page.contains(&format!("\nquorate_{sample}\n"));
        match samples.iter().find(lacks) {
            Some(sample) => Err(format!("no {sample} in {page}")),
            None => Ok(page),
        }
    })
    .await
}

async fn assert_conventional_and_documented(fleet: &Fleet, page: &str) {
    let mut check = Command::new("sh");
    check.args([
        "-c",
        r#"promtool check metrics < "$0""#,
        &fleet.file("metrics", page),
    ]);
    let mut check = Process::spawn("promtool", check);
    assert!(check.exit().await.success(), "{}", check.stderr());
    let manual = include_str!("../../../docs/metrics.md");
    for family in page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE quorate_"))
    {
        let name = family.split(' ').next().unwrap();
        assert!(
            manual.contains(&format!("`{name}`")),
            "docs/metrics.md lacks {name}"
        );
    }
}

#[tokio::test]
async fn every_process_shows_a_rollout_and_forgets_a_dropped_generation() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let (router, agent) = (fleet.router(&[]).await, free_address());
    let _agent = fleet.python_agent("a-1", "a", &["--admin", &agent.to_string()]);
    let _app = fleet.sdk_app("b-1", "b");
    fleet.registered(2).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    let budget = r#"min_requests = 0, error_rate = "2%", p99 = "30s""#;
    let plan = MANUAL_PLAN.replace("min_requests = 0", budget);
    fleet.publish(&fleet.app_bundle("v2"), &plan).await;
    let load = Load::start(&[fleet.serve.listen, router.listen]);
    load.served_by(2, 20).await;
    let measured = async || {
        fleet
            .serve
            .metric("quorate_verdict_p99_seconds", &["candidate"])
            .await
    };
    until("the candidate's figures", async || {
        measured().await.is_some()
    })
    .await;

    let registry = [
        "registry_leader 1",
        "store_available 1",
        r#"active_generation{config="checkout"} 1"#,
        r#"rollout_generation{config="checkout"} 2"#,
        r#"rollout_state{config="checkout",state="CANARY"} 1"#,
        r#"rollout_state{config="checkout",state="PAUSED"} 0"#,
        r#"rollout_stage{config="checkout"} 1"#,
        r#"rollout_blockers{config="checkout",code="manual_stage"} 1"#,
        r#"instances{config="checkout",zone="a",generation="2",state="HEALTHY_ACKED"} 1"#,
        r#"quorum_have{config="checkout",kind="zone",name="b"} 1"#,
        r#"quorum_need{config="checkout",kind="role",name="default"} 1"#,
        r#"quorum_size{config="checkout",kind="weight",name=""} 2"#,
        r#"weight_requested_ratio{config="checkout"} 0.1"#,
        r#"weight_effective_ratio{config="checkout"} 0.1"#,
        r#"budget_error_ratio{config="checkout"} 0.02"#,
        r#"budget_p99_seconds{config="checkout"} 30"#,
        r#"routers_applied{config="checkout"} 2"#,
        r#"update_attempts_total{config="checkout",outcome="applied"} 4"#,
        r#"promotions_total{config="checkout"} 1"#,
        r#"rollouts_ended_total{config="checkout",outcome="ABORTED"} 0"#,
    ];
    let routing = [r#"mixed_generation_violations_total{config="checkout"} 0"#];
    let holding = [
        r#"agent_generations{generation="2",state="HEALTHY_ACKED"} 1"#,
        r#"agent_update_attempts_total{outcome="committed"} 2"#,
    ];
    let admins = [fleet.serve.admin, router.admin, agent];
    for (admin, samples) in admins.into_iter().zip([&registry[..], &routing, &holding]) {
        assert_conventional_and_documented(&fleet, &page_with(admin, samples).await).await;
    }

    load.stop_without_failures().await;
    fleet.order("abort").await;
    let ended = r#"rollouts_ended_total{config="checkout",outcome="ABORTED"} 1"#;
    until("the candidate's series to go", async || {
        let page = page_with(fleet.serve.admin, &[ended]).await;
        let gone = [r#"generation="2""#, "quorum_have", "rollout_blockers"];
        !gone.iter().any(|text| page.contains(text))
    })
    .await;
}

#[tokio::test]
async fn instances_without_the_active_digest_are_counted_by_cause() {
    let fleet = Fleet::start(QUORATE, &["--lease", "2s"]).await;
    let puppet = |name| Puppet::start(&fleet.cli, name, json!({ "zone": "a" }));
    let [silent, wrong, rejecting] = ["silent", "wrong", "rejecting"].map(puppet);
    fleet.registered(3).await;
    for marker in ["v1", "v2"] {
        fleet.activate(&fleet.app_bundle(marker)).await;
    }
    fleet.order("rollback").await;
    drop(silent);
    wrong.say(|status| status["digest"] = format!("sha256:{}", "0".repeat(64)).into());
    rejecting.say(|status| {
        if status["generation"] == 1 {
            status["state"] = "REJECTED".into();
            status["failure"] = json!({ "stage": "apply", "code": "bad", "message": "no" });
        }
    });
    let samples = [
        r#"instances_live{config="checkout",zone="a"} 2"#,
        r#"instances_silent{config="checkout",zone="a"} 1"#,
        r#"instances_troubled{config="checkout",reason="wrong_digest"} 1"#,
        r#"instances_troubled{config="checkout",reason="rejected"} 1"#,
        r#"instances_troubled{config="checkout",reason="unhealthy"} 0"#,
        r#"update_attempts_total{config="checkout",outcome="rejected"} 1"#,
        r#"rollbacks_total{config="checkout"} 1"#,
    ];
    page_with(fleet.serve.admin, &samples).await;
}

#[tokio::test]
async fn the_leader_alone_shows_configs_and_does_so_through_an_unknown_promotion() {
    let cluster = Cluster::start(QUORATE, &[]).await;
    let fleet = &cluster.fleet;
    let _puppet = Puppet::start(&fleet.cli, "a-1", json!({}));
    fleet.activate(&fleet.app_bundle("v1")).await;
    fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    fleet.acknowledged(2, 1).await;
    let leader = cluster.nodes().nth(cluster.leader().await).unwrap();
    for follower in cluster.nodes().filter(|node| node.admin != leader.admin) {
        let page = page_with(follower.admin, &["registry_has_leader 1"]).await;
        assert!(!page.contains("quorate_active_generation"), "{page}");
    }

    cluster.promote_unknown().await;
    let unknown = [
        "store_available 0",
        "store_outages_total 1",
        r#"rollout_state{config="checkout",state="PROMOTION_UNKNOWN"} 1"#,
        r#"unknown_promotions_total{config="checkout"} 1"#,
    ];
    page_with(leader.admin, &unknown).await;
    cluster.heal();
    let settled = [
        "store_available 1",
        r#"active_generation{config="checkout"} 2"#,
    ];
    page_with(leader.admin, &settled).await;
}
