//! What an instance does not spend: allocations, round trips and connections.

use std::{fs, sync::Arc};

use quorate_bench::{Fault, FaultProxy, Fleet, QUICK_PLAN, fetch};
use quorate_policies::{
    protocol::{Assignment, Enclosure},
    releases::{FileEntry, rules},
};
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
    let large = "x".repeat(200_000);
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
async fn a_larger_update_comes_only_to_a_report_that_waits() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let content = "x".repeat(100_000);
    let bundle = fleet.bundle(&[("app.json", &content)]);
    fleet.publish(&bundle, QUICK_PLAN).await;
    let enclosed = async |wait| {
        let report =
            json!({ "boot": "a", "sequence": 0, "wait": wait, "profile": {}, "status": {} });
        let path = "/v1/configs/checkout/instances/web-1";
        let answer = fetch(fleet.cli.api(reqwest::Method::PUT, path).json(&report)).await;
        let assignment: Assignment = serde_json::from_value(answer.unwrap().json()).unwrap();
        assert_eq!(assignment.generations.len(), 1);
        let hash = quorate_sdk::Digest::of(content.as_bytes());
        assignment.enclosure?.file(hash)
    };
    assert!(enclosed(true).await.unwrap() == content.as_bytes());
    assert!(enclosed(false).await.is_none());
}

#[test]
fn checking_a_file_of_small_records_takes_a_few_times_its_size() {
    let rules = "file = [{ path = 'data.*', schema = 'schema.json' }]";
    let schema = r#"{"properties": {"items": {"uniqueItems": true}}}"#;
    let records = |record: &str| -> String {
        let numbered = (0..4000).map(|number| record.replace('#', &number.to_string()));
        numbered.collect()
    };
    let json = records(r#"{"id":#,"name":"item #"},"#);
    for (path, data) in [
        ("data.json", format!(r#"{{"items":[{json}0]}}"#)),
        (
            "data.yaml",
            format!("items:\n{}", records("- id: #\n  name: item #\n")),
        ),
        ("data.toml", records("[[items]]\nid = #\nname = 'item #'\n")),
    ] {
        let bytes_to_check = |data: &str| {
            let files = [
                ("quorate.toml", rules),
                ("schema.json", schema),
                (path, data),
            ];
            let entry = |(path, text): (&str, &str)| FileEntry {
                path: path.parse().unwrap(),
                hash: quorate_sdk::Digest::of(text.as_bytes()),
                length: text.len() as u64,
            };
            let listing = Vec::from(files.map(entry)).try_into().unwrap();
            let read = |file: &FileEntry| {
                let found = files.iter().find(|(path, _)| *path == file.path.as_str());
                Ok(found.unwrap().1.into())
            };
            allocation_counter::measure(|| drop(rules::check(&listing, read).unwrap())).bytes_max
        };
        // The first check also builds what the schema library keeps for good.
        bytes_to_check(&data);
        let times = bytes_to_check(&data) / data.len() as u64;
        assert!(
            (1..10).contains(&times),
            "{path} took {times} times its size"
        );
    }
}

#[tokio::test]
async fn an_instance_has_its_report_answered_when_its_health_window_ends() {
    // Without a limit, the registry would hold a report for 40 s.
    let fleet = Fleet::start(QUORATE, &["--lease", "100s"]).await;
    let link = FaultProxy::start(fleet.serve.admin).await;
    link.inject(Fault::DelayAfter("wait_ms="));
    let _instance = start(&fleet.cli.via(&link.url()), settings("web-1"));
    let (bundle, plan) = (fleet.app_bundle("one"), "quorum.health_window = '1m'");
    fleet.publish(&bundle, plan).await;
    quorate_bench::until("a limit", async || link.fault() == Some(Fault::Delay)).await;

    let mut seen = Value::Null;
    for _ in 0..3 {
        let report = json!({
            "boot": "a", "sequence": 0, "seen": seen, "wait": true, "profile": {}, "status": {},
        });
        let path = "/v1/configs/other/instances/web-2?wait_ms=1";
        let call = fleet.cli.api(reqwest::Method::PUT, path).json(&report);
        let answer = fetch(call.timeout(std::time::Duration::from_secs(30))).await;
        seen = answer.unwrap().json()["version"].clone();
        assert!(seen.is_object());
    }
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
