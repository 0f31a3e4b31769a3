//! The API's connections, which are parked during a download, still behave as HTTP/1 says.

use quorate_bench::{CONFIG, Fleet, QUICK_PLAN};
use quorate_policies::values::Digest;

use crate::{QUORATE, proxy::raw::Link};

/// A registry with one file of several chunks, that file's content, and its path in the API.
async fn stocked() -> (Fleet, String, String) {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let content: String = (0..400_000).map(|line| format!("{line}\n")).collect();
    let bundle = fleet.bundle(&[("list.txt", &content)]);
    fleet.publish(&bundle, QUICK_PLAN).await;
    let hash = Digest::of(content.as_bytes());
    (fleet, content, format!("/v1/configs/{CONFIG}/files/{hash}"))
}

fn request(fleet: &Fleet, start: &str, rest: &str) -> String {
    let token = &fleet.cli.token;
    format!("{start}\r\nHost: registry\r\nAuthorization: Bearer {token}\r\n{rest}")
}

#[tokio::test(flavor = "multi_thread")]
async fn one_connection_carries_downloads_refusals_and_other_calls_in_turn() {
    let (fleet, content, file) = stocked().await;
    let mut link = Link::connect(fleet.serve.admin);
    let get = |path: &str| request(&fleet, &format!("GET {path} HTTP/1.1"), "\r\n");
    let release = |number| get(&format!("/v1/configs/{CONFIG}/releases/{number}"));

    assert!(link.ask(&get(&file)).body == content);
    assert_eq!(link.ask(&release(2)).subject(), "404");
    assert_eq!(link.ask(&get("/healthz")).body, "ok\n");
    link.send(request(&fleet, &format!("HEAD {file} HTTP/1.1"), "\r\n"));
    let length = content.len().to_string();
    assert_eq!(link.head().unwrap().field("content-length"), Some(&*length));

    // A body that looks like a request is still a body.
    let body = get("/healthz");
    let framing = format!("Content-Length: {}\r\n\r\n", body.len());
    link.send(request(&fleet, &format!("GET {file} HTTP/1.1"), &framing));
    assert!(link.ask(&body).body == content);
    assert!(link.ask(&release(1)).body.contains("list.txt"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_cannot_go_on_ends_after_a_whole_download() {
    let (fleet, content, file) = stocked().await;
    let ask = |version, rest| request(&fleet, &format!("GET {file} HTTP/{version}"), rest);
    let pipelined = ask("1.1", "\r\n").repeat(2);
    for sent in [
        ask("1.0", "\r\n"),
        ask("1.1", "Connection: close\r\n\r\n"),
        pipelined,
    ] {
        let mut link = Link::connect(fleet.serve.admin);
        assert!(link.ask(&sent).body == content, "{sent}");
        link.assert_closed();
    }
}
