//! Bundles whose rules take more memory or time than there is, under caps that `prlimit` sets.

use std::process::Command;

use quorate_bench::{
    CONFIG, Cli, Fleet, Load, Node, Puppet, QUICK_PLAN,
    costly::{doubling_schema, hungry_bundle, publish_unchecked, ruled},
};
use serde_json::{Value, json};

use super::says;
use crate::QUORATE;

/// A valid bundle whose schema has about `mib` MiB, and takes some 80 times that once it is parsed.
fn with_large_schema(fleet: &Fleet, mib: usize) -> String {
    let examples = r#"{"a":1},"#.repeat(mib << 17);
    ruled(fleet, &format!(r#"{{"examples": [{examples}{{}}]}}"#), "1")
}

#[tokio::test]
async fn validate_refuses_a_bundle_at_each_limit_and_names_the_file() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let exploding = ruled(&fleet, &doubling_schema("anyOf", json!(false)), "1");
    let large = ruled(&fleet, "{}", &format!("{:?}", "x".repeat(59 << 20)));
    for (limit, folder, phrase) in [
        ("--cpu=2", exploding, "1 s of processor time"),
        (
            "--as=2147483648",
            hungry_bundle(&fleet),
            "518 MiB of memory:",
        ),
        (
            "--data=134217728",
            large,
            "128 MiB of memory that this host",
        ),
    ] {
        let args = [limit, QUORATE, "validate", "--json", &folder];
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
    let exploding = hungry_bundle(&fleet);
    let large = with_large_schema(&fleet, 7);

    for (folder, file) in [(exploding, "data.json"), (large, "schema.json")] {
        let (status, body) = publish_unchecked(&fleet, &folder).await;
        assert_eq!(status, 422, "{body}");
        says(&body, &["invalid_bundle", file, "MiB of memory"]);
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
    let large = with_large_schema(&fleet, 3);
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
