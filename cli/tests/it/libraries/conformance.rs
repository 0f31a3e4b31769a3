//! The one suite that every library passes, on each framework that it fits.

use std::process::Command;

use quorate_bench::{
    Agent, CONFIG, Events, Exchange, Fleet, LibraryApp, Load, LoadSettings, MANUAL_PLAN,
    QUICK_PLAN, client, eventually, fetch, free_address, get, until,
};

use super::{alone, worker};
use crate::QUORATE;

fn load(fleet: &Fleet) -> Load {
    let settings = LoadSettings {
        clients: 3,
        ..LoadSettings::default()
    };
    Load::with(&[fleet.serve.listen], settings)
}

fn assert_unmixed(exchanges: Vec<Exchange>) {
    for reply in exchanges.into_iter().flat_map(|exchange| exchange.reply) {
        assert_eq!(reply.body, format!("v{}", reply.generation().unwrap()));
    }
}

async fn serves(app: LibraryApp) {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let events = Events::new(&fleet);
    let words = LibraryApp::words(app.server, &events, &[]);
    let flags = ["--library", "--drain-timeout=2m", "--health-interval=200ms"];
    let mut agent = fleet.agent_of("web", &flags, &words);
    fleet.activate(&fleet.app_bundle("v1")).await;
    events.has("current v1").await;

    let traffic = load(&fleet);
    canary_promotion_and_rollback(&fleet, &traffic, &events).await;
    bad_load(&fleet, &traffic, app).await;
    slow_request_across_two_switches(&fleet, &events).await;
    assert_unmixed(traffic.stop_without_failures().await);
    assert_eq!(fleet.status().await["exits"], serde_json::json!([]));

    killed_worker(&fleet).await;
    killed_agent(&fleet, &mut agent).await;
}

async fn canary_promotion_and_rollback(fleet: &Fleet, traffic: &Load, events: &Events) {
    let half = MANUAL_PLAN.replace("10%", "50%");
    fleet.publish(&fleet.app_bundle("v2"), &half).await;
    traffic.served_by(2, 10).await;
    traffic.served_by(1, 10).await;
    assert_eq!(events.count("current v2"), 0, "a candidate is not current");
    fleet.order("advance").await;
    fleet.active(2).await;
    events.has("current v2").await;
    traffic.served_by(2, 10).await;
    fleet.order("rollback").await;
    traffic.served_by(1, 10).await;
    events.has("released v2").await;
}

async fn bad_load(fleet: &Fleet, traffic: &Load, app: LibraryApp) {
    let text = r#"{"marker": "v3", "refuse": "50% off & more\nis too cheap: ü"}"#;
    let bundle = fleet.bundle(&[("app.json", text)]);
    fleet.publish(&bundle, QUICK_PLAN).await;
    fleet.rollout_is("FAILED").await;
    let status = fleet.cli.run(&["status", CONFIG]).await.stdout;
    for part in [
        "load_failed",
        "50% off & more",
        "is too cheap: ü",
        app.loader,
    ] {
        assert!(status.contains(part), "{part:?} is not in {status}");
    }
    traffic.served_by(1, 10).await;
}

async fn slow_request_across_two_switches(fleet: &Fleet, events: &Events) {
    fleet.activate(&fleet.app_bundle("v4")).await;
    let slow = client().get(format!("http://{}/slow", fleet.serve.listen));
    let slow = slow.send().await.unwrap();
    fleet.activate(&fleet.app_bundle("v5")).await;
    fleet.activate(&fleet.app_bundle("v6")).await;
    events.has("released v1").await;
    let is_gone = |rows: &[serde_json::Value]| {
        let held = rows[0]["status"]["generations"].as_array().unwrap();
        !held
            .iter()
            .any(|one| one["generation"] == 4 && one["state"] == "HEALTHY_ACKED")
    };
    fleet
        .instances_when("generation 4 to be withdrawn", is_gone)
        .await;
    assert_eq!(events.count("released v4"), 0);
    events.go();
    assert_eq!(slow.text().await.unwrap(), "v4\nv4\n");
    events.has("released v4").await;
}

/// The server replaces the worker or, if it was the only process, the agent restarts the program.
async fn killed_worker(fleet: &Fleet) {
    let pid = get(fleet.serve.listen, "/pid", &[]).await.body;
    // A worker that has just been recycled is gone already.
    Command::new("kill").args(["-9", &pid]).status().unwrap();
    // Until Node's primary has noticed, it hands connections to the dead worker and loses them.
    let is_reaped = async || !std::fs::exists(format!("/proc/{pid}")).unwrap();
    until("the server to notice", is_reaped).await;
    answers_again(fleet).await;
    assert_ne!(get(fleet.serve.listen, "/pid", &[]).await.body, pid);
    let traffic = load(fleet);
    fleet.activate(&fleet.app_bundle("v7")).await;
    traffic.served_by(7, 20).await;
    assert_unmixed(traffic.stop_without_failures().await);
}

