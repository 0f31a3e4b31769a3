//! Exec mode: a process for each generation, behind the gate.

use quorate_bench::{
    CONFIG, Fleet, Load, MANUAL_PLAN, Process, Signal, free_address, get, listening, until,
};
use serde_json::Value;

use super::{Host, ends, is_running};

/// Runs the bundle's `start.sh`, and then idles with a child of its own.
const APP: &str =
    r#". "$QUORATE_CONFIG_DIR/start.sh"; sleep 600 & echo $! > "pid-$QUORATE_GENERATION"; wait"#;
const IDLE: (&str, &str) = ("start.sh", "");

#[tokio::test]
async fn dropped_generations_stop_and_a_killed_agent_leaves_no_orphan() {
    let host = Host::new().await;
    let mut agent = host.agent(&["--max-generations=2", "--", "sh", "-c", APP]);
    host.registry
        .assign(&[host.registry.store(&[IDLE]), host.registry.store(&[IDLE])]);
    let (first, second) = (host.read("pid-1").await, host.read("pid-2").await);
    host.registry.assign(&[2]);
    ends(&first).await;
    assert!(is_running(&second));
    agent.kill();
    ends(&second).await;
}

#[tokio::test]
async fn the_application_keeps_the_hosts_huge_pages() {
    let host = Host::new().await;
    let _agent = host.agent(&["--", "sh", "-c", APP]);
    let copy = ("start.sh", "cat /proc/self/status > new; mv new status");
    host.registry.activate(&[copy]).await;
    let is_enabled = |status: String| status.contains("THP_enabled:\t1");
    let own = std::fs::read_to_string("/proc/self/status").unwrap();
    assert_eq!(is_enabled(host.read("status").await), is_enabled(own));
}

#[tokio::test]
async fn the_application_gets_its_env_file_and_secrets_but_never_the_token() {
    let host = Host::new().await;
    let mut command = host.command(&[
        "--env-file=app.env",
        "--secret-env=DB",
        "--",
        "sh",
        "-c",
        APP,
    ]);
    command.env("DB", "swordfish");
    let agent = Process::spawn("agent", command);
    let rules = (
        "quorate.toml",
        "[secrets.db-password]\nenv = 'DB'\nversion = '1'",
    );
    let variables = (
        "app.env",
        "\u{feff}# Saved on Windows\r\nCOLOUR='dark blue'\r\nCOPY=$QUORATE_TOKEN\r\n",
    );
    host.registry
        .activate(&[
            ("start.sh", "env > env.new; mv env.new env"),
            rules,
            variables,
        ])
        .await;
    let environment = host.read("env").await;
    let lines: Vec<_> = environment.lines().collect();
    for line in [
        "COLOUR=dark blue",
        "COPY=$QUORATE_TOKEN",
        "QUORATE_SECRET_DB_PASSWORD=swordfish",
        "QUORATE_GENERATION=1",
    ] {
        assert!(lines.contains(&line), "no {line}");
    }
    assert!(
        !lines
            .iter()
            .any(|line| line.starts_with("QUORATE_TOKEN=") || line.starts_with("DB="))
    );

    let loud = (
        "start.sh",
        r#"printf '%65532s' >&2; echo "$QUORATE_SECRET_DB_PASSWORD is wrong" >&2; exit 3"#,
    );
    host.registry
        .assign(&[host.registry.store(&[loud, rules, variables])]);
    let failure = host.registry.rejection(2).await;
    assert_eq!(
        failure.message,
        "the application ended with exit status: 3; stderr: [redacted] is wrong"
    );
    assert!(!agent.stderr().contains("swordfish"));
}

#[tokio::test]
async fn a_crashed_application_is_restarted_and_its_stderr_reported() {
    let host = Host::new().await;
    let _agent = host.agent(&["--", "sh", "-c", APP]);
    let once = "[ -e crashed ] || { touch crashed; echo 'out of memory' >&2; exit 1; }";
    host.registry.activate(&[("start.sh", once)]).await;
    assert!(is_running(&host.read("pid-1").await));
    assert!(
        host.registry
            .trouble("out of memory")
            .await
            .starts_with("app_exited")
    );
    host.registry.acknowledged(1).await;
}

#[tokio::test]
async fn a_candidate_that_fails_validation_or_never_listens_is_rejected_with_its_stderr() {
    let host = Host::new().await;
    let listen = free_address().to_string();
    let validate = r#"--validate=ls "$QUORATE_CONFIG_DIR/start.sh""#;
    let _agent = host.agent(&[
        "--listen",
        &listen,
        validate,
        "--start-timeout=1s",
        "--",
        "sh",
        "-c",
        APP,
    ]);
    host.registry.store(&[("other", "")]);
    let silent = host
        .registry
        .rejects(&[(
            "start.sh",
            "for try in 1 2 3; do echo 'waiting for a lock' >&2; done",
        )])
        .await;
    assert_eq!((&*silent.stage, &*silent.code), ("health", "never_healthy"));
    assert!(
        silent.message.ends_with("stderr: waiting for a lock"),
        "{silent}"
    );
    ends(&host.read("pid-2").await).await;
    let invalid = host.registry.rejection(1).await;
    assert!(
        invalid.code == "validate_failed" && invalid.message.contains("start.sh"),
        "{invalid}"
    );
}

