//! Bits that flip in a store, and a table that a router cannot save.

use std::fs;

use quorate_bench::{CONFIG, EtcdCluster, Fleet, get, until};
use rand::distr::{Alphanumeric, SampleString};
use serde_json::Value;

use super::running;
use crate::{QUORATE, commands::says};

/// Text that occurs nowhere else, and that compression leaves as it is.
fn needle() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 24)
}

/// A bundle with a file of three chunks, whose last holds `needle` alone.
fn bundle_with(fleet: &Fleet, needle: &str) -> String {
    let data = "x".repeat(2 * (255 << 10)) + needle;
    fleet.bundle(&[("app.json", r#"{"marker": "v2"}"#), ("data.txt", &data)])
}

/// Generation 2 is active, and the store's copy of its `data.txt` has been damaged.
async fn the_damage_is_reported_and_a_publish_mends_it(fleet: &Fleet, folder: &str) {
    let file = fleet.file("backup", "the last good backup");
    let refusal = fleet.cli.fails(&["backup", &file]).await;
    says(
        &refusal,
        &["data.txt in generation 2 of checkout is damaged", "publish"],
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), "the last good backup");
    let (rest, elsewhere) = (format!("{file}.damaged"), fleet.path("data"));
    let restored = fleet
        .cli
        .run(&["restore", &rest, "--data-dir", &elsewhere])
        .await;
    assert_eq!(restored.code, Some(0));
    says(&restored.stderr, &["data.txt in generation 2"]);

    let published = fleet.cli.json(&["publish", CONFIG, folder]).await;
    assert_eq!(
        [&published["generation"], &published["uploaded_files"]],
        [2, 1]
    );
    fleet.cli.ok(&["backup", &file]).await;
    fleet
        .cli
        .ok(&["fetch", CONFIG, &fleet.path("fetched")])
        .await;
}

#[tokio::test]
async fn a_file_damaged_while_the_registry_is_down_is_never_served_and_a_publish_mends_it() {
    let (mut fleet, needle) = (Fleet::start(QUORATE, &[]).await, needle());
    let (_apps, folder) = (running(&fleet).await, bundle_with(&fleet, &needle));
    fleet.activate(&folder).await;
    fleet.serve.process.kill();
    fleet.serve.damage(&needle);
    fleet.serve.restart().await;
    fleet.serve.process.says("had a damaged page").await;

    let _newcomer = fleet.sdk_app("web-c", "a");
    let is_told = |row: &Value| row.to_string().contains("is damaged: publish");
    fleet
        .instances_when("a clear failure", |rows| rows.iter().any(is_told))
        .await;
    the_damage_is_reported_and_a_publish_mends_it(&fleet, &folder).await;
    fleet.acknowledged(2, 3).await;
}

#[tokio::test]
async fn a_file_damaged_in_etcd_under_a_running_registry_is_mended_by_a_publish() {
    let (etcd, needle) = (EtcdCluster::start(1, &[]).await, needle());
    let fleet = Fleet::start(QUORATE, &["--store", &etcd.url()]).await;
    let (_apps, folder) = (running(&fleet).await, bundle_with(&fleet, &needle));
    fleet.activate(&folder).await;
    etcd.damage(&needle).await;
    the_damage_is_reported_and_a_publish_mends_it(&fleet, &folder).await;
}

#[tokio::test]
async fn a_damaged_record_stops_the_start_with_a_remedy_that_works() {
    let mut fleet = Fleet::start(QUORATE, &[]).await;
    let (_apps, file) = (running(&fleet).await, fleet.path("backup"));
    let folder = fleet.serve.data.path().display().to_string();
    fleet.cli.ok(&["backup", &file]).await;
    for is_killed in [true, false] {
        match is_killed {
            true => fleet.serve.process.kill(),
            false => drop(fleet.serve.process.terminate().await),
        }
        // With this key changed, the config would simply be gone.
        fleet.serve.damage("live/ledger/checkout");
        let earlier = fleet.serve.process.stderr().len();
        fleet.serve.process.restart();
        assert_eq!(fleet.serve.process.exit().await.code(), Some(1));
        says(
            &fleet.serve.process.stderr()[earlier..],
            &["is damaged", "restore a backup"],
        );

        let restore = ["restore", &file, "--data-dir", &folder, "--replace"];
        says(&fleet.cli.fails(&restore[..4]).await, &["--replace"]);
        fleet.cli.ok(&restore).await;
        fleet.serve.restart().await;
        assert_eq!(fleet.status().await["active"]["generation"], 1);
    }
    assert!(!fleet.serve.process.stderr().contains("panicked"));
}

#[tokio::test]
async fn a_table_that_could_not_be_saved_is_saved_once_it_can_be() {
    let mut fleet = Fleet::start(QUORATE, &[]).await;
    let mut router = fleet.router(&[]).await;
    let table = router.data.path().join("table.json");
    until("the first save", async || table.is_file()).await;
    // A folder in its place makes each save fail, even for root.
    until("the obstacle", async || {
        fs::remove_file(&table).is_ok() && fs::create_dir(&table).is_ok()
    })
    .await;
    let _apps = running(&fleet).await;
    router.process.says("cannot save the table").await;

    // With the registry gone, no change to the table can prompt another save.
    fleet.serve.process.kill();
    let feed_age = async || router.metric("quorate_feed_age_seconds", &[]).await;
    until("a stale table", async || feed_age().await > Some(2.0)).await;
    fs::remove_dir(&table).unwrap();
    until("another save", async || table.is_file()).await;
    router.restart().await;
    assert_eq!(get(router.listen, "/", &[]).await.generation(), Some(1));
}
