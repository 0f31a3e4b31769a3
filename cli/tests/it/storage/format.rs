//! A data folder and a backup of format 1, which every later version must read. Never remake them.
//!
//! `checkout` has generation 1 active again after a rollback from 2, and 3 in a manual canary.

use std::{fs, path::Path};

use quorate_bench::{CONFIG, Cli, Fleet, Node};
use serde_json::json;

use super::pointer_moves;
use crate::{QUORATE, peers::report};

const FOLDER: &[u8] = include_bytes!("format-1/store.redb.zst");
const BACKUP: &[u8] = include_bytes!("format-1/backup.zst");
const ADMIN: &str = "format-one-fixture-admin";

/// Starts `serve` on what `fill` puts into its data folder.
async fn serve(fill: impl AsyncFnOnce(&Path)) -> Fleet {
    let cli = Cli::new(QUORATE);
    let mut node = Node::spawn(
        &cli,
        &[
            "serve", "--route", CONFIG, "--name", "edge-1", "--lease", "2s",
        ],
    );
    node.process.kill();
    fs::remove_dir_all(node.data.path()).unwrap();
    fs::create_dir(node.data.path()).unwrap();
    fill(node.data.path()).await;
    node.process.restart();
    let cli = cli.via(&node.url()).with_token(ADMIN);
    Fleet::around(node, cli)
}

async fn assert_history(fleet: &Fleet) {
    assert_eq!(fleet.status().await["active"]["generation"], 1);
    assert_eq!(pointer_moves(fleet).await, [1, 2, 1]);
    for record in [
        "releases/2",
        "rollouts/2",
        "receipts/2",
        "events",
        "instances",
    ] {
        let path = format!("/v1/configs/{CONFIG}/{record}");
        let answer = fleet.cli.read_when(&path, record, |_| true).await;
        assert!(answer.to_string().len() > 100, "{record}: {answer}");
    }
    assert!(
        fleet
            .cli
            .ok(&["token", "list"])
            .await
            .contains("spiffe://example.org/web/*")
    );
}

async fn on_folder() -> Fleet {
    serve(async |folder| {
        fs::write(folder.join("store.format"), "1\n").unwrap();
        fs::write(folder.join("store.redb"), zstd::decode_all(FOLDER).unwrap()).unwrap();
    })
    .await
}

async fn identity(fleet: &Fleet) -> u64 {
    fleet.status().await;
    let assignment = report(&fleet.cli, CONFIG, json!({})).await.json();
    assignment["version"]["store"].as_u64().unwrap()
}

#[tokio::test]
async fn a_data_folder_of_format_1_opens_and_its_rollout_finishes() {
    let fleet = on_folder().await;
    assert_history(&fleet).await;

    // It downloads and verifies the files, one of which has several chunks.
    let _member = fleet.sdk_app("web-1", "a");
    fleet.acknowledged(3, 1).await;
    fleet.order("advance").await;
    fleet
        .status_when("the promotion", |status| {
            status["active"]["generation"] == 3
        })
        .await;
}

#[tokio::test]
async fn a_backup_of_format_1_restores_with_the_identity_that_its_store_gets() {
    let fleet = serve(async |folder| {
        let file = folder.join("backup");
        fs::write(&file, zstd::decode_all(BACKUP).unwrap()).unwrap();
        let args = [
            "restore",
            file.to_str().unwrap(),
            "--data-dir",
            folder.to_str().unwrap(),
        ];
        Cli::new(QUORATE).ok(&args).await;
    })
    .await;
    assert_history(&fleet).await;
    fleet.order("confirm").await;
    assert_eq!(identity(&fleet).await, identity(&on_folder().await).await);
}
