//! A generation is held only while no process with another config can answer for it.

use std::{fs, process::Command};

use quorate_bench::{Fleet, Load, Process, QUICK_PLAN, free_address, python, until};

use super::recipe::{Recipe, end};
use crate::agent::{Host, ends};

fn haproxy_pid(recipe: &Recipe) -> String {
    let pid = fs::read_to_string(recipe.root.path().join("run-edge.pid"));
    pid.unwrap().trim().to_owned()
}

async fn serves(recipe: &Recipe, variant: &str) {
    let has_variant = async || recipe.get("/", &[]).await.header("x-variant") == Some(variant);
    until(variant, has_variant).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_haproxy_that_goes_on_accepting_is_named_and_no_answer_is_mixed() {
    let quick = [("--validate", "--start-timeout 2s --validate")];
    let recipe = Recipe::adapted("HAProxy", &quick, &[]).await;
    let (stray, load) = (haproxy_pid(&recipe), Load::start(&[recipe.router()]));
    // Without its pid file, the reload starts a second HAProxy on the same ports.
    fs::remove_file(recipe.root.path().join("run-edge.pid")).unwrap();
    let green = recipe.bundle(&[("blue", "green")], &[]);
    recipe.fleet.publish(&green, QUICK_PLAN).await;
    let failed = recipe.fleet.rollout_is("FAILED").await.to_string();
    let named = format!("process {stray} (haproxy)");
    assert!(
        failed.contains("stray_process") && failed.contains(&named),
        "{failed}"
    );

    // The stray has generation 1, so the host can go back to that while it lives.
    load.served_by(1, 30).await;
    for exchange in load.stop().await.into_iter().filter(|one| one.succeeded()) {
        let reply = exchange.reply.unwrap();
        assert_eq!(
            (reply.generation(), reply.header("x-variant")),
            (Some(1), Some("blue"))
        );
    }
    end(&stray);
    ends(&stray).await;
    recipe
        .fleet
        .activate(&recipe.bundle(&[("blue", "pink")], &[]))
        .await;
    serves(&recipe, "pink").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_haproxy_that_alone_answers_the_proof_is_named_too() {
    let quick = [("--validate", "--start-timeout 1s --validate")];
    let recipe = Recipe::adapted("HAProxy", &quick, &[]).await;
    let stray = haproxy_pid(&recipe);
    fs::remove_file(recipe.root.path().join("run-edge.pid")).unwrap();
    let config = format!("frontend site\n mode http\n bind {}\n", recipe.upstream);
    let bundle = recipe.fleet.bundle(&[("haproxy.cfg", &config)]);
    recipe.fleet.publish(&bundle, QUICK_PLAN).await;
    let failed = recipe.fleet.rollout_is("FAILED").await.to_string();
    assert!(
        failed.contains(&format!("process {stray} (haproxy)")),
        "{failed}"
    );
    serves(&recipe, "blue").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_haproxy_takes_the_host_out_until_it_ends_and_a_dead_one_is_started_again() {
    let quick = [(
        "--validate",
        "--start-timeout 1s --health-interval 50ms --validate",
    )];
    let recipe = Recipe::adapted("HAProxy", &quick, &[]).await;
    let config = format!("frontend other\n mode http\n bind {}\n", recipe.upstream);
    let mut command = Command::new("haproxy");
    command.args(["-f", &recipe.fleet.file("other.cfg", &config)]);
    let other = Process::spawn("haproxy", command);
    recipe
        .status_says(&format!("process {} (haproxy)", other.id()))
        .await;
    assert_eq!(
        quorate_bench::get(recipe.gate, "/", &[]).await.generation(),
        None
    );
    drop(other);
    serves(&recipe, "blue").await;

    let dead = haproxy_pid(&recipe);
    end(&dead);
    ends(&dead).await;
    serves(&recipe, "blue").await;
}

/// Answers with the digest that it read at its last SIGHUP, on a port that it shares.
const RELOADS_IN_PLACE: &str = r#"
import http.server, pathlib, signal, sys
digest = b""
def load(*_):
    global digest
    digest = pathlib.Path("data/current/.quorate/digest").read_bytes()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + digest)
class Server(http.server.HTTPServer):
    allow_reuse_port = True
signal.signal(signal.SIGHUP, load)
server = Server(("127.0.0.1", int(sys.argv[1])), Handler)
print("listening", flush=True)
server.serve_forever()
"#;

#[tokio::test]
async fn of_several_processes_that_reload_in_place_each_must_show_the_digest() {
    let (host, address) = (Host::new().await, free_address());
    let copies = [(); 2].map(|()| {
        let mut command = Command::new(python());
        command.args(["-c", RELOADS_IN_PLACE, &address.port().to_string()]);
        command.current_dir(host.path(""));
        Process::spawn("copy", command)
    });
    for copy in &copies {
        copy.says("listening").await;
    }
    let proof = format!("--proof-url=http://{address}/");
    let _agent = host.agent(&[
        &proof,
        "--start-timeout=2s",
        "--reload=. data/current/hook.sh",
    ]);
    let [first, second] = copies.each_ref().map(Process::id);
    let both = format!("kill -HUP {first} {second}");
    host.registry.activate(&[("hook.sh", &both)]).await;

    let one = format!("kill -HUP {first}");
    host.registry
        .convert(host.registry.store(&[("hook.sh", &one)]));
    let failure = host.registry.rejection(2).await;
    let named = failure.message.contains(&format!("process {second} "));
    assert!(failure.code == "stray_process" && named, "{failure}");
    host.registry.acknowledged(1).await;
}

#[tokio::test]
async fn status_says_that_the_proof_is_weaker_where_the_agent_sees_no_process() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let data = format!("--data-dir={}", fleet.path("data"));
    let proof = "--proof-command=echo $QUORATE_DIGEST";
    let agent = [
        "agent",
        "checkout",
        "--name=web-1",
        &data,
        "--reload=true",
        proof,
    ];
    let _agent = fleet.cli.spawn(&agent);
    fleet.activate(&fleet.app_bundle("one")).await;
    for command in [
        &["status", "checkout"][..],
        &["instances", "checkout", "web-1"],
    ] {
        let printed = fleet.cli.ok(command).await;
        assert!(printed.contains("the proof is weaker"), "{printed}");
    }
}
