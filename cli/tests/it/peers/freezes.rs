//! A freeze holds one config, and never against an abort or a rollback.

use std::fs;

use quorate_bench::{CONFIG, Cli, Fleet, Load, MANUAL_PLAN, until};
use serde_json::{Value, json};

use super::{report, running};
use crate::QUORATE;

/// Claims to follow a revision of this very store that lies far ahead.
async fn lie(cli: &Cli, config: &str) {
    let mut seen = report(cli, config, json!({})).await.json()["version"].take();
    seen["revision"] = 1_000_000_000.into();
    report(cli, config, json!({ "seen": seen })).await;
}

async fn is_frozen(fleet: &Fleet, config: &str) -> bool {
    let path = format!("/v1/configs/{config}");
    fleet
        .cli
        .read_when(&path, "a status", Value::is_object)
        .await["frozen"]
        .is_string()
}

#[tokio::test]
async fn a_lie_freezes_only_its_own_config_and_the_canary_can_still_be_stopped() {
    let fleet = Fleet::start(QUORATE, &["--route", CONFIG, "--route", "/prices=pricing"]).await;
    let _apps = running(&fleet).await;
    let create = [
        "token", "create", "other", "--role", "instance", "--config", "pricing",
    ];
    let other = fleet.cli.with_token(fleet.cli.ok(&create).await.trim());
    lie(&other, "pricing").await;
    assert!(is_frozen(&fleet, "pricing").await && !is_frozen(&fleet, CONFIG).await);

    let load = Load::start(&[fleet.serve.listen]);
    let canary = fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    load.served_by(canary, 5).await;
    lie(&fleet.cli, CONFIG).await;
    assert!(is_frozen(&fleet, CONFIG).await);
    fleet.order("abort").await;
    lie(&fleet.cli, CONFIG).await;
    fleet.active(1).await;
    load.stop_without_failures().await;

    let load = Load::start(&[fleet.serve.listen]);
    load.served_by(1, 200).await;
    assert!(
        load.stop()
            .await
            .iter()
            .all(|exchange| exchange.generation() == Some(1))
    );
}

#[tokio::test]
async fn after_a_restore_a_rollback_takes_effect_while_another_config_stays_frozen() {
    let mut fleet = Fleet::start(QUORATE, &["--lease", "2s"]).await;
    let _apps = running(&fleet).await;
    fleet
        .cli
        .ok(&["publish", "pricing", &fleet.app_bundle("p")])
        .await;
    let settings = "route = [{ config = 'checkout' }, { config = 'pricing', path = '/prices' }]";
    let mut router = fleet
        .router(&["--settings", &fleet.file("router.toml", settings)])
        .await;
    fleet.activate(&fleet.app_bundle("v2")).await;
    let (file, folder) = (
        fleet.path("backup"),
        fleet.serve.data.path().display().to_string(),
    );
    fleet.cli.ok(&["backup", &file]).await;
    let restore = ["restore", &file, "--data-dir", &folder, "--replace"];

    for is_confirmed_first in [true, false] {
        fleet.serve.process.kill();
        fleet.cli.ok(&restore).await;
        fleet.serve.restart().await;
        let load = Load::start(&[router.listen]);
        if is_confirmed_first {
            fleet.order("confirm").await;
            load.served_by(2, 20).await;
        }
        fleet.order("rollback").await;
        fleet.active(1).await;
        load.served_by(1, 20).await;
        load.stop_without_failures().await;
        assert!(is_frozen(&fleet, "pricing").await);
    }

    router.process.says("keeping the table of pricing").await;
    router.restart().await;
    fleet
        .cli
        .ok(&["confirm", "pricing", "--reason", "restored"])
        .await;
    fleet.active(1).await;
}

#[tokio::test]
async fn an_old_copy_of_the_folder_is_noticed_and_followed_once_confirmed() {
    let mut fleet = Fleet::start(QUORATE, &["--lease", "2s"]).await;
    let (_apps, router) = (running(&fleet).await, fleet.router(&[]).await);
    let (store, copy) = (
        fleet.serve.data.path().join("store.redb"),
        fleet.path("copy"),
    );
    fleet.serve.process.kill();
    fs::copy(&store, &copy).unwrap();
    fleet.serve.restart().await;
    let lost = fleet.activate(&fleet.app_bundle("v2")).await;
    let load = Load::start(&[router.listen]);
    load.served_by(lost, 20).await;

    fleet.serve.process.kill();
    fs::copy(&copy, &store).unwrap();
    fleet.serve.restart().await;
    until("a freeze", async || is_frozen(&fleet, CONFIG).await).await;
    load.served_by(lost, 20).await;
    fleet.order("confirm").await;
    load.served_by(1, 20).await;
    assert!(fleet.activate(&fleet.app_bundle("v3")).await > lost);
    load.stop_without_failures().await;
}
