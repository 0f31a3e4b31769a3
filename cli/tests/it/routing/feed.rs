//! A router and its table: before the first one, without a registry, and after a reload.

use quorate_bench::{Node, Signal, free_address, get, until};
use serde_json::json;

use super::{first_release, generation, holder};
use crate::proxy::{
    raw::{Link, Origin},
    serve,
};

#[tokio::test(flavor = "multi_thread")]
async fn a_router_restarts_from_its_saved_table_and_is_unready_without_one() {
    let origin = Origin::mirror();
    let (mut fleet, _settings) = serve("", "").await;
    let _holder = holder(&fleet, "web-1", &origin, json!({}));
    let mut router = fleet.router(&[]).await;
    first_release(&fleet, 1).await;
    let saved = router.data.path().join("table.json");
    let is_saved =
        async || std::fs::read_to_string(&saved).is_ok_and(|table| table.contains(r#""active":1"#));
    until("the table to be saved", is_saved).await;
    fleet.serve.process.kill();
    router.restart().await;
    assert_eq!(generation(&Link::connect(router.listen).get("/", "")), "1");
    until("the age to show", async || {
        router.metric("quorate_feed_age_seconds", &[]).await > Some(0.5)
    })
    .await;

    router.process.kill();
    std::fs::write(&saved, "{ torn").unwrap();
    router.process.restart();
    router.process.says("ignoring the saved table").await;
    assert_eq!(get(router.admin, "/readyz", &[]).await.status, 503);
    assert_eq!(get(router.admin, "/healthz", &[]).await.status, 200);
    Link::connect(router.listen)
        .get("/", "")
        .refused("503", "no_active_generation");
    fleet.serve.restart().await;
    router.ready().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_router_that_exits_is_waited_for_no_longer() {
    let (fleet, _settings) = serve("registry.lease = '100s'", "").await;
    let _worker = quorate_bench::Puppet::start(&fleet.cli, "worker", json!({}));
    let mut router = fleet.router(&[]).await;
    first_release(&fleet, 1).await;
    assert!(router.process.terminate().await.success());
    assert_eq!(fleet.activate(&fleet.app_bundle("two")).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_brings_the_table_of_a_new_config_and_forgets_a_dropped_one() {
    let origin = Origin::mirror();
    let (fleet, _settings) = serve("", "").await;
    let _holder = holder(&fleet, "web-1", &origin, json!({}));
    first_release(&fleet, 1).await;
    let settings = fleet.file("router.toml", "route = [{ config = 'pricing' }]");
    let router = fleet.router(&["--settings", &settings]).await;
    let violations = async |config| {
        router
            .metric("quorate_mixed_generation_violations_total", &[config])
            .await
    };
    assert_eq!(
        (violations("pricing").await, violations("checkout").await),
        (Some(0.0), None)
    );
    std::fs::write(&settings, "route = [{ config = 'checkout' }]").unwrap();
    router.process.signal(Signal::SIGHUP);
    let serves = async || Link::connect(router.listen).get("/", "").subject() == "200";
    until("the new route to serve", serves).await;
    until("the old series to go", async || {
        violations("pricing").await.is_none()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_router_with_a_bad_token_or_no_route_exits_and_says_why() {
    let (fleet, _settings) = serve("", "").await;
    let mut router = Node::spawn(
        &fleet.cli.with_token("wrong"),
        &["router", "--route", "checkout"],
    );
    assert!(!router.process.exit().await.success());
    assert!(router.process.stderr().contains("turned this router down"));
    let bare = [
        "router",
        "--data-dir",
        &fleet.path("data"),
        "--listen",
        &free_address().to_string(),
    ];
    assert!(fleet.cli.fails(&bare).await.contains("--route"));
}
