//! No one stream, log reader or crowd of connections stops the rest of the traffic.

use std::{process::Command, time::Duration};

use quorate_bench::{CONFIG, Fleet, FullPipe, Node, Process, Signal, get, until};

use super::{
    Rig, Way,
    raw::{Link, Origin},
};

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_http_2_response_leaves_the_router_and_the_gate_idle() {
    let origin = Origin::start(|request, link| {
        link.begin(request, "200 OK", "Transfer-Encoding: chunked\r\n");
        link.send_chunk("first\n");
        link.assert_closed();
    });
    let rig = Rig::start(Way::RouterAndGate, origin.address).await;
    let gate = rig.gate.as_ref().unwrap();
    for (address, proxy) in [
        (rig.address(), &rig.fleet.serve.process),
        (gate.listen, &gate.process),
    ] {
        let mut curl = Command::new("curl");
        curl.args(["-sN", "--noproxy", "*", "--http2-prior-knowledge"]);
        curl.arg(format!("http://{address}/"));
        let mut curl = Process::spawn("curl", curl);
        curl.says("first").await;
        // A task that wakes itself uses all the time that it gets, so it has no such second.
        until("a second of rest", async || {
            let before = proxy.cpu_time();
            tokio::time::sleep(Duration::from_secs(1)).await;
            proxy.cpu_time() - before < Duration::from_millis(100)
        })
        .await;
        assert_eq!(curl.exited(), None);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn serve_routes_reloads_and_exits_while_nobody_reads_its_log_or_its_access_log() {
    let mut fleet = Fleet::start(crate::QUORATE, &["--access-log", "-"]).await;
    let pipe = FullPipe::for_stderr_of(&mut fleet.serve.process);
    fleet.serve.process.command().stdout(pipe.writer());
    fleet.serve.restart().await;
    let (_live, dying) = (fleet.sdk_app("live", "a"), fleet.sdk_app("dying", "a"));
    fleet.registered(2).await;
    fleet.activate(&fleet.app_bundle("one")).await;
    fleet.acknowledged(1, 2).await;
    fleet.active(1).await;
    drop(dying);
    fleet.serve.process.signal(Signal::SIGHUP);
    until("a request to meet the dead instance", async || {
        assert_eq!(get(fleet.serve.listen, "/", &[]).await.status, 200);
        fleet.serve.metric("quorate_retries_total", &[]).await > Some(0.0)
    })
    .await;
    assert!(fleet.serve.process.terminate().await.success());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_access_log_that_is_a_named_pipe_needs_no_reader() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let log = fleet.path("access.fifo");
    nix::unistd::mkfifo(log.as_str(), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let router = fleet.router(&["--access-log", &log]).await;
    router.process.signal(Signal::SIGHUP);
    router.process.says("reloaded the settings").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_rolls_out_while_nobody_reads_its_log_and_then_says_what_it_dropped() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let noisy = r#"yes "$(printf %01000d 0)" | head -n 5000 >&2; exec "$@""#;
    let app = fleet.python_app("noisy");
    let mut flags = vec!["--", "sh", "-c", noisy, "sh"];
    flags.extend(app[1..].iter().map(String::as_str));
    let mut agent = fleet.agent("noisy", "a", &flags);
    let pipe = FullPipe::for_stderr_of(&mut agent.process);
    agent.process.restart();
    for marker in ["one", "two"] {
        let generation = fleet.activate(&fleet.app_bundle(marker)).await;
        let reply = get(fleet.serve.listen, "/", &[]).await;
        assert_eq!(reply.generation(), Some(generation));
    }
    pipe.unblock(&agent.process);
    agent.process.says("log messages were dropped").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn traffic_that_uses_up_its_descriptors_spares_the_admin_address_and_blames_no_instance() {
    let origin = Origin::start(|request, link| match request.subject() {
        "/hold" => {
            link.begin(request, "200 OK", "Content-Length: 1\r\n");
            link.assert_closed();
        }
        _ => link.mirror(request),
    });
    let rig = Rig::start(Way::Router, origin.address).await;
    let mut prlimit = rig.fleet.cli.clone();
    prlimit.binary = "prlimit".into();
    let args = ["--nofile=256", crate::QUORATE, "router", "--threads", "2"];
    let router = Node::start(&prlimit, &[&args[..], &["--route", CONFIG]].concat()).await;

    let mut clients: Vec<_> = (0..300).map(|_| Link::connect(router.listen)).collect();
    router.process.says("limit on open files").await;
    assert_eq!(get(router.admin, "/healthz", &[]).await.status, 200);
    let (mut held, mut refused) = (0, 0);
    for client in &mut clients[..100] {
        client.send("GET /hold HTTP/1.1\r\nHost: shop\r\n\r\n");
        let mut response = client.head().unwrap();
        if response.subject() == "200" {
            held += 1;
        } else {
            response.body = client.body(&response).unwrap();
            response.refused("503", "out_of_descriptors");
            refused += 1;
        }
    }
    assert!(held >= 30 && refused > 0, "{held} held, {refused} refused");
    let errors = router.metric("quorate_attempt_errors_total", &[]).await;
    assert_eq!(errors, Some(0.0));

    drop(clients);
    until("the connections to close", async || {
        router.metric("quorate_client_connections", &[]).await == Some(0.0)
    })
    .await;
    assert_eq!(Link::connect(router.listen).get("/", "").subject(), "200");
}
