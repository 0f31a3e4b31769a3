//! Publishing: what travels, what is refused, and what a release records.

use std::fs;

use quorate_bench::{CONFIG, Fleet, MANUAL_PLAN, fetch};
use quorate_policies::{
    releases::{TrustedKey, verify_signature},
    values::Digest,
};
use reqwest::Method;
use serde_json::{Value, json};

use super::{fails, in_canary, ok, says, serving};

const SHOP: [(&str, &str); 3] = [
    (
        "quorate.toml",
        "[records.products]\nfiles = 'products.json'\nkey = 'id'\n\
         [records.meals]\nfiles = 'meals.yaml'\nreferences = { 'items/*' = 'products' }",
    ),
    ("products.json", r#"[{"id": "tea"}, {"id": "tea"}]"#),
    ("meals.yaml", "lunch: {items: [tea, soup]}"),
];
const SHOP_FAILURES: [&str; 2] = [
    r#"products.json, record tea, field id: "tea" is already used"#,
    r#"meals.yaml, record lunch, field items/1: "soup" is not a key of products"#,
];

async fn release(fleet: &Fleet, generation: u64) -> Value {
    let path = format!("/v1/configs/{CONFIG}/releases/{generation}");
    fleet.cli.read_when(&path, "the release", |_| true).await
}

#[tokio::test]
async fn only_changed_files_travel_and_a_dry_run_moves_nothing() {
    let (fleet, _puppets) = serving(&[("kept", "same"), ("edited", "old")]).await;
    let next = fleet.bundle(&[("moved", "same"), ("edited", "newer"), ("copy", "newer")]);
    let revision = fleet.status().await["revision"].clone();
    let preview = ok(&fleet, "publish", &[&next, "--dry-run"]).await;
    says(
        &preview,
        &[
            "would publish generation 2",
            "would upload 1 file, 5 B",
            "shadow",
            "zone=a",
        ],
    );
    assert_eq!(fleet.status().await["revision"], revision);

    let published = fleet.cli.json(&["publish", CONFIG, &next]).await;
    assert_eq!(published["generation"], 2);
    assert_eq!(
        [&published["uploaded_files"], &published["uploaded_bytes"]],
        [1, 5]
    );
}

#[tokio::test]
async fn equal_content_is_no_change_whatever_its_build_id_message_and_plan() {
    let (fleet, _puppets) = serving(&[("app", "1")]).await;
    let (same, plan) = (
        fleet.bundle(&[("app", "1")]),
        fleet.file("plan.toml", MANUAL_PLAN),
    );
    let flags = [
        &same,
        "--wait",
        "--plan",
        &plan,
        "--build-id",
        "b2",
        "-m",
        "again",
    ];
    says(
        &ok(&fleet, "publish", &flags).await,
        &["no change: generation 1"],
    );
    assert_eq!(fleet.status().await["rollout"]["generation"], 1);
}

#[tokio::test]
async fn a_second_publish_attaches_is_refused_or_supersedes() {
    let (fleet, _puppets) = in_canary().await;
    let attached = ok(&fleet, "publish", &[&fleet.app_bundle("two")]).await;
    says(&attached, &["generation 2", "is rolling out"]);
    let third = fleet.app_bundle("three");
    says(&fails(&fleet, "publish", &[&third]).await, &["--supersede"]);
    let stale = [&third, "--supersede", "--expect-active", "2"];
    says(
        &fails(&fleet, "publish", &stale).await,
        &["expected generation 2"],
    );
    let fresh = [&third, "--supersede", "--expect-active", "1"];
    // The refused publishes uploaded nothing.
    says(
        &ok(&fleet, "publish", &fresh).await,
        &["generation 3", "uploaded 1 file"],
    );
}

#[tokio::test]
async fn empty_and_revoked_content_each_need_their_flag() {
    let (fleet, _puppets) = in_canary().await;
    for (folder, flag) in [
        (fleet.app_bundle("two"), "--allow-revoked"),
        (fleet.bundle(&[]), "--allow-empty"),
    ] {
        fleet.order("abort").await;
        says(&fails(&fleet, "publish", &[&folder]).await, &[flag]);
        says(
            &ok(&fleet, "publish", &[&folder, flag]).await,
            &["published"],
        );
    }
}

#[tokio::test]
async fn a_release_records_its_flags_and_a_signature_that_the_public_key_accepts() {
    let (fleet, _puppets) = serving(&[("app", "1")]).await;
    let folder = fleet.bundle(&[("app", "2")]);
    fleet.cli.ok(&["publish", "pricing", &folder]).await;
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let inside = format!("{folder}/key.pem");
    fs::write(&inside, key.serialize_pem()).unwrap();
    let leak = fails(&fleet, "publish", &[&folder, "--sign-key", &inside]).await;
    says(&leak, &["key.pem would be published"]);

    let outside = fleet.path("key.pem");
    fs::rename(&inside, &outside).unwrap();
    let flags = "--requires pricing>=1 --stands-in-for 1 --build-id b7 -m faster --sign-key";
    let flags: Vec<_> = flags.split(' ').chain([&*outside, &folder]).collect();
    ok(&fleet, "publish", &flags).await;
    let release = release(&fleet, 2).await;
    let recorded = ["requires", "stands_in_for", "build_id", "message"].map(|key| &release[key]);
    assert_eq!(
        json!(recorded),
        json!([{ "pricing": 1 }, [1], "b7", "faster"])
    );
    let trusted = [TrustedKey::from_pem(&key.public_key_pem()).unwrap()];
    let digest = release["digest"].as_str().unwrap().parse().unwrap();
    verify_signature(
        &trusted,
        &CONFIG.parse().unwrap(),
        digest,
        release["signature"].as_str(),
    )
    .unwrap();
}

#[tokio::test]
async fn validate_publish_and_the_registry_list_the_same_failures() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let folder = fleet.bundle(&SHOP);
    says(&fails(&fleet, "publish", &[&folder]).await, &SHOP_FAILURES);
    let validated = fleet.cli.run(&["validate", &folder, "--json"]).await;
    assert_eq!(validated.code, Some(1));
    says(&validated.stderr, &SHOP_FAILURES);
    let report: Value = serde_json::from_str(&validated.stdout).unwrap();
    assert_eq!(
        report["violations"]["listed"][1]["code"],
        "dangling_reference"
    );

    let (status, problem) = publish_over_http(&fleet, &SHOP).await;
    assert_eq!((status, &problem["code"]), (422, &json!("invalid_bundle")));
    says(problem["detail"].as_str().unwrap(), &SHOP_FAILURES);
    says(&fleet.cli.ok(&["status"]).await, &["no configs yet"]);
}

#[tokio::test]
async fn the_registry_refuses_paths_that_leave_the_bundle() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    for path in ["../up", "/root", "a/../../up"] {
        let (status, problem) = publish_over_http(&fleet, &[(path, "x")]).await;
        assert_eq!(status, 400, "{problem}");
        says(
            problem["detail"].as_str().unwrap(),
            &["must stay inside the bundle"],
        );
    }
}

/// Publishes as a client that checks nothing itself.
async fn publish_over_http(fleet: &Fleet, files: &[(&str, &str)]) -> (u16, Value) {
    let mut listing = Vec::new();
    for (path, text) in files {
        let hash = Digest::of(text.as_bytes());
        let upload = fleet
            .cli
            .api(Method::PUT, &format!("/v1/configs/{CONFIG}/files/{hash}"));
        assert!(fetch(upload.body(text.to_string())).await.unwrap().status < 300);
        listing.push(json!({ "path": path, "hash": hash, "length": text.len() }));
    }
    let publish = fleet
        .cli
        .api(Method::POST, &format!("/v1/configs/{CONFIG}/releases"));
    let reply = fetch(publish.json(&json!({ "files": listing })))
        .await
        .unwrap();
    (reply.status, reply.json())
}