async fn killed_agent(fleet: &Fleet, agent: &mut Agent) {
    let pid = get(fleet.serve.listen, "/pid", &[]).await.body;
    agent.process.kill();
    let is_gone = async || {
        std::fs::read(format!("/proc/{pid}/cmdline"))
            .unwrap_or_default()
            .is_empty()
    };
    until("the program to end with its agent", is_gone).await;
    agent.process.restart();
    assert_eq!(answers_again(fleet).await, "v7");
    assert!(agent.process.terminate().await.success());
}

async fn answers_again(fleet: &Fleet) -> String {
    let ask = async || {
        let reply = fetch(client().get(format!("http://{}/", fleet.serve.listen))).await;
        let reply = reply.map_err(|error| error.to_string())?;
        if reply.status == 200 {
            Ok(reply.body)
        } else {
            Err(reply.body)
        }
    };
    eventually("an answer", ask).await
}

/// A worker that something else starts outlives its agent, and is converted without a restart.
async fn works(app: LibraryApp) {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let (events, socket) = (Events::new(&fleet), fleet.path("agent.sock"));
    let script = format!("{} worker", app.script);
    let program = alone(&script, &events, &[&format!("QUORATE_SOCKET={socket}")]);
    program.says("waiting for the quorate agent").await;
    let mut agent = worker(&fleet, &["--socket", &socket], &[]);
    fleet.activate(&fleet.app_bundle("v1")).await;
    events.has("job v1").await;

    agent.kill();
    let jobs = events.count("job v1");
    until("more jobs", async || events.count("job v1") > jobs + 2).await;
    agent.restart();
    fleet.activate(&fleet.app_bundle("v2")).await;
    events.has("job v2").await;
    events.has("released v1").await;
    for once in ["current v1", "current v2", "released v1"] {
        assert_eq!(events.count(once), 1, "{once}");
    }

    let plain = format!("QUORATE_CONFIG_DIR={}", fleet.app_bundle("plain"));
    let _without_agent = alone(&script, &events, &[&plain]);
    events.has("job plain").await;
    alone(&script, &events, &[])
        .says("there is no config")
        .await;
    let under_exec_mode = alone(&script, &events, &[&plain, "QUORATE_GENERATION=1"]);
    under_exec_mode.says("pass --library to its agent").await;
}

/// Asked directly, the process itself refuses what it does not hold.
async fn fences(app: LibraryApp) {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let (events, socket, address) = (Events::new(&fleet), fleet.path("sock"), free_address());
    let server = app.server.replace("$PORT", &address.port().to_string());
    let variables = [
        format!("QUORATE_SOCKET={socket}"),
        format!("PORT={}", address.port()),
    ];
    let _program = alone(&server, &events, &[&variables[0], &variables[1]]);
    let upstream = format!("--upstream={address}");
    let _agent = fleet.agent("web", "a", &["--library", "--socket", &socket, &upstream]);
    fleet.activate(&fleet.app_bundle("v1")).await;

    let routed = get(fleet.serve.listen, "/", &[("x-config-snapshot", "9/x")]).await;
    assert_eq!(
        (routed.header("x-config-snapshot"), &*routed.body),
        (None, "v1")
    );
    let direct = get(address, "/", &[("x-config-snapshot", "1/sha256:other")]).await;
    assert_eq!((direct.status, &*direct.body), (421, ""));
    assert_eq!(direct.header("x-config-snapshot"), Some("refused"));
    assert_eq!(get(address, "/", &[]).await.body, "v1");
}

macro_rules! suite {
    ($($name:ident: $check:ident($app:ident)),* $(,)?) => {$(
        #[tokio::test]
        async fn $name() {
            $check(LibraryApp::$app).await;
        }
    )*};
}

suite! {
    fastapi: serves(FASTAPI),
    flask: serves(FLASK),
    django: serves(DJANGO),
    express: serves(EXPRESS),
    fastify: serves(FASTIFY),
    node_http: serves(NODE_HTTP),
    go_http: serves(GO),
    spring_boot: serves(SPRING),
    python_worker: works(FASTAPI),
    node_worker: works(FASTIFY),
    go_worker: works(GO),
    java_worker: works(SPRING),
    asgi_sidecar: fences(FASTAPI),
    wsgi_sidecar: fences(FLASK),
    node_sidecar: fences(FASTIFY),
    go_sidecar: fences(GO),
    java_sidecar: fences(SPRING),
}
