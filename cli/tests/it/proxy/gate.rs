//! The gate's own limits and drain, which lie behind the router's.

use std::sync::{Mutex, mpsc};

use quorate_bench::{Signal, until};

use super::{
    Rig, Way,
    raw::{Link, Origin},
    streams::{Streams, endless},
};

#[tokio::test(flavor = "multi_thread")]
async fn the_gate_takes_the_largest_header_that_a_router_can_allow_and_no_more() {
    let (origin, limit) = (Origin::mirror(), "limits.header_bytes = 1000000");
    let rig = Rig::with(Way::RouterAndGate, origin.address, limit, "").await;
    let cookie = |size| format!("Cookie: {}\r\n", "c".repeat(size));
    assert_eq!(rig.get("/", &cookie(999_900)).subject(), "200");
    assert_eq!(rig.get("/", &"A: 1\r\n".repeat(240)).subject(), "200");
    Link::connect(rig.gate.as_ref().unwrap().listen)
        .get("/", &cookie(2 << 20))
        .refused("431", "header_too_large");
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_at_the_gate_finishes_a_request_and_exits_once_idle() {
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let origin = Origin::start(move |request, link| {
        link.begin(request, "200 OK", "Content-Length: 4\r\n");
        released.lock().unwrap().recv().unwrap();
        link.send("done");
    });
    let flags = ["--drain-timeout=1h"];
    let mut rig = Rig::with_gate(
        Way::RouterAndGate,
        origin.address,
        "",
        "wait = '0s'",
        &flags,
    )
    .await;
    let (mut busy, mut gate) = (rig.connect(), rig.gate.take().unwrap());
    let mut idle = Link::connect(gate.listen);
    busy.send("GET / HTTP/1.1\r\nHost: shop\r\n\r\n");
    let head = busy.head().unwrap();
    gate.process.signal(Signal::SIGTERM);
    let is_leaving = |rows: &[serde_json::Value]| rows[0]["status"]["presence"] == "leaving";
    rig.fleet
        .instances_when("the gate to leave", is_leaving)
        .await;
    release.send(()).unwrap();
    assert_eq!(busy.body(&head).unwrap(), "done");
    assert!(gate.process.exit().await.success());
    idle.assert_closed();
    until("a refusal", async || rig.get("/", "").subject() == "503").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_still_open_at_the_gates_drain_deadline_are_cut() {
    let (origin, flags) = (Origin::start(endless), ["--drain-timeout=200ms"]);
    let mut rig = Rig::with_gate(
        Way::RouterAndGate,
        origin.address,
        "drain = '1h'",
        "",
        &flags,
    )
    .await;
    let streams = Streams::open(&rig);
    assert!(
        rig.gate
            .as_mut()
            .unwrap()
            .process
            .terminate()
            .await
            .success()
    );
    streams.assert_cut();
}
