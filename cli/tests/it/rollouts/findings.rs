//! What an operator is told of a bad release, and how an intended change ships.

use std::{future::IntoFuture, net::SocketAddr, process::Command, time::Duration};

use axum::{Json, Router, routing::post};
use quorate_bench::{
    CONFIG, Fleet, Process, Puppet, client, fetch, free_address, listening, python,
};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::{QUORATE, proxy::raw::Origin};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/proxy/peers.py");
const PLAN: &str =
    "guard = '1s'\nquorum.health_window = '100ms'\nstage = [{ weight = '50%', bake = '4s' }]";

/// A thousand users who ask for some paths in turn, until this is dropped.
pub struct Users {
    failures: watch::Receiver<u64>,
    _task: JoinSet<()>,
}

impl Users {
    /// `#` in a path stands for the user's number.
    pub fn start(router: SocketAddr, paths: &'static [&str]) -> Self {
        let ((count, failures), mut task) = (watch::channel(0), JoinSet::new());
        task.spawn(async move {
            let client = client();
            for (user, path) in (0..1000).cycle().zip(paths.iter().cycle()) {
                let path = path.replace('#', &user.to_string());
                let request = client.get(format!("http://{router}{path}"));
                let reply = fetch(request.header("x-canary-key", user)).await;
                count.send_modify(|count| {
                    *count += u64::from(!reply.is_ok_and(|one| one.status == 200))
                });
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        });
        Self {
            failures,
            _task: task,
        }
    }

    pub fn failures(&self) -> u64 {
        *self.failures.borrow()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_answer_is_named_everywhere_and_ships_with_the_flag_that_is_printed() {
    let (hook, (notices, mut notified)) = (free_address(), mpsc::unbounded_channel());
    let receive = async move |Json(notice): Json<Value>| drop(notices.send(notice));
    let receiver = Router::new().route("/", post(receive));
    tokio::spawn(axum::serve(TcpListener::bind(hook).await.unwrap(), receiver).into_future());
    let origin = Origin::start(|request, link| {
        let is_gone = request.field("x-config-generation") != Some("1")
            && request.subject().starts_with("/legacy");
        link.answer(
            request,
            if is_gone { "404 Gone" } else { "200 OK" },
            "",
            "page",
        );
    });
    let fleet = Fleet::start(QUORATE, &["--webhook", &format!("http://{hook}")]).await;
    let _puppet = Puppet::start(
        &fleet.cli,
        "web-1",
        json!({ "address": origin.address, "zone": "a" }),
    );
    fleet.registered(1).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    let users = Users::start(
        fleet.serve.listen,
        &["/", "/search", "/legacy/#?token=secret"],
    );

    let (bundle, plan) = (fleet.app_bundle("v2"), fleet.file("plan.toml", PLAN));
    let publish = ["publish", CONFIG, &bundle, "--plan", &plan, "--wait"];
    let waited = fleet.cli.run(&publish).await;
    assert_eq!(users.failures(), 0);
    let (what, flag) = (
        "GET /legacy/{id}: 404 for ",
        "--may-change 'GET /legacy/*=404'",
    );
    for said in [waited.stdout, fleet.cli.ok(&["status", CONFIG]).await] {
        for part in [
            what,
            " on generation 1, in zone a",
            "explain --request",
            flag,
        ] {
            assert!(said.contains(part), "{part:?} is not in {said}");
        }
    }
    let finding = fleet.status().await["rollout"]["verdict"]["findings"][0].clone();
    let id = finding["requests"][0]["id"].as_str().unwrap();
    let entry = fleet.cli.json(&["explain", "--request", id]).await;
    assert_eq!(entry["attempts"][0]["generation"], 2);
    let notice = loop {
        let notice = notified.recv().await.unwrap();
        if notice["state"] == "FAILED" {
            break notice;
        }
    };
    assert!(notice["text"].as_str().unwrap().contains(what), "{notice}");
    assert_eq!(notice["findings"][0], finding);

    for flags in [
        &[][..],
        &["--may-change", "/other/**=404"],
        &["--may-change", "/legacy/**=410"],
    ] {
        let refusal = fleet.cli.fails(&[&publish, flags].concat()).await;
        assert!(refusal.contains("--allow-revoked"), "{refusal}");
    }
    fleet
        .cli
        .ok(&[&publish[..], &["--may-change", "GET /legacy/*=404"]].concat())
        .await;
    assert_eq!(
        quorate_bench::get(fleet.serve.listen, "/legacy/1", &[])
            .await
            .status,
        404
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn status_names_the_endpoints_that_the_candidate_has_not_served() {
    let (_apps, fleet) = super::three_zones(&[]).await;
    for user in 0..10 {
        quorate_bench::get(
            fleet.serve.listen,
            "/invoices",
            &[("x-canary-key", &user.to_string())],
        )
        .await;
    }
    fleet.publish(&fleet.app_bundle("v2"), PLAN).await;
    let is_named =
        |status: &Value| status["rollout"]["verdict"]["unserved"] == json!(["GET /invoices"]);
    fleet.status_when("an unserved endpoint", is_named).await;
    let status = fleet.cli.ok(&["status", CONFIG]).await;
    assert!(status.contains("not served yet  GET /invoices"), "{status}");
}

#[tokio::test(flavor = "multi_thread")]
async fn grpc_calls_that_miss_their_deadline_fail_a_release() {
    let peer = |function: &str, address: SocketAddr| {
        let mut command = Command::new(python());
        command.args([PEERS, function, &address.to_string()]);
        Process::spawn(function, command)
    };
    let (fleet, address) = (Fleet::start(QUORATE, &[]).await, free_address());
    let _server = peer("grpc_hanging_server", address);
    listening(address).await;
    let _puppet = Puppet::start(&fleet.cli, "web-1", json!({ "address": address }));
    fleet.registered(1).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    let clients = peer("grpc_impatient_clients", fleet.serve.listen);
    clients.says("warm").await;
    fleet.publish(&fleet.app_bundle("v2"), PLAN).await;
    let failed = fleet.rollout_is("FAILED").await;
    let finding = &failed["rollout"]["verdict"]["findings"][0];
    assert_eq!(finding["endpoint"], "POST /S/Unary", "{failed:#}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_whose_workers_keep_dying_fails_though_every_request_succeeds() {
    let app = "
import os, signal
signal.alarm(int(open(os.environ['QUORATE_CONFIG_DIR'] + '/lifetime').read()))
def app(request, start):
    start('200 OK', [])
    return [b'page']
";
    let fleet = Fleet::start(QUORATE, &[]).await;
    let (python, folder) = (
        python(),
        format!("--pythonpath={}", fleet.bundle(&[("app.py", app)])),
    );
    let gunicorn = [
        "--",
        &python,
        "-m",
        "gunicorn",
        "--no-control-socket",
        &folder,
        "--bind=127.0.0.1:$PORT",
        "app:app",
    ];
    let _agent = fleet.agent("web-1", "a", &gunicorn);
    fleet.activate(&fleet.bundle(&[("lifetime", "0")])).await;
    fleet.publish(&fleet.bundle(&[("lifetime", "3")]), "").await;
    let failed = fleet.rollout_is("FAILED").await;
    let reason = failed["rollout"]["reason"].as_str().unwrap();
    assert!(
        reason.contains(" times, last on web-1 (worker "),
        "{reason}"
    );
}
