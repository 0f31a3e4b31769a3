//! Instances that die or hang at each point of a request, and clients that leave.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use quorate_bench::{Puppet, until};
use serde_json::json;

use super::{
    Rig, WAYS, Way, both_ways,
    raw::{Link, Message, Origin},
};

fn post(path: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nHost: shop\r\nContent-Length: 2\r\n\r\nhi")
}

fn dying(request: &Message, link: &mut Link) {
    let _ = link.body(request);
    match request.subject() {
        "/during" => link.send("HTTP/1.1 200 OK\r\nContent-Le"),
        "/garbage" => link.send("SSH-2.0\r\n\r\n"),
        "/after" => link.begin(request, "200 OK", "Content-Length: 10\r\n") && link.send("half"),
        "/after-chunk" => {
            link.begin(request, "200 OK", "Transfer-Encoding: chunked\r\n")
                && link.send_chunk("half")
        }
        "/fine" => return link.answer(request, "200 OK", "", ""),
        _ => false,
    };
    link.close();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_post_whose_instance_dies_before_its_header_gets_502_and_runs_once() {
    for way in WAYS {
        let origin = Origin::start(dying);
        let rig = Rig::start(way, origin.address).await;
        for path in ["/before", "/during", "/garbage"] {
            // On a pooled connection, where a close is most easily taken for an idle one.
            assert_eq!(rig.get("/fine", "").subject(), "200");
            rig.ask(&post(path)).refused("502", "upstream_broken");
            assert_eq!(origin.saw(path), 1);
        }
        rig.get("/before", "").refused("502", "upstream_broken");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_that_is_cut_short_never_looks_whole() {
    let origin = Origin::start(dying);
    both_ways(&origin, async |rig| {
        for request in [
            "/after HTTP/1.1",
            "/after-chunk HTTP/1.1",
            "/after-chunk HTTP/1.0",
        ] {
            let mut link = rig.connect();
            link.send(format!("GET {request}\r\nHost: shop\r\n\r\n"));
            let whole = link.head().and_then(|head| link.body(&head).ok());
            assert_eq!(whole, None, "{request}");
        }
        let url = format!("http://{}/after-chunk", rig.address());
        let mut curl = std::process::Command::new("curl");
        curl.args(["-s", "--noproxy", "*", "--http2-prior-knowledge", &url]);
        assert!(!curl.output().unwrap().status.success());
    })
    .await;
    assert_eq!(
        origin.saw("/after"),
        WAYS.len(),
        "a response that has begun is never retried"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pooled_connection_that_the_origin_closes_fails_no_request() {
    let origin = Origin::start(|request, link| {
        if request.subject() == "/closing" {
            link.answer(request, "200 OK", "Connection: close\r\n", "");
        } else {
            link.mirror(request);
        }
        // It closes just as the next request arrives.
        link.head();
        link.close();
    });
    both_ways(&origin, async |rig| {
        let mut link = rig.connect();
        for _ in 0..2 {
            assert_eq!(link.ask(&post("/closing")).subject(), "200");
        }
        for _ in 0..10 {
            assert_eq!(link.get("/racing", "").subject(), "200");
        }
        assert_eq!(rig.total("quorate_attempt_errors_total").await, Some(0.0));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn silence_is_blamed_on_the_side_that_keeps_it() {
    let origin = Origin::start(|request, link| {
        if request.subject() == "/stream" {
            link.begin(request, "200 OK", "Transfer-Encoding: chunked\r\n");
        }
        let _ = link.body(request);
    });
    for way in WAYS {
        let route = "response_timeout = '500ms'\nstream_timeout = '300ms'";
        let rig = Rig::with(way, origin.address, "", route).await;
        rig.get("/?token=secret", "")
            .refused("504", "upstream_timeout");
        rig.ask("POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 9\r\n\r\nhalf")
            .refused("408", "client_stalled");
        let mut link = rig.connect();
        link.send("GET /stream HTTP/1.1\r\nHost: shop\r\n\r\n");
        assert_eq!(link.head().unwrap().subject(), "200");
        link.assert_closed();
        assert_eq!(rig.total("quorate_attempt_errors_total").await, Some(2.0));
        assert!(!rig.fleet.serve.process.stderr().contains("secret"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_leaves_ends_its_upstream_request_which_counts_as_an_attempt() {
    for way in WAYS {
        let ended = Arc::new(AtomicUsize::new(0));
        let counter = ended.clone();
        let origin = Origin::start(move |_, link| {
            link.assert_closed();
            counter.fetch_add(1, SeqCst);
        });
        let rig = Rig::start(way, origin.address).await;
        let mut link = rig.connect();
        link.send("GET /left HTTP/1.1\r\nHost: shop\r\n\r\n");
        until("the request to arrive", async || origin.saw("/left") == 1).await;
        drop(link);
        until("the origin to be released", async || {
            ended.load(SeqCst) == 1
        })
        .await;
        assert_eq!(rig.total("quorate_attempts_total").await, Some(1.0));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_outwaits_an_instance_that_is_briefly_down() {
    for way in WAYS {
        let origin = Origin::mirror();
        let (address, rig) = (origin.address, Rig::start(way, origin.address).await);
        // While an instance is switching, requests get the long wait.
        let staged = |status: &mut serde_json::Value| status["state"] = "STAGED".into();
        let _switching = Puppet::saying(
            &rig.fleet.cli,
            "web-2",
            json!({ "address": address }),
            staged,
        );
        rig.fleet.registered(2).await;
        rig.fleet.active(1).await;
        drop(origin);
        let mut link = rig.connect();
        link.send(post("/"));
        let waiting = async || rig.total("quorate_waiting_requests").await == Some(1.0);
        until("the request to wait", waiting).await;
        let _origin = Origin::at(address, |request, link| link.mirror(request));
        assert_eq!(link.response().mirrored().body, "hi");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_response_without_an_echo_is_withheld_and_quarantines_nobody() {
    let origin = Origin::start(|request, link| match &request.subject()[1..] {
        "" => link.mirror(request),
        status => link.answer(&Message::default(), &format!("{status} Bare"), "", "leaked"),
    });
    let rig = Rig::start(Way::Router, origin.address).await;
    rig.get("/200", "").refused("502", "unattested");
    rig.get("/414", "").refused("414", "unattested");
    assert_eq!(rig.get("/", "").subject(), "200");
    let violations = rig.total("quorate_mixed_generation_violations_total");
    assert_eq!(violations.await, Some(0.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fence_refusal_is_retried_with_its_body_unless_that_outgrew_the_buffer() {
    let count = AtomicUsize::new(0);
    let origin = Origin::start(move |request, link| {
        if count.fetch_add(1, SeqCst) % 2 == 1 {
            return link.mirror(request);
        }
        let _ = link.body(request);
        link.answer(
            &Message::default(),
            "421 Misdirected",
            "X-Config-Refused: not_held\r\n",
            "",
        );
    });
    let rig = Rig::start(Way::Router, origin.address).await;
    let send = |size| {
        let head = format!("POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: {size}");
        rig.ask(&format!("{head}\r\n\r\n{}", "x".repeat(size)))
    };
    assert_eq!(send(256 << 10).mirrored().body.len(), 256 << 10);
    send((256 << 10) + 1).refused("503", "body_not_replayable");
    assert_eq!(rig.total("quorate_fence_refusals_total").await, Some(2.0));
    assert_eq!(rig.total("quorate_attempt_errors_total").await, Some(0.0));
}
