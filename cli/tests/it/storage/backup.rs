//! Backups, restores, and stores of other formats.

use std::fs;

use quorate_bench::{CONFIG, EtcdCluster, Fleet, Load};

use super::{pointer_moves, running};
use crate::QUORATE;

async fn confirm(fleet: &Fleet) {
    fleet
        .status_when("a freeze", |status| status["frozen"].is_string())
        .await;
    fleet.registered(2).await;
    fleet.order("confirm").await;
}

#[tokio::test]
async fn after_an_older_backup_is_restored_the_fleet_holds_still_and_no_number_is_reused() {
    let mut fleet = Fleet::start(QUORATE, &["--lease", "2s"]).await;
    let (_apps, router) = (running(&fleet).await, fleet.router(&[]).await);
    let (file, folder) = (
        fleet.path("backup"),
        fleet.serve.data.path().display().to_string(),
    );
    fleet.cli.ok(&["backup", &file]).await;
    let load = Load::start(&[router.listen]);
    let mut latest = fleet.activate(&fleet.app_bundle("v2")).await;

    let restore = ["restore", &file, "--data-dir", &folder, "--replace"];
    assert!(fleet.cli.fails(&restore).await.contains("in use"));
    // The same backup twice, so that it knows nothing of the incarnation that the fleet follows.
    for marker in ["v3", "v4"] {
        fleet.serve.process.kill();
        assert!(fleet.cli.fails(&restore[..4]).await.contains("--replace"));
        fleet.cli.ok(&restore).await;
        fleet.serve.restart().await;

        fleet.registered(2).await;
        let bundle = fleet.app_bundle(marker);
        assert!(
            fleet
                .cli
                .fails(&["publish", CONFIG, &bundle])
                .await
                .contains("quorate confirm")
        );
        load.served_by(latest, 20).await;

        confirm(&fleet).await;
        load.served_by(1, 20).await;
        let next = fleet.activate(&bundle).await;
        assert!(next > latest, "generation {next} after {latest}");
        assert_eq!(pointer_moves(&fleet).await, [1, 1, next]);
        latest = next;
    }
    load.stop_without_failures().await;
}

#[tokio::test]
async fn a_backup_moves_a_registry_from_its_folder_to_etcd() {
    let mut fleet = Fleet::start(QUORATE, &["--lease", "2s"]).await;
    let (_apps, etcd) = (running(&fleet).await, EtcdCluster::start(1, &[]).await);
    let (file, store) = (fleet.path("backup"), etcd.url());
    fleet.cli.ok(&["backup", &file]).await;
    let router = fleet.router(&[]).await;
    let load = Load::start(&[router.listen]);

    fleet.serve.process.terminate().await;
    let restore = ["restore", &file, "--store", &store, "--replace"];
    fleet.cli.ok(&restore[..4]).await;
    fleet.serve.process.command().args(["--store", &store]);
    fleet.serve.restart().await;
    confirm(&fleet).await;
    assert!(
        fleet
            .cli
            .fails(&restore)
            .await
            .contains("nodes are running")
    );

    // A new instance needs the files that came along.
    let _newcomer = fleet.sdk_app("web-c", "a");
    fleet.acknowledged(1, 3).await;
    let next = fleet.activate(&fleet.app_bundle("v2")).await;
    load.served_by(next, 10).await;
    load.stop_without_failures().await;
}

#[tokio::test]
async fn a_bad_backup_or_a_newer_store_changes_nothing() {
    let mut fleet = Fleet::start(QUORATE, &[]).await;
    let (file, folder) = (fleet.path("backup"), fleet.path("data"));
    fleet.cli.ok(&["backup", &file]).await;
    let whole = fs::read(&file).unwrap();
    fleet
        .cli
        .with_token("wrong")
        .fails(&["backup", &file])
        .await;
    assert_eq!(fs::read(&file).unwrap(), whole);

    for (bytes, cause) in [
        (&whole[..whole.len() - 1], "cut short"),
        (b"quorate backup 2\n", "newer quorate"),
        (b"", "not a quorate backup"),
    ] {
        fs::write(&file, bytes).unwrap();
        let error = fleet
            .cli
            .fails(&["restore", &file, "--data-dir", &folder])
            .await;
        assert!(error.contains(cause), "{error}");
        assert!(!fs::exists(&folder).unwrap());
    }

    fleet.serve.process.kill();
    let data = fleet.serve.data.path();
    fs::write(data.join("store.format"), "2\n").unwrap();
    let before = fs::read(data.join("store.redb")).unwrap();
    fleet.serve.process.restart();
    assert!(!fleet.serve.process.exit().await.success());
    assert!(fleet.serve.process.stderr().contains("newer quorate"));
    assert!(fs::read(data.join("store.redb")).unwrap() == before);
}
