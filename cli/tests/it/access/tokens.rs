//! A token's life: creation, binding, revocation and recovery.

use std::{fs, os::unix::fs::PermissionsExt};

use quorate_bench::{CONFIG, Cli, Fleet, Puppet, Reply, fetch};
use quorate_policies::values::Digest;
use reqwest::Method;
use serde_json::{Value, json};

use super::holder;
use crate::QUORATE;

pub async fn sync(cli: &Cli, name: &str, more: Value) -> Reply {
    let mut report = json!({ "boot": "1", "sequence": 1, "profile": {}, "status": {} });
    report
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().cloned().unwrap_or_default());
    let path = format!("/v1/configs/{CONFIG}/instances/{name}");
    fetch(cli.api(Method::PUT, &path).json(&report))
        .await
        .unwrap()
}

#[tokio::test]
async fn a_token_is_stored_hashed_names_its_holder_and_outlives_a_crash() {
    let mut fleet = Fleet::start(QUORATE, &[]).await;
    let ci = holder(&fleet.cli, "ci", "publisher", &["--config", CONFIG]).await;
    let gone = holder(&fleet.cli, "gone", "reader", &[]).await;
    fleet.cli.ok(&["token", "revoke", "gone"]).await;
    fleet.serve.restart().await;

    assert!(gone.fails(&["status", CONFIG]).await.contains("revoked"));
    fleet
        .cli
        .ok(&["publish", "pricing", &fleet.app_bundle("v1")])
        .await;
    ci.ok(&["publish", CONFIG, &fleet.app_bundle("v1")]).await;
    let configs = fetch(ci.api(Method::GET, "/v1/configs")).await.unwrap();
    assert_eq!(configs.json(), json!([CONFIG]));
    let events = fetch(ci.api(Method::GET, "/v1/configs/checkout/events"))
        .await
        .unwrap()
        .json();
    assert!(
        events
            .as_array()
            .unwrap()
            .iter()
            .any(|event| event["by"] == "ci")
    );

    let list = fleet.cli.ok(&["token", "list"]).await;
    assert!(
        list.contains("publisher") && !list.contains("gone"),
        "{list}"
    );
    let store = fs::read(fleet.serve.data.path().join("store.redb")).unwrap();
    for text in [
        list,
        fleet.serve.process.stderr(),
        String::from_utf8_lossy(&store).into(),
    ] {
        assert!(!text.contains(&ci.token) && !text.contains(&fleet.cli.token));
    }
    for name in ["admin.token", "store.redb"] {
        let file = fleet.serve.data.path().join(name).metadata().unwrap();
        assert_eq!(file.permissions().mode() & 0o777, 0o600);
    }
}

#[tokio::test]
async fn a_token_that_makes_no_sense_is_refused() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let before = fleet.cli.json(&["token", "list"]).await;
    for (args, cause) in [
        ("create admin --role reader", "already"),
        ("create a --role root", "possible values"),
        ("create a/b --role reader", "token name"),
        (
            "create a --role reader --identity web-1",
            "instance or router",
        ),
        (
            "create a --role instance --spiffe-id https://a/b",
            "SPIFFE id",
        ),
        (
            "create a --role instance --spiffe-id spiffe://a/*/b",
            "SPIFFE id",
        ),
        (
            "create a --role instance --spiffe-id spiffe://a/* --identity b",
            "from the certificate",
        ),
        ("create a --role router --zone a", "only an instance token"),
        ("create a --role instance --max-weight 0", "from 1 to"),
        ("create a --role instance --address 10.0.0.0/33", "network"),
        ("revoke nobody", "no token named"),
        ("revoke admin", "last admin token"),
        (
            &format!("recover --data-dir {}", fleet.path("typo")),
            "no registry",
        ),
    ] {
        let args: Vec<_> = ["token"].into_iter().chain(args.split(' ')).collect();
        let error = fleet.cli.fails(&args).await;
        assert!(error.contains(cause), "{args:?}: {error}");
    }
    assert_eq!(fleet.cli.json(&["token", "list"]).await, before);
}

