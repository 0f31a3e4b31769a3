//! One registry that stops, goes silent or runs out of disk, while its fleet serves.

use std::process::Command;

use quorate_bench::{
    CONFIG, Cli, Fault, FaultProxy, Fleet, Load, Node, eventually, fetch, free_address, get,
    listening, metric, until,
};
use reqwest::Method;
use serde_json::json;

use super::{pointer_moves, running};
use crate::{QUORATE, spine::assert_sound};

async fn feed_age(router: &Node) -> f64 {
    router
        .metric("quorate_feed_age_seconds", &[])
        .await
        .unwrap()
}

#[tokio::test]
async fn a_registry_that_is_down_for_longer_than_a_lease_fails_no_request() {
    let mut fleet = Fleet::start(QUORATE, &["--lease", "1s"]).await;
    let (_apps, router) = (running(&fleet).await, fleet.router(&[]).await);
    let load = Load::start(&[router.listen]);
    fleet.serve.process.kill();

    let mut newcomer = Node::spawn(&fleet.cli, &["router", "--route", CONFIG]);
    listening(newcomer.admin).await;
    until("two leases to pass", async || feed_age(&router).await > 2.0).await;
    assert_eq!(get(newcomer.admin, "/readyz", &[]).await.status, 503);

    fleet.serve.restart().await;
    newcomer.ready().await;
    assert_eq!(get(newcomer.listen, "/", &[]).await.generation(), Some(1));
    fleet.registered(2).await;
    fleet.activate(&fleet.app_bundle("v2")).await;
    load.served_by(2, 10).await;
    assert_sound(&fleet, load.stop_without_failures().await);
}

#[tokio::test]
async fn a_router_and_an_agent_restart_from_saved_state_while_the_registry_is_down() {
    let mut fleet = Fleet::start(QUORATE, &[]).await;
    let admin = free_address();
    let staleness = async || metric(admin, "quorate_agent_staleness_seconds", &[]).await;
    let (mut agent, mut router) = (
        fleet.python_agent("web-1", "a", &["--admin", &admin.to_string()]),
        fleet.router(&[]).await,
    );
    fleet.activate(&fleet.app_bundle("v1")).await;
    fleet.serve.process.kill();
    until("a stale table", async || feed_age(&router).await > 1.0).await;

    agent.process.restart();
    router.restart().await;
    assert!(
        feed_age(&router).await > 0.5,
        "a saved table is no fresher for a restart"
    );
    let served = async || get(router.listen, "/", &[]).await.generation() == Some(1);
    until("the saved generation to serve", served).await;
    until("a stale agent", async || staleness().await.unwrap() > 1.0).await;

    fleet.serve.restart().await;
    until("a fresh agent", async || staleness().await.unwrap() < 1.0).await;
    fleet.activate(&fleet.app_bundle("v2")).await;
}

#[tokio::test]
async fn a_silent_feed_shows_as_stale_and_is_rebuilt() {
    let fleet = Fleet::start(QUORATE, &["--lease", "1s"]).await;
    let (_apps, link) = (
        running(&fleet).await,
        FaultProxy::start(fleet.serve.admin).await,
    );
    let router = Node::start(&fleet.cli.via(&link.url()), &["router", "--route", CONFIG]).await;
    let load = Load::start(&[router.listen]);

    link.inject(Fault::Blackhole);
    fleet.activate(&fleet.app_bundle("v2")).await;
    until("staleness to show", async || feed_age(&router).await > 2.0).await;
    load.served_by(1, 10).await;
    link.heal();
    load.served_by(2, 10).await;
    until("a fresh table", async || feed_age(&router).await < 2.0).await;
    assert_sound(&fleet, load.stop_without_failures().await);
}

#[tokio::test]
async fn a_full_disk_refuses_writes_clearly_and_they_resume_with_space() {
    // A limit on file size stands in for the disk: with its signal ignored, writes just fail.
    let args = [
        "-c",
        r#"trap '' XFSZ; exec "$0" "$@""#,
        QUORATE,
        "serve",
        "--route",
        CONFIG,
    ];
    let serve = Node::start(&Cli::new("sh"), &args).await;
    let cli = Cli::new(QUORATE)
        .via(&serve.url())
        .with_token(&serve.admin_token());
    let fleet = Fleet::around(serve, cli);
    let _apps = running(&fleet).await;
    let load = Load::start(&[fleet.serve.listen]);
    let limit = |bytes: &str| {
        let args = [
            format!("--pid={}", fleet.serve.process.id()),
            format!("--fsize={bytes}:"),
        ];
        assert!(
            Command::new("prlimit")
                .args(args)
                .status()
                .unwrap()
                .success()
        );
    };

    limit("4096");
    let plan = json!({ "action": { "default_plan": { "guard": "1h" } } });
    let order = fleet
        .cli
        .api(Method::POST, "/v1/configs/checkout/orders")
        .json(&plan);
    let content = vec![1; 1 << 20];
    let file = format!(
        "/v1/configs/checkout/files/{}",
        quorate_policies::values::Digest::of(&content)
    );
    let grant = json!({ "credential": { "spiffe": "spiffe://test/a" }, "role": "reader" });
    let token = fleet.cli.api(Method::PUT, "/v1/tokens/a").json(&grant);
    for write in [
        order,
        token,
        fleet.cli.api(Method::PUT, &file).body(content),
    ] {
        eventually("a refusal that names the cause", async || {
            let reply = fetch(write.try_clone().unwrap()).await.unwrap();
            assert_eq!(reply.status, 503, "{reply:?}");
            reply
                .body
                .contains("out of space")
                .then_some(())
                .ok_or(reply)
        })
        .await;
    }
    assert_eq!(fleet.status().await["active"]["generation"], 1);
    load.served_by(1, 50).await;

    limit("unlimited");
    fleet.activate(&fleet.app_bundle("v2")).await;
    assert_eq!(pointer_moves(&fleet).await, [1, 2]);
    assert_eq!(fleet.status().await["default_plan"], json!(null));
    assert_sound(&fleet, load.stop_without_failures().await);
}
