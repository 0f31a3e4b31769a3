//! What HTTP asks of an intermediary: 1xx responses, `Via`, `Max-Forwards` and sound framing.

use std::io::{self, Read};

use super::{
    Rig, Way, both_ways, curl,
    raw::{Link, Message, Origin},
    run,
};

const HINTS: &str =
    "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\nX-Config-Instance: web-1\r\n\r\n";

fn hinting(request: &Message, link: &mut Link) {
    match request.subject() {
        "/hints" => drop(link.send(format!("HTTP/1.1 102 Processing\r\n\r\n{HINTS}"))),
        "/flood" => drop(link.send(HINTS.repeat(5000))),
        "/continue" => drop(link.send(format!("{HINTS}HTTP/1.1 100 Continue\r\n\r\n"))),
        // The final response never comes, so the hints cannot have waited for it.
        "/early" => {
            link.send(HINTS);
            return;
        }
        "/204" => {
            link.begin(request, "204 No Content", "Content-Length: 5\r\n");
            return;
        }
        _ => {}
    }
    link.mirror(request);
}

#[tokio::test(flavor = "multi_thread")]
async fn informational_responses_reach_every_client_that_knows_them_at_once() {
    both_ways(&Origin::start(hinting), async |rig| {
        let mut link = rig.connect();
        link.send("GET /early HTTP/1.1\r\nHost: shop\r\n\r\n");
        let hints = link.head().unwrap();
        assert_eq!(
            hints.head,
            "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n"
        );

        let url = |path| format!("http://{}{path}", rig.address());
        let statuses = |version: &str, path, more: &[&str]| {
            let heads = curl(&[&[version, "-D-", "-o/dev/null", &url(path)], more].concat());
            let lines = heads.lines().filter(|line| line.starts_with("HTTP/"));
            let statuses = lines.filter_map(|line| line.split(' ').nth(1));
            statuses.collect::<Vec<_>>().join(" ")
        };
        let expecting = [
            "-dx",
            "-HExpect: 100-continue",
            "--expect100-timeout",
            "100",
        ];
        assert_eq!(statuses("--http1.1", "/hints", &[]), "102 103 200");
        assert_eq!(
            statuses("--http1.1", "/continue", &expecting),
            "103 100 200"
        );
        let body = rig.fleet.file("body", "x");
        for (path, expected) in [("/hints", "102 103 200"), ("/continue", "103 100 200")] {
            let frames = run(
                "nghttp",
                &["-nv", "--expect-continue", "-d", &body, &url(path)],
            );
            let statuses = frames
                .lines()
                .filter_map(|line| line.split_once(":status: "));
            let statuses: Vec<_> = statuses.map(|(_, status)| status).collect();
            assert_eq!(statuses.join(" "), expected);
        }
        assert_eq!(statuses("--http1.0", "/hints", &[]), "200");
        let flood = statuses("--http1.1", "/flood", &[]);
        assert!(flood.ends_with("103 200") && flood.matches("103").count() < 1000);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_204_loses_its_length() {
    both_ways(&Origin::start(hinting), async |rig| {
        let url = format!("http://{}/204", rig.address());
        for version in ["--http1.1", "--http2-prior-knowledge"] {
            let head = curl(&[version, "-i", &url]).to_lowercase();
            assert!(
                head.contains(" 204") && !head.contains("content-length"),
                "{head}"
            );
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_router_adds_itself_to_via_and_counts_max_forwards_down() {
    both_ways(&Origin::mirror(), async |rig| {
        let seen = rig.get("/", "Via: 1.1 cdn\r\n").mirrored();
        assert_eq!(seen.all("via"), ["1.1 cdn", "1.1 quorate"]);
        let url = format!("http://{}/", rig.address());
        assert!(curl(&["--http2-prior-knowledge", &url]).contains("via: 2 quorate\r\n"));

        let ask = |method, count| {
            rig.ask(&format!(
                "{method} / HTTP/1.1\r\nHost: shop\r\nMax-Forwards: {count}\r\n\r\n"
            ))
        };
        for (method, given, passed) in [
            ("OPTIONS", "1", "0"),
            ("TRACE", "10", "9"),
            ("TRACE", "99999999999999999999", "4294967294"),
            ("OPTIONS", "-1", "-1"),
            ("GET", "0", "0"),
        ] {
            let seen = ask(method, given).mirrored();
            assert_eq!(seen.field("max-forwards"), Some(passed), "{method} {given}");
        }
        let own = ask("OPTIONS", "0");
        assert_eq!((own.subject(), &*own.body), ("200", ""));
        ask("TRACE", "0").refused("501", "max_forwards");
    })
    .await;
}

/// HTTP/2 by hand, since no client library sends a malformed request.
struct Http2Client {
    link: Link,
    next_stream: u32,
}

impl Http2Client {
    fn connect(rig: &Rig) -> Self {
        let mut link = rig.connect();
        link.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0");
        Self {
            link,
            next_stream: 1,
        }
    }

    /// Sends a `GET` with these fields, and returns whether it is answered with 200.
    fn get(&mut self, fields: &[(&str, &str)]) -> io::Result<bool> {
        const HEADERS: u8 = 1;
        const RESET: u8 = 3;
        const STATUS_200: u8 = 0x88;
        let mut block = vec![0x82, 0x86];
        for (name, value) in fields {
            block.push(0);
            for text in [name, value] {
                block.push(text.len() as u8);
                block.extend(text.bytes());
            }
        }
        let stream = self.next_stream.to_be_bytes();
        self.next_stream += 2;
        self.link
            .send([&[0, 0, block.len() as u8, HEADERS, 5], &stream[..], &block].concat());
        loop {
            let mut head = [0; 9];
            self.link.0.read_exact(&mut head)?;
            let mut payload = vec![0; usize::from(head[1]) << 8 | usize::from(head[2])];
            self.link.0.read_exact(&mut payload)?;
            if head[5..] == stream && [HEADERS, RESET].contains(&head[3]) {
                return Ok(head[3] == HEADERS && payload[0] == STATUS_200);
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_http_2_request_reaches_no_instance_and_the_32nd_ends_its_connection() {
    let origin = Origin::mirror();
    let rig = Rig::start(Way::Router, origin.address).await;
    let (path, shop) = ((":path", "/bad"), (":authority", "shop"));
    let malformed: [&[_]; 7] = [
        &[path],
        &[path, shop, ("host", "other")],
        &[path, ("host", "shop"), ("host", "shop")],
        &[path, (":authority", "user@shop")],
        &[shop, (":path", "/bad HTTP/1.1")],
        &[shop, (":path", "http://other/bad")],
        &[path, shop, ("content-length", "0"), ("content-length", "5")],
    ];
    for fields in malformed {
        assert!(
            !Http2Client::connect(&rig).get(fields).unwrap(),
            "{fields:?}"
        );
    }
    let mut client = Http2Client::connect(&rig);
    for _ in 0..31 {
        assert!(!client.get(&[path]).unwrap());
        assert!(client.get(&[(":path", "/"), shop]).unwrap());
    }
    let ended = client.get(&[path]).unwrap_err();
    assert_ne!(ended.kind(), io::ErrorKind::WouldBlock);
    assert_eq!(origin.saw("/bad"), 0);
}
