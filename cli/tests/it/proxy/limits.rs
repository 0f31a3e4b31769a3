//! Past each stated limit a client gets a quick refusal, and below it memory stays small.

use std::io::Read;

use quorate_bench::{eventually, until};

use super::{
    Rig, WAYS, Way, both_ways, curl,
    raw::{Message, Origin},
    streams::endless,
};

#[tokio::test(flavor = "multi_thread")]
async fn a_header_may_have_64_kib_and_no_more() {
    both_ways(&Origin::mirror(), async |rig| {
        let cookie = |size| format!("Cookie: {}\r\n", "c".repeat(size));
        let seen = rig.get("/", &cookie(65_400)).mirrored();
        assert_eq!(seen.field("cookie").map(str::len), Some(65_400));
        for size in [65_536, 4 << 20] {
            rig.get("/", &cookie(size))
                .refused("431", "header_too_large");
        }
        let url = format!("http://{}/", rig.address());
        let big = cookie(50_000);
        let status = curl(&[
            "--http2-prior-knowledge",
            "-H",
            big.trim(),
            "-w",
            "%{http_code}",
            &url,
        ]);
        assert!(status.ends_with("200"));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_header_limit_binds_http_2_too_and_so_does_a_count_of_fields() {
    let origin = Origin::mirror();
    let rig = Rig::with(
        Way::Router,
        origin.address,
        "limits.header_bytes = 4096",
        "",
    )
    .await;
    let (url, big) = (
        format!("http://{}/", rig.address()),
        format!("X-Big: {}", "c".repeat(5000)),
    );
    let status = curl(&[
        "--http2-prior-knowledge",
        "-H",
        &big,
        "-w",
        "%{http_code}",
        &url,
    ]);
    assert_eq!(status, "431");
    rig.get("/", &"A: 1\r\n".repeat(256))
        .refused("400", "malformed_request");
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_headers_and_idle_connections_are_closed_on_every_protocol() {
    let origin = Origin::mirror();
    let limits = "limits = { header_time = '300ms', idle_time = '600ms' }";
    let rig = Rig::with(Way::Router, origin.address, limits, "").await;
    let [mut silent, mut used, mut preface, mut http2, mut dripping] =
        [(); 5].map(|()| rig.connect());
    assert_eq!(used.get("/", "").subject(), "200");
    preface.send("PRI * HTTP");
    http2.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0");
    dripping.send("GET / HTTP/1.1\r\nX-Slow: ");
    // Each byte would renew a timeout on single reads.
    let mut tap = dripping.0.get_ref().try_clone().unwrap();
    let drip = std::thread::spawn(move || {
        while std::io::Write::write_all(&mut tap, b"x").is_ok() {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    });
    dripping.response().refused("408", "header_timeout");
    dripping.close();
    drip.join().unwrap();
    silent.assert_closed();
    used.assert_closed();
    for mut link in [preface, http2] {
        link.0.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_past_the_limit_get_503_until_one_closes() {
    let origin = Origin::mirror();
    let rig = Rig::with(Way::Router, origin.address, "limits.connections = 3", "").await;
    let mut links = vec![rig.connect(), rig.connect(), rig.connect()];
    for link in &mut links {
        assert_eq!(link.get("/", "").subject(), "200");
    }
    rig.get("/", "").refused("503", "too_many_connections");
    links.pop();
    until("room", async || rig.get("/", "").subject() == "200").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn http_2_requests_past_the_limit_get_503_until_one_ends() {
    let origin = Origin::start(endless);
    let rig = Rig::with(Way::Router, origin.address, "limits.streams = 1", "").await;
    let url = format!("http://{}/", rig.address());
    let mut reader = std::process::Command::new("curl");
    reader.args([
        "-sN",
        "--noproxy",
        "*",
        "--http2-prior-knowledge",
        &format!("{url}events"),
    ]);
    let reader = quorate_bench::Process::spawn("curl", reader);
    reader.says("tick").await;
    let ask = || curl(&["--http2-prior-knowledge", &url]);
    assert!(ask().contains("too_many_streams"));
    assert_eq!(rig.get("/", "").subject(), "200");
    drop(reader);
    until("room", async || ask().starts_with("GET /")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn long_bodies_share_one_limit_for_retries_and_short_ones_are_always_kept() {
    let (arrived, arrival) = std::sync::mpsc::channel();
    // It never answers /hold, and refuses every other target the first time.
    let refused = std::sync::Mutex::new(std::collections::HashSet::new());
    let origin = Origin::start(move |request, link| {
        let _ = link.body(request);
        if request.subject() == "/hold" {
            arrived.send(()).unwrap();
        } else if refused.lock().unwrap().insert(request.subject().to_owned()) {
            link.answer(
                &Message::default(),
                "421 Misdirected",
                "X-Config-Refused: not_held\r\n",
                "",
            );
        } else {
            link.answer(request, "200 OK", "", "");
        }
    });
    let rig = Rig::with(
        Way::Router,
        origin.address,
        "limits.replay_bytes = 100000",
        "",
    )
    .await;
    let post = |target: &str, size| {
        let head = format!("POST {target} HTTP/1.1\r\nHost: shop\r\nContent-Length: {size}");
        format!("{head}\r\n\r\n{}", "x".repeat(size))
    };
    let mut count = 0;
    let mut is_retried = |size| {
        count += 1;
        rig.ask(&post(&format!("/{count}"), size)).subject() == "200"
    };
    assert!(is_retried(100_000) && !is_retried(100_001));
    let mut held = rig.connect();
    held.send(post("/hold", 100_000));
    arrival.recv_timeout(quorate_bench::PATIENCE).unwrap();
    assert!(!is_retried(16_385));
    assert!(is_retried(16_384));
    drop(held);
    until("room", async || is_retried(100_000)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_past_the_queues_limit_get_503_and_one_that_leaves_frees_its_place() {
    let origin = Origin::start(|_, link| {
        link.send(
            "HTTP/1.1 421 Misdirected\r\nX-Config-Refused: not_held\r\nContent-Length: 0\r\n\r\n",
        );
    });
    let rig = Rig::with(Way::Router, origin.address, "limits.waiting = 0", "").await;
    rig.get("/", "").refused("503", "queue_full");
    let rig = Rig::with(Way::Router, origin.address, "", "wait = '1h'").await;
    let waiting = async |count| rig.total("quorate_waiting_requests").await == Some(count);
    let mut link = rig.connect();
    link.send("GET / HTTP/1.1\r\nHost: shop\r\n\r\n");
    until("a waiting request", async || waiting(1.0).await).await;
    drop(link);
    let left = async || {
        rig.fleet
            .serve
            .metric("quorate_refusals_total", &["client_gone"])
            .await
            .ok_or(())
    };
    eventually("the request to end", left).await;
    assert!(waiting(0.0).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn five_thousand_idle_connections_cost_little_and_stay_usable() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let origin = Origin::mirror();
    for way in WAYS {
        let rig = Rig::start(way, origin.address).await;
        let before = rig.peak_memory();
        // In the second round the gate holds them.
        let address = rig.gate.as_ref().map_or(rig.address(), |gate| gate.listen);
        let mut links: Vec<_> = (0..5000)
            .map(|_| super::raw::Link::connect(address))
            .collect();
        // One at a time, a busy machine could take longer than a connection may stay idle.
        for batch in links.chunks_mut(25) {
            for link in &mut *batch {
                link.send("GET / HTTP/1.1\r\nHost: shop\r\n\r\n");
            }
            for link in batch {
                assert_eq!(link.response().subject(), "200");
            }
        }
        for link in links.iter_mut().step_by(250) {
            assert_eq!(link.get("/", "").subject(), "200");
        }
        assert_eq!(rig.get("/", "").subject(), "200");
        let grown = rig.peak_memory() - before;
        assert!(grown < 100, "{grown} MiB");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_that_arrives_with_its_header_does_not_count_toward_the_header_limit() {
    let (origin, limit) = (Origin::mirror(), "limits.header_bytes = 1024");
    let rig = Rig::with(Way::Router, origin.address, limit, "").await;
    let (mut link, body) = (rig.connect(), "b".repeat(6000));
    let request = format!("POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 6000\r\n\r\n{body}");
    for _ in 0..3 {
        assert_eq!(link.ask(&request).mirrored().body, body);
    }
}
