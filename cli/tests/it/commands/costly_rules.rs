//! Bundles whose rules take more memory or time than there is, under caps that `prlimit` sets.

use std::process::Command;

use quorate_bench::{CONFIG, Cli, Fleet, Load, Node, Puppet, QUICK_PLAN};
use serde_json::{Map, Value, json};

use super::says;
use crate::QUORATE;

const RULES: &str = "[[file]]\npath = 'data.json'\nschema = 'schema.json'";

/// A schema of 40 levels, each of which applies the next one twice. At the bottom is `leaf`.
fn doubling_schema(keyword: &str, leaf: Value) -> String {
    let level = |number: u32| {
        let next = json!({ "$ref": format!("#/$defs/{}", number + 1) });
        (number.to_string(), json!({ keyword: [next, next] }))
    };
    let mut levels: Map<_, _> = (0..40).map(level).collect();
    levels.insert("40".to_owned(), leaf);
    json!({ "$ref": "#/$defs/0", "$defs": levels }).to_string()
}

fn ruled(fleet: &Fleet, schema: &str, data: &str) -> String {
    fleet.bundle(&[
        ("quorate.toml", RULES),
        ("schema.json", schema),
        ("data.json", data),
        ("app.json", r#"{"marker": "ruled"}"#),
    ])
}

/// Valid JSON of about `mib` MiB, which takes some 80 times that once it is parsed.
fn small_records(mib: usize) -> String {
    format!("[{}{{}}]", r#"{"a":1},"#.repeat(mib << 17))
}

/// Each failure quotes the constant, so memory runs out before time does, even in a debug build.
fn hungry_schema() -> String {
    doubling_schema("anyOf", json!({ "const": "x".repeat(50_000) }))
}

/// Uploads and publishes through the API, as a client that has not checked the rules itself.
async fn publish_unchecked(fleet: &Fleet, folder: &str) -> (u16, String) {
    let mut files = Vec::new();
    for path in ["app.json", "data.json", "quorate.toml", "schema.json"] {
        let content = std::fs::read(format!("{folder}/{path}")).unwrap();
        let hash = quorate_policies::values::Digest::of(&content);
        files.push(json!({ "path": path, "hash": hash, "length": content.len() }));
        let url = format!("/v1/configs/{CONFIG}/files/{hash}");
        let upload = fleet.cli.api(reqwest::Method::PUT, &url).body(content);
        assert_eq!(upload.send().await.unwrap().status(), 204);
    }
    let url = format!("/v1/configs/{CONFIG}/releases");
    let publish = fleet.cli.api(reqwest::Method::POST, &url);
    let answer = publish
        .json(&json!({ "files": files }))
        .send()
        .await
        .unwrap();
    (answer.status().as_u16(), answer.text().await.unwrap())
}

#[tokio::test]
async fn validate_refuses_a_bundle_at_each_limit_and_names_the_file() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let (exploding, hungry) = (doubling_schema("anyOf", json!(false)), hungry_schema());
    for (limit, schema, data, phrase) in [
        ("--cpu=2", &*exploding, "1", "1 s of processor time"),
        ("--as=2147483648", &hungry, "1", "518 MiB of memory:"),
        (
            "--data=268435456",
            "{}",
            &small_records(59),
            "256 MiB of memory that this host",
        ),
    ] {
        let args = [
            limit,
            QUORATE,
            "validate",
            "--json",
            &ruled(&fleet, schema, data),
        ];
        let output = Cli::new("prlimit").run(&args).await;
        assert_eq!(output.code, Some(1), "{output:?}");
        says(
            &output.stderr,
            &["data.json: checking it takes more", phrase],
        );
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(report["violations"]["listed"][0]["code"], "too_costly");
    }
}

#[tokio::test]
async fn a_registry_under_a_memory_cap_refuses_costly_bundles_and_serves_on() {
    let args = ["--data=536870912", QUORATE, "serve", "--route", CONFIG];
    let serve = Node::start(&Cli::new("prlimit"), &args).await;
    let cli = Cli::new(QUORATE).via(&serve.url());
    let cli = cli.with_token(&serve.admin_token());
    let mut fleet = Fleet::around(serve, cli);
    let _app = fleet.sdk_app("web-1", "a");
    fleet.registered(1).await;
    fleet.activate(&ruled(&fleet, "{}", "1")).await;
    let load = Load::start(&[fleet.serve.listen]);
    let exploding = ruled(&fleet, &hungry_schema(), "1");
    let large = ruled(&fleet, "{}", &small_records(59));

    for folder in [exploding, large] {
        let (status, body) = publish_unchecked(&fleet, &folder).await;
        assert_eq!(status, 422, "{body}");
        says(&body, &["invalid_bundle", "data.json", "MiB of memory"]);
    }
    assert_eq!(fleet.serve.process.exited(), None);
    let next = fleet.activate(&ruled(&fleet, "{}", "2")).await;
    load.served_by(next, 10).await;
    load.stop_without_failures().await;
}

#[tokio::test]
async fn an_agent_with_less_memory_than_the_registry_rejects_the_bundle_and_keeps_its_own() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let mut agent = fleet.python_agent("web-1", "a", &[]);
    let _roomy = Puppet::start(&fleet.cli, "web-2", json!({ "zone": "a" }));
    fleet.registered(2).await;
    fleet.activate(&ruled(&fleet, "{}", "1")).await;

    // An allowance grows with the file, so this one passes where there is memory for it.
    let large = ruled(&fleet, "{}", &small_records(7));
    let args = ["--data=268435456", QUORATE];
    let mut capped = Command::new("prlimit");
    let command = agent.process.command();
    capped.args(args).args(command.get_args());
    capped.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    agent.process.terminate().await;
    agent.process = quorate_bench::Process::spawn("capped agent", capped);
    let served = async || {
        quorate_bench::get(fleet.serve.listen, "/", &[])
            .await
            .generation()
    };
    quorate_bench::until("the agent to be back", async || served().await == Some(1)).await;

    fleet.publish(&large, QUICK_PLAN).await;
    let is_refused = |row: &Value| row.to_string().contains("MiB of memory that this host");
    fleet
        .instances_when("the rejection", |rows| rows.iter().any(is_refused))
        .await;
    assert_eq!(agent.process.exited(), None);
    assert_eq!(served().await, Some(1));
}
