//! Names whose instances have died, and addresses that other programs have taken over.

use std::{
    io::{BufRead, BufReader},
    net::{SocketAddr, TcpListener},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::StreamExt;
use quorate_bench::{CONFIG, Fleet, Node, Puppet, fetch, free_address, until};
use serde_json::json;

use super::first_release;
use crate::proxy::{
    raw::{Link, Origin},
    serve,
};

/// Registers `count` names at `address` as holders of what the first instance holds. They never
/// report again.
async fn register_once(fleet: &Fleet, prefix: &str, count: usize, address: SocketAddr) {
    let rows = fleet.instances_when("an instance", |_| true).await;
    let report = json!({
        "boot": "dead",
        "sequence": 1,
        "profile": { "address": address },
        "status": rows[0]["status"],
    });
    let register = async |number| {
        let path = format!("/v1/configs/{CONFIG}/instances/{prefix}-{number}");
        let reply = fetch(fleet.cli.api(reqwest::Method::PUT, &path).json(&report)).await;
        assert_eq!(reply.as_ref().unwrap().status, 200, "{reply:?}");
    };
    let numbers = futures::stream::iter(0..count);
    numbers.for_each_concurrent(50, register).await;
}

/// Waits until the table that `router` has saved holds `text` at least `count` times.
async fn table_has(router: &Node, text: &str, count: usize) {
    let path = router.data.path().join("table.json");
    until(text, async || {
        std::fs::read_to_string(&path).is_ok_and(|table| table.matches(text).count() >= count)
    })
    .await;
}

fn assert_posts_succeed(router: &Node, count: usize, size: usize) {
    let body = "x".repeat(size);
    let request = format!("POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: {size}\r\n\r\n{body}");
    for _ in 0..count {
        let response = Link::connect(router.listen).ask(&request);
        assert_eq!(response.subject(), "200", "{response:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_address_that_another_instance_has_taken_fails_no_request_even_before_the_lease_lapses()
{
    let (fleet, _settings) = serve("registry.lease = '100s'", "").await;
    let live = fleet.sdk_app("live", "a");
    first_release(&fleet, 1).await;
    register_once(&fleet, "reused", 30, live.listen).await;
    table_has(&fleet.serve, "reused-", 30).await;
    // Longer than what the router keeps for another attempt.
    assert_posts_succeed(&fleet.serve, 50, 300_000);
    fleet
        .serve
        .process
        .says("another instance has its address")
        .await;
    // Each name is tried once, and no check brings it back.
    assert_posts_succeed(&fleet.serve, 100, 1);
    let retries = fleet.serve.metric("quorate_retries_total", &[]).await;
    assert!((1.0..=30.0).contains(&retries.unwrap()), "{retries:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_router_that_starts_beside_a_thousand_dead_names_sends_to_none_of_them() {
    let (fleet, _settings) = serve("registry.lease = '1s'", "").await;
    let live = fleet.sdk_app("live", "a");
    first_release(&fleet, 1).await;
    let silent = TcpListener::bind(free_address()).unwrap();
    register_once(&fleet, "silent", 700, silent.local_addr().unwrap()).await;
    register_once(&fleet, "reused", 290, live.listen).await;
    // The admin address answers 404, as any program without a fence might.
    register_once(&fleet, "stranger", 10, fleet.serve.admin).await;
    table_has(&fleet.serve, r#""lapsed":true"#, 1000).await;
    let mut router = fleet.router(&[]).await;
    for from_saved_table in [false, true] {
        if from_saved_table {
            table_has(&router, r#""lapsed":true"#, 1000).await;
            router.restart().await;
        }
        assert_posts_succeed(&router, 50, 1);
        let retries = router.metric("quorate_retries_total", &[]).await;
        assert_eq!(retries, Some(0.0));
    }
    for cause in ["another instance", "a program without a fence"] {
        let text = format!("failed a check: {cause} has its address");
        fleet.serve.process.says(&text).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn checks_of_a_dead_name_grow_rarer_and_it_serves_again_once_one_passes() {
    let (fleet, _settings) = serve("registry.lease = '1s'", "").await;
    let listener = TcpListener::bind(free_address()).unwrap();
    let address = listener.local_addr().unwrap();
    let puppet = Puppet::start(&fleet.cli, "web-1", json!({ "address": address }));
    first_release(&fleet, 1).await;
    drop(puppet);
    let checks = Arc::new(Mutex::new(Vec::new()));
    let seen = checks.clone();
    let failing = std::thread::spawn(move || {
        for stream in listener.incoming().take(4) {
            let mut line = String::new();
            BufReader::new(stream.unwrap())
                .read_line(&mut line)
                .unwrap();
            seen.lock().unwrap().push(Instant::now());
        }
    });
    until("four checks", async || failing.is_finished()).await;
    let checks = checks.lock().unwrap().clone();
    assert!(
        checks[3] - checks[2] > Duration::from_millis(1900),
        "{checks:?}"
    );

    let _origin = Origin::at(address, |request, link| link.mirror(request));
    until("its return", async || {
        Link::connect(fleet.serve.listen).get("/", "").subject() == "200"
    })
    .await;
}
