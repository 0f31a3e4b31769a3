//! Bad input names its cause and its remedy, fails, and changes nothing.

use std::path::Path;

use quorate_bench::{CONFIG, Fleet, MANUAL_PLAN, fetch, free_address, get};
use reqwest::Method;
use serde_json::Value;

use crate::{QUORATE, commands::says};

/// The audit log, which every change adds to.
async fn events(fleet: &Fleet) -> Value {
    let path = format!("/v1/configs/{CONFIG}/events");
    fleet.cli.read_when(&path, "the events", |_| true).await
}

#[tokio::test]
async fn bad_commands_requests_and_bodies_are_refused_and_change_nothing() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let _instance = fleet.sdk_app("web-1", "a");
    fleet.activate(&fleet.app_bundle("v1")).await;
    fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    fleet.acknowledged(2, 1).await;
    let before = events(&fleet).await;

    let (bundle, nowhere) = (fleet.app_bundle("v3"), fleet.path("nowhere"));
    let plan = fleet.file("plan.toml", "gaurd = \"1m\"\n");
    let commands: [(&[&str], &[&str]); 7] = [
        (&["weight", CONFIG, "lots"], &["lots", "%"]),
        (&["weight", CONFIG, "101%"], &["101%", "100"]),
        (&["status", "chekout"], &["chekout", "publish"]),
        (&["publish", CONFIG, &nowhere], &[&nowhere, "folder"]),
        (
            &["publish", CONFIG, &bundle, "--plan", &plan],
            &[&plan, "gaurd", "guard"],
        ),
        (
            &["publish", CONFIG, &bundle],
            &["generation 2", "--supersede"],
        ),
        (&["rollback", CONFIG, "--reason", "x"], &["abort"]),
    ];
    for (args, words) in commands {
        says(&fleet.cli.fails(args).await, words);
    }
    let stranger = fleet.cli.with_token("wrong");
    says(
        &stranger.fails(&["abort", CONFIG, "--reason", "x"]).await,
        &["token"],
    );

    for path in ["orders", "releases"].map(|call| format!("/v1/configs/{CONFIG}/{call}")) {
        for (body, cause) in [("{", "EOF"), (r#"{"colour": 1}"#, "colour")] {
            let request = fleet
                .cli
                .api(Method::POST, &path)
                .header("content-type", "application/json");
            let reply = fetch(request.body(body)).await.unwrap();
            assert_eq!(
                (reply.status, &reply.json()["code"]),
                (400, &"bad_request".into())
            );
            says(&reply.body, &[cause]);
        }
    }
    for requirement in ["latest", ">=", "-1", "sha256:zz", "99999999999999999999"] {
        let headers = [("x-config-require", requirement), ("x-exchange", "1")];
        let reply = get(fleet.serve.listen, "/", &headers).await;
        assert_eq!(reply.status, 400, "{requirement}");
        assert_eq!(
            reply.header("content-type"),
            Some("application/problem+json")
        );
        says(&reply.body, &[">="]);
    }

    assert_eq!(fleet.journal.read(), []);
    assert_eq!(events(&fleet).await, before);
}

#[tokio::test]
async fn a_server_with_a_busy_port_or_an_unknown_setting_does_not_start_or_write() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let [busy, free, other] =
        [fleet.serve.listen, free_address(), free_address()].map(|a| a.to_string());
    let settings = fleet.file("settings.toml", "colour = \"red\"\n");
    let data = fleet.path("data");
    let cases: [(&[&str], &[&str]); 4] = [
        (
            &["--listen", &busy, "--admin", &free],
            &[&busy, "in use", "another"],
        ),
        (
            &["--listen", &free, "--admin", &busy],
            &[&busy, "in use", "another"],
        ),
        (
            &["--listen", "port-80", "--admin", &free],
            &["port-80", "--listen"],
        ),
        (
            &[
                "--listen",
                &free,
                "--admin",
                &other,
                "--settings",
                &settings,
            ],
            &[&settings, "colour", "expected"],
        ),
    ];
    for (flags, words) in cases {
        for command in ["serve", "router"] {
            let args = [&[command, "--data-dir", &data, "--route", CONFIG], flags].concat();
            says(&fleet.cli.fails(&args).await, words);
            assert!(!Path::new(&data).exists(), "{args:?} made its data folder");
        }
    }
    let agent = [
        "agent",
        CONFIG,
        "--name",
        "web-1",
        "--data-dir",
        &data,
        "--listen",
        &busy,
        "--",
        "true",
    ];
    says(
        &fleet.cli.fails(&agent).await,
        &[&busy, "in use", "another"],
    );
    assert!(!Path::new(&data).exists(), "the agent made its data folder");
}

#[tokio::test]
async fn an_unreachable_registry_is_named_with_the_way_out() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let bundle = fleet.app_bundle("v1");
    let url = format!("http://{}", free_address());
    for args in [&["status", CONFIG][..], &["publish", CONFIG, &bundle]] {
        says(
            &fleet.cli.via(&url).fails(args).await,
            &[&url, "quorate serve", "--url"],
        );
    }
}
