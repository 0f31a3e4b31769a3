//! What an instance does not spend: allocations, round trips and connections.

use std::{fs, sync::Arc};

use quorate_bench::{Fault, FaultProxy, Fleet, QUICK_PLAN};
use quorate_policies::protocol::Enclosure;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::{scripted::Scripted, settings, start};
use crate::QUORATE;

#[tokio::test]
async fn taking_a_snapshot_allocates_nothing() {
    let registry = Scripted::start().await;
    let instance = start(&registry.cli, settings("web-1"));
    registry.activate(&[("app.json", "7")]).await;
    let read = || {
        let pinned = instance
            .admit(quorate_sdk::raw_stamp(&Default::default()))
            .unwrap();
        assert_eq!(*instance.snapshot().unwrap().clone(), *pinned);
    };
    // A thread's first read registers it with arc-swap.
    read();
    let allocations = |work: &dyn Fn()| allocation_counter::measure(work).count_total;
    assert_eq!(allocations(&|| (0..1000).for_each(|_| read())), 0);
    assert!(allocations(&|| drop(instance.status())) > 0);
}

#[tokio::test]
async fn a_small_update_comes_with_its_assignment_and_a_large_one_is_downloaded() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let link = FaultProxy::start(fleet.serve.admin).await;
    let instance = start(&fleet.cli.via(&link.url()), settings("web-1"));
    let large = "x".repeat(20_000);
    let bundle = |app| fleet.bundle(&[("app.json", app), ("large.txt", &large)]);
    fleet.activate(&bundle("1")).await;

    let trap = Fault::DelayAfter("GET /v1/");
    link.inject(trap);
    fleet.activate(&bundle("2")).await;
    assert_eq!(link.fault(), Some(trap));
    assert_eq!(instance.status().generations.len(), 2);

    let grown = bundle("3");
    fs::write(format!("{grown}/other.txt"), large.to_uppercase()).unwrap();
    fleet.publish(&grown, QUICK_PLAN).await;
    quorate_bench::until("a download", async || link.fault() == Some(Fault::Delay)).await;
    link.heal();
    fleet.active(3).await;
}

#[tokio::test]
async fn a_small_bundle_comes_whole_to_an_instance_that_holds_nothing() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let link = FaultProxy::start(fleet.serve.admin).await;
    let trap = Fault::DelayAfter("GET /v1/");
    link.inject(trap);
    let _first = start(&fleet.cli.via(&link.url()), settings("web-1"));
    let bundle = |app| fleet.bundle(&[("app.json", app), ("same.txt", "unchanged")]);
    fleet.activate(&bundle("1")).await;
    fleet.activate(&bundle("2")).await;
    assert_eq!(link.fault(), Some(trap));

    // Any download would hang, so the active generation must come with the first assignment.
    let newcomer = start(&fleet.cli.via(&link.url()), settings("web-2"));
    quorate_bench::until("a snapshot", async || newcomer.snapshot().is_some()).await;
    assert_eq!(newcomer.snapshot().unwrap().generation().get(), 2);
}

#[tokio::test]
async fn an_enclosed_file_is_checked_like_a_downloaded_one() {
    let registry = Scripted::start().await;
    let _instance = start(&registry.cli, settings("web-1"));
    registry.activate(&[("app.json", "1")]).await;
    let candidate = registry.store(&[("app.json", "2")]);
    let release = serde_json::from_value(registry.script().releases[&candidate].clone());
    let altered = [(quorate_sdk::Digest::of(b"2"), b"3".to_vec())];
    let enclosure = Enclosure::new(release.unwrap(), &altered);
    registry.script().assignment.enclosure = Some(Arc::new(enclosure));
    registry.assign(&[1, candidate]);
    assert_eq!(registry.rejection(candidate).await.code, "hash_mismatch");
}

#[tokio::test]
async fn one_connection_carries_held_calls_and_others_in_any_order() {
    let fleet = Fleet::start(QUORATE, &["--lease", "500ms"]).await;
    let mut link = BufReader::new(TcpStream::connect(fleet.serve.admin).await.unwrap());
    let mut call = async |report: Value| {
        let (token, body) = (&fleet.cli.token, report.to_string());
        let request = format!(
            "PUT /v1/configs/checkout/instances/web-1 HTTP/1.1\r\nhost: a\r\n\
             authorization: Bearer {token}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        link.write_all(request.as_bytes()).await.unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert!(link.read_line(&mut head).await.unwrap() > 0, "{head}");
        }
        let mut lengths = head
            .lines()
            .filter_map(|line| line.strip_prefix("content-length: "));
        let mut answer = vec![0; lengths.next().unwrap().parse().unwrap()];
        link.read_exact(&mut answer).await.unwrap();
        assert!(
            lengths.next().is_none() && head.contains("\r\ndate: "),
            "{head}"
        );
        (head, serde_json::from_slice::<Value>(&answer).unwrap())
    };
    let mut seen = Value::Null;
    for (boot, wait, status) in [
        ("a", false, "200 OK"),
        ("a", true, "200 OK"),
        ("a", true, "200 OK"),
        ("b", true, "409 Conflict"),
        ("a", false, "200 OK"),
    ] {
        let (head, answer) = call(json!({
            "boot": boot, "sequence": 0, "seen": seen, "wait": wait, "profile": {}, "status": {},
        }))
        .await;
        assert!(
            head.starts_with(&format!("HTTP/1.1 {status}\r\n")),
            "{head}"
        );
        seen = answer["version"].clone();
    }
}
