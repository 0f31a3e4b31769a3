//! Bodies of any length in flat memory, and streams that outlive changes to the table.

use std::{
    io::{self, Read, Write},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use quorate_bench::{Puppet, until};
use serde_json::json;

use super::{
    Rig, WAYS, both_ways,
    raw::{Link, Message, Origin},
};

const TWO_GIB: u64 = 2 << 30;
static BLOCK: [u8; 1 << 20] = [b'x'; 1 << 20];

fn pour(link: &mut Link, bytes: u64, poured: &AtomicU64) {
    for _ in 0..bytes / BLOCK.len() as u64 {
        if !link.send(&BLOCK[..]) {
            return;
        }
        poured.fetch_add(BLOCK.len() as u64, SeqCst);
    }
}

fn swallow(link: &mut Link, bytes: u64) -> u64 {
    let mut source = io::BufReader::with_capacity(BLOCK.len(), link.0.by_ref().take(bytes));
    io::copy(&mut source, &mut io::sink()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn two_gib_go_up_and_come_down_in_flat_memory() {
    let origin = Origin::start(|request, link| {
        let received = swallow(link, TWO_GIB);
        link.begin(
            request,
            "200 OK",
            &format!("X-Received: {received}\r\nContent-Length: {TWO_GIB}\r\n"),
        );
        pour(link, TWO_GIB, &AtomicU64::new(0));
    });
    both_ways(&origin, async |rig| {
        let (before, mut link) = (rig.peak_memory(), rig.connect());
        link.send(format!(
            "PUT / HTTP/1.1\r\nHost: shop\r\nContent-Length: {TWO_GIB}\r\n\r\n"
        ));
        pour(&mut link, TWO_GIB, &AtomicU64::new(0));
        assert_eq!(
            link.head().unwrap().field("x-received"),
            Some(&*TWO_GIB.to_string())
        );
        assert_eq!(swallow(&mut link, TWO_GIB), TWO_GIB);
        assert!(rig.peak_memory() - before < 32);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_reader_holds_the_origin_back_and_a_stalled_one_is_dropped() {
    for way in WAYS {
        let (poured, released) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
        let counters = (poured.clone(), released.clone());
        let origin = Origin::start(move |request, link| {
            link.begin(request, "200 OK", &format!("Content-Length: {TWO_GIB}\r\n"));
            pour(link, TWO_GIB, &counters.0);
            counters.1.fetch_add(1, SeqCst);
        });
        let rig = Rig::with(way, origin.address, "limits.idle_time = '1s'", "").await;
        let (before, mut link) = (rig.peak_memory(), rig.connect());
        link.send("GET / HTTP/1.1\r\nHost: shop\r\n\r\n");
        link.head().unwrap();
        let url = format!("http://{}/", rig.address());
        let mut curl = std::process::Command::new("sh");
        // Its output is never read, so it stops reading in turn.
        curl.args([
            "-c",
            "curl -s --noproxy '*' --http2-prior-knowledge $0 | sleep 600",
            &url,
        ]);
        let _http2 = quorate_bench::Process::spawn("curl", curl);
        until("both readers to be dropped", async || {
            released.load(SeqCst) == 2
        })
        .await;
        assert!(poured.load(SeqCst) < 256 << 20);
        assert!(rig.peak_memory() - before < 32);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_can_flow_both_ways_at_once_with_every_buffer_full() {
    const SIZE: u64 = 128 << 20;
    let origin = Origin::start(|request, link| {
        link.begin(request, "200 OK", &format!("Content-Length: {SIZE}\r\n"));
        let mut back = link.0.get_ref().try_clone().unwrap();
        io::copy(&mut link.0.by_ref().take(SIZE), &mut back).unwrap();
    });
    both_ways(&origin, async |rig| {
        let mut link = rig.connect();
        link.send(format!(
            "POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: {SIZE}\r\n\r\n"
        ));
        // A length that divides no buffer, so that a lost or repeated piece shows.
        let pattern: Vec<u8> = (0..=250).cycle().take(251 * 4096).collect();
        let pieces = || {
            (0..SIZE)
                .step_by(pattern.len())
                .map(|at| &pattern[..pattern.len().min((SIZE - at) as usize)])
        };
        let mut out = link.0.get_ref().try_clone().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| pieces().for_each(|piece| out.write_all(piece).unwrap()));
            link.head().unwrap();
            for piece in pieces() {
                let mut returned = vec![0; piece.len()];
                link.0.read_exact(&mut returned).unwrap();
                assert!(returned == piece);
            }
        });
    })
    .await;
}

/// Server-sent events that never end, or a tunnel that returns each byte.
pub fn endless(request: &Message, link: &mut Link) {
    if request.field("upgrade").is_some() {
        link.begin(
            request,
            "101 Switching Protocols",
            "Connection: Upgrade\r\nUpgrade: websocket\r\n",
        );
        while link.exactly(1).is_ok_and(|byte| link.send(byte)) {}
    } else if request.subject() == "/events" {
        link.begin(
            request,
            "200 OK",
            "Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n",
        );
        while link.send_chunk("data: tick\n\n") {
            std::thread::sleep(Duration::from_millis(50));
        }
    } else {
        link.mirror(request);
    }
}

pub struct Streams {
    events: Link,
    tunnel: Link,
}

impl Streams {
    pub fn open(rig: &Rig) -> Self {
        let (mut events, mut tunnel) = (rig.connect(), rig.connect());
        events.send("GET /events HTTP/1.1\r\nHost: shop\r\n\r\n");
        // A byte that is sent before the switch must not be lost.
        tunnel.send("GET / HTTP/1.1\r\nHost: shop\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n!");
        assert_eq!(events.head().unwrap().subject(), "200");
        assert_eq!(tunnel.head().unwrap().field("upgrade"), Some("websocket"));
        assert_eq!(tunnel.exactly(1).unwrap(), "!");
        Self { events, tunnel }
    }

    pub fn assert_alive(&mut self) {
        assert!(self.events.chunk().unwrap().starts_with("data:"));
        self.tunnel.send("ping");
        assert_eq!(self.tunnel.exactly(4).unwrap(), "ping");
    }

    pub fn assert_cut(mut self) {
        self.tunnel.assert_closed();
        while let Ok(chunk) = self.events.chunk() {
            assert_ne!(chunk, "", "a cut stream must not look finished");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_survive_table_updates_and_close_once_their_generation_has_drained() {
    let origin = Origin::start(endless);
    for way in WAYS {
        let flags = ["--drain-timeout", "300ms"];
        let rig = Rig::with_gate(way, origin.address, "drain = '300ms'", "", &flags).await;
        let (mut streams, mut kept_alive) = (Streams::open(&rig), rig.connect());
        assert_eq!(
            kept_alive.get("/", "").field("x-config-generation"),
            Some("1")
        );
        let _second = Puppet::start(
            &rig.fleet.cli,
            "web-2",
            json!({ "address": origin.address }),
        );
        rig.fleet.acknowledged(1, 2).await;
        rig.fleet.active(1).await;
        streams.assert_alive();
        for marker in ["two", "three", "four", "five"] {
            let generation = rig
                .fleet
                .activate(&rig.fleet.app_bundle(marker))
                .await
                .to_string();
            assert_eq!(
                kept_alive.get("/", "").field("x-config-generation"),
                Some(&*generation)
            );
        }
        streams.assert_cut();
    }
}