#[tokio::test]
async fn sigterm_fails_readiness_and_lets_requests_finish() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let admin = free_address();
    let mut agent = fleet.python_agent(
        "web-1",
        "a",
        &["--admin", &admin.to_string(), "--health=/up"],
    );
    let readiness_is = async |status| {
        until("readiness", async || {
            get(admin, "/readyz", &[]).await.status == status
        })
        .await
    };
    listening(admin).await;
    readiness_is(503).await;
    fleet
        .activate(&fleet.bundle(&[("app.json", r#"{"marker": "v1", "delay_ms": 2000}"#)]))
        .await;
    readiness_is(200).await;

    let slow = tokio::spawn(get(fleet.serve.listen, "/", &[("x-exchange", "1")]));
    until("the request to run", async || {
        !fleet.journal.read().is_empty()
    })
    .await;
    agent.process.signal(Signal::SIGTERM);
    readiness_is(503).await;
    assert_eq!(slow.await.unwrap().status, 200);
    assert!(agent.process.exit().await.success());
}

#[tokio::test]
async fn a_request_that_outlasts_the_drain_deadline_is_cut() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let mut agent = fleet.python_agent("web-1", "a", &["--drain-timeout=100ms"]);
    fleet
        .activate(&fleet.bundle(&[("app.json", r#"{"marker": "v1", "delay_ms": 600000}"#)]))
        .await;
    let endless = quorate_bench::client()
        .post(format!("http://{}/", fleet.serve.listen))
        .header("x-exchange", 1);
    let endless = tokio::spawn(endless.send());
    until("the request to run", async || {
        !fleet.journal.read().is_empty()
    })
    .await;
    assert!(agent.process.terminate().await.success());
    assert_eq!(endless.await.unwrap().unwrap().status(), 502);
}

#[tokio::test]
async fn single_process_instances_convert_in_place_without_a_failed_request() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let _agents =
        ["web-1", "web-2"].map(|name| fleet.python_agent(name, "a", &["--max-generations=1"]));
    fleet.registered(2).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    fleet.acknowledged(1, 2).await;
    let load = Load::start(&[fleet.serve.listen]);
    fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    load.served_by(2, 2).await;
    fleet.order("advance").await;
    fleet.active(2).await;
    fleet.acknowledged(2, 2).await;
    for exchange in load.stop_without_failures().await {
        let reply = exchange.reply.unwrap();
        assert_eq!(
            reply.json()["marker"],
            format!("v{}", reply.generation().unwrap())
        );
    }
}

#[tokio::test]
async fn a_zones_stage_converts_that_zones_only_instance_and_worker() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let _agents = ["a", "b", "c"].map(|zone| {
        let (name, data) = (format!("jobs-{zone}"), fleet.path(&format!("jobs-{zone}")));
        let worker = [
            "agent",
            CONFIG,
            "--name",
            &name,
            "--zone",
            zone,
            "--role=jobs",
        ];
        let command = ["--data-dir", &data, "--", "sleep", "600"];
        let in_place = ["--max-generations=1"];
        (
            fleet.cli.spawn(&[&worker[..], &command].concat()),
            fleet.python_agent(&format!("web-{zone}"), zone, &in_place),
        )
    });
    fleet.registered(6).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    fleet.acknowledged(1, 6).await;
    // One instance of three carries more than either weight.
    let stages = r#"{ select.zone = "a", weight = "17%", manual = true },
        { select.zone = "b", weight = "33%", manual = true }"#;
    let plan = MANUAL_PLAN.replace(r#"{ weight = "10%", manual = true }"#, stages);
    fleet.publish(&fleet.app_bundle("v2"), &plan).await;
    let converted_zones_are = async |expected: &[&str]| {
        let is_reached = |status: &Value| {
            let counts = status["fleet"].as_array().unwrap().iter();
            let converted = counts
                .filter(|count| count["generation"] == 2 && count["state"] == "HEALTHY_ACKED");
            let converted: Vec<_> = converted
                .map(|count| (count["zone"].as_str().unwrap(), count["instances"] == 2))
                .collect();
            converted == Vec::from_iter(expected.iter().map(|zone| (*zone, true)))
        };
        fleet.status_when("the zones to convert", is_reached).await;
    };
    converted_zones_are(&["a"]).await;
    fleet.order("advance").await;
    converted_zones_are(&["a", "b"]).await;
}