#[tokio::test]
async fn a_bound_token_speaks_only_as_its_identity() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let web = holder(&fleet.cli, "web", "instance", &["--identity", "web-1"]).await;
    assert_eq!(sync(&web, "web-1", Value::Null).await.status, 200);
    for other in ["web-2", "web-10", "web-1%20"] {
        assert_eq!(sync(&web, other, Value::Null).await.status, 403, "{other}");
    }
    let edge = holder(&fleet.cli, "edge", "router", &["--identity", "edge-1"]).await;
    for (name, status) in [("edge-1", 200), ("edge-2", 403)] {
        let report = json!({ "name": name, "boot": "1", "configs": {} });
        let reply = fetch(edge.api(Method::POST, "/v1/feed").json(&report)).await;
        assert_eq!(reply.unwrap().status, status);
    }
}

#[tokio::test]
async fn revocation_ends_a_held_call_and_a_download() {
    // The call would be held for 40 seconds, and then succeed.
    let fleet = Fleet::start(QUORATE, &["--lease", "100s"]).await;
    let web = holder(&fleet.cli, "web", "instance", &[]).await;
    // Far more than socket buffers hold.
    let content = vec![7; 48 << 20];
    let file = format!("/v1/configs/{CONFIG}/files/{}", Digest::of(&content));
    let upload = fleet.cli.api(Method::PUT, &file).body(content);
    assert_eq!(fetch(upload).await.unwrap().status, 204);
    let download = web.api(Method::GET, &file).send().await.unwrap();
    assert_eq!(download.status(), 200);

    let seen = sync(&web, "web-1", Value::Null).await.json()["version"].clone();
    let held = sync(
        &web,
        "web-1",
        json!({ "sequence": 2, "wait": true, "seen": seen }),
    );
    let (held, _) = tokio::join!(held, fleet.cli.ok(&["token", "revoke", "web"]));
    assert_eq!(held.status, 401);
    assert!(held.body.contains("has been revoked"), "{}", held.body);
    assert!(download.bytes().await.is_err());
}

#[tokio::test]
async fn a_lost_admin_token_is_replaced_by_whoever_has_the_data_folder() {
    let mut fleet = Fleet::start(QUORATE, &[]).await;
    let _web = Puppet::start(
        &holder(&fleet.cli, "web", "instance", &[]).await,
        "web-1",
        json!({}),
    );
    let folder = fleet.serve.data.path().display().to_string();
    let (nobody, recover) = (
        fleet.cli.with_token(""),
        ["token", "recover", "--data-dir", &folder],
    );
    fs::remove_file(fleet.serve.data.path().join("admin.token")).unwrap();
    assert!(nobody.fails(&recover).await.contains("in use"));

    fleet.serve.process.kill();
    let secret = nobody.ok(&recover).await;
    fleet.serve.restart().await;
    assert_eq!(fleet.serve.admin_token(), secret.trim());
    assert!(
        fleet
            .cli
            .fails(&["token", "list"])
            .await
            .contains("revoked")
    );
    fleet.cli.token = fleet.serve.admin_token();
    fleet.activate(&fleet.app_bundle("v1")).await;
}

#[tokio::test]
async fn bodies_and_headers_past_their_limits_are_refused() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let labels = json!({ "profile": { "labels": { "a": "x".repeat(256 << 10) } } });
    assert_eq!(sync(&fleet.cli, "web-1", labels).await.status, 413);

    let hashes = vec![Digest::of(b""); 10_001];
    let ask = fleet
        .cli
        .api(Method::POST, "/v1/configs/checkout/missing-files");
    assert_eq!(fetch(ask.json(&hashes)).await.unwrap().status, 413);

    let long = fleet
        .cli
        .api(Method::GET, "/v1/configs")
        .header("x-long", "x".repeat(64 << 10));
    assert_eq!(fetch(long).await.unwrap().status, 431);
}
