//! Message boundaries: every HTTP version and kind of body, and what is no valid request.

use super::{
    both_ways,
    raw::{Link, Message, Origin},
};

fn varied(request: &Message, link: &mut Link) {
    match request.subject() {
        "/chunked" => {
            link.begin(request, "200 OK", "Transfer-Encoding: chunked\r\n");
            link.send("3\r\none\r\n3;ext\r\ntwo\r\n0\r\nX-Sum: 6\r\n\r\n");
        }
        "/until-close" => {
            link.begin(request, "200 Fine", "");
            link.send("onetwo");
            link.close();
        }
        "/head" => drop(link.begin(request, "200 OK", "Content-Length: 1234\r\n")),
        "/204" => drop(link.begin(request, "204 No Content", "")),
        "/304" => drop(link.begin(request, "304 Not Modified", "")),
        "/hints" => {
            link.send("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n");
            link.answer(request, "200 OK", "", "onetwo");
        }
        "/invite" => {
            link.send("HTTP/1.1 100 Continue\r\n\r\n");
            link.mirror(request);
        }
        "/too-large" => {
            link.answer(request, "413 Too Large", "Connection: close\r\n", "no");
            let _ = link.body(request);
        }
        _ => link.mirror(request),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_connection_carries_every_kind_of_response() {
    both_ways(&Origin::start(varied), async |rig| {
        let mut link = rig.connect();
        for path in ["/chunked", "/until-close", "/hints"] {
            link.send(format!("GET {path} HTTP/1.1\r\nHost: shop\r\n\r\n"));
            if path == "/hints" {
                assert_eq!(link.head().unwrap().subject(), "103");
            }
            let response = link.response();
            assert_eq!(
                (response.subject(), &*response.body),
                ("200", "onetwo"),
                "{path}"
            );
        }
        assert!(
            link.get("/until-close", "")
                .head
                .starts_with("HTTP/1.1 200 Fine\r\n")
        );
        for (request, length) in [
            ("HEAD /head", Some("1234")),
            ("GET /204", None),
            ("GET /304", None),
        ] {
            link.send(format!("{request} HTTP/1.1\r\nHost: shop\r\n\r\n"));
            let head = link.head().unwrap();
            assert_eq!(head.field("content-length"), length, "{request}");
            assert_eq!(head.field("transfer-encoding"), None, "{request}");
        }
        assert_eq!(link.get("/", "Connection: close\r\n").subject(), "200");
        link.assert_closed();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_http_1_0_client_needs_no_host_and_gets_no_chunks() {
    both_ways(&Origin::start(varied), async |rig| {
        // Shorter than the HTTP/2 preface.
        assert!(
            rig.ask("GET / HTTP/1.0\r\n\r\n")
                .mirrored()
                .field("host")
                .is_some()
        );
        let mut link = rig.connect();
        let kept = link.ask("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
        assert_eq!(kept.field("connection"), Some("keep-alive"));
        let response = link.ask("GET /chunked HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
        assert_eq!(
            (response.field("transfer-encoding"), &*response.body),
            (None, "onetwo")
        );
        assert_eq!(response.field("connection"), Some("close"));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn pipelined_requests_are_answered_in_order_whatever_their_bodies() {
    both_ways(&Origin::mirror(), async |rig| {
        let mut link = rig.connect();
        link.send(concat!(
            "POST /1 HTTP/1.1\r\nHost: shop\r\nContent-Length: 3, 3\r\n\r\none",
            "POST /2 HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nt\r\n2\r\nwo\r\n0\r\n\r\n",
            "GET /3 HTTP/1.1\r\nHost: shop\r\n\r\n",
            "PUT /4 HTTP/1.1\r\nHost: shop\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nfour\r\n0\r\n\r\n",
        ));
        for expected in [("/1", "one"), ("/2", "two"), ("/3", ""), ("/4", "four")] {
            let seen = link.response().mirrored();
            assert_eq!((seen.subject(), &*seen.body), expected);
            assert!(seen.field("content-length").is_none() || seen.field("transfer-encoding").is_none());
        }
        // Two ways to frame the last request: what follows it cannot be trusted.
        link.assert_closed();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_origin_decides_whether_an_expected_body_is_sent() {
    both_ways(&Origin::start(varied), async |rig| {
        let expecting =
            "HTTP/1.1\r\nHost: shop\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
        let mut link = rig.connect();
        link.send(format!("POST /invite {expecting}"));
        assert_eq!(link.head().unwrap().subject(), "100");
        assert_eq!(link.ask("body").mirrored().body, "body");
        assert_eq!(
            link.ask(&format!("POST /too-large {expecting}")).subject(),
            "413"
        );
        link.assert_closed();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_early_answer_reaches_a_client_that_is_still_sending() {
    both_ways(&Origin::start(varied), async |rig| {
        let body = "x".repeat(8 << 20);
        let head = format!(
            "POST /too-large HTTP/1.1\r\nHost: shop\r\nContent-Length: {}",
            body.len()
        );
        let response = rig.ask(&format!("{head}\r\n\r\n{body}"));
        assert_eq!((response.subject(), &*response.body), ("413", "no"));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn targets_reach_the_origin_as_written_but_in_origin_form() {
    both_ways(&Origin::mirror(), async |rig| {
        for (request, target) in [
            ("GET /a/../b//%2f%7E?q=%20&r=+", "/a/../b//%2f%7E?q=%20&r=+"),
            ("GET /café?x=[1]|{2}", "/café?x=[1]|{2}"),
            ("GET http://shop/a?b", "/a?b"),
            ("GET http://shop", "/"),
            ("OPTIONS *", "*"),
            ("PURGE /a", "/a"),
        ] {
            let seen = rig
                .ask(&format!("{request} HTTP/1.1\r\nHost: shop\r\n\r\n"))
                .mirrored();
            assert_eq!((seen.subject(), seen.field("host")), (target, Some("shop")));
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_no_valid_request_gets_a_named_and_counted_refusal() {
    let origin = Origin::mirror();
    both_ways(&origin, async |rig| {
        let post = "POST /bad HTTP/1.1\r\nHost: shop\r\n";
        let malformed = [
            "nonsense\r\n\r\n",
            "GET /bad HTTP/1.1\r\n\r\n",
            "GET /bad HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n",
            "GET /bad HTTP/1.1\r\nHost: a b\r\n\r\n",
            "GET http://other/bad HTTP/1.1\r\nHost: shop\r\n\r\n",
            "GET bad HTTP/1.1\r\nHost: shop\r\n\r\n",
            &format!("{post}Bad Name: 1\r\n\r\n"),
            &format!("{post}Content-Length: 1\r\nContent-Length: 2\r\n\r\n"),
            &format!("{post}Content-Length: -1\r\n\r\n"),
            &format!("{post}Transfer-Encoding: gzip\r\n\r\n"),
        ];
        for request in malformed {
            let mut link = rig.connect();
            link.ask(request).refused("400", "malformed_request");
            link.assert_closed();
        }
        rig.ask("CONNECT shop:443 HTTP/1.1\r\nHost: shop:443\r\n\r\n")
            .refused("405", "connect_refused");
        rig.ask(&format!("{post}Transfer-Encoding: gzip, chunked\r\n\r\n"))
            .refused("501", "unknown_coding");
        rig.ask(&format!("{post}Transfer-Encoding: chunked\r\n\r\nzz\r\n"))
            .refused("400", "malformed_body");
        let counted = rig
            .fleet
            .serve
            .metric("quorate_refusals_total", &["malformed_request"])
            .await;
        assert_eq!(counted, Some(malformed.len() as f64));
    })
    .await;
    assert_eq!(origin.saw("/bad"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn trailers_over_http_1_stay_behind_and_cost_neither_body_nor_connection() {
    const BODY: &str = "2\r\nhi\r\n0\r\nX-Sum: 42\r\n\r\n";
    const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";
    let origin = Origin::start(|request, link| {
        assert_eq!(link.body(request).unwrap(), "hi");
        link.begin(request, "200 OK", CHUNKED);
        link.send(BODY);
    });
    both_ways(&origin, async |rig| {
        let (mut link, request) = (
            rig.connect(),
            format!("POST / HTTP/1.1\r\nHost: shop\r\n{CHUNKED}\r\n{BODY}"),
        );
        for _ in 0..2 {
            let response = link.ask(&request);
            assert!(
                response.head.starts_with("HTTP/1.1 200") && response.body == "hi",
                "{response:?}"
            );
        }
    })
    .await;
}
