//! The router's own protection against a failing candidate, with the registry and without.

use std::sync::{
    Arc,
    atomic::{AtomicU8, Ordering::SeqCst},
};

use quorate_bench::{CONFIG, Node, Puppet, until};
use serde_json::json;

use super::{canary, first_release, holder};
use crate::proxy::{
    raw::{Link, Origin},
    serve,
};

const CANDIDATE: u8 = 0b10;
const BOTH: u8 = 0b11;

fn origin(failing: Arc<AtomicU8>) -> Origin {
    Origin::start(move |request, link| {
        let generation: u8 = request
            .field("x-config-generation")
            .unwrap()
            .parse()
            .unwrap();
        let fails = failing.load(SeqCst) & generation != 0;
        link.answer(request, if fails { "500 Oops" } else { "200 OK" }, "", "");
    })
}

/// Of `count` users' requests, how many the candidate got. They are POSTs, which no second opinion saves.
fn to_candidate(router: &Node, count: usize) -> usize {
    let mut link = Link::connect(router.listen);
    let mut ask = |user: &usize| {
        link.ask(&format!(
            "POST / HTTP/1.1\r\nHost: shop\r\nX-Canary-Key: {user}\r\nContent-Length: 0\r\n\r\n"
        ))
    };
    (0..count)
        .filter(|user| ask(user).field("x-config-generation") == Some("2"))
        .count()
}

/// A router that splits evenly between generations 1 and 2, and has lost its registry.
struct Orphan {
    router: Node,
    /// A bit for each generation that fails every request.
    failing: Arc<AtomicU8>,
    _rest: (Origin, Puppet),
}

impl Orphan {
    async fn start() -> Self {
        let failing = Arc::new(AtomicU8::new(0));
        let origin = origin(failing.clone());
        let (mut fleet, _settings) = serve("", "").await;
        let (puppet, router) = (
            holder(&fleet, "web-1", &origin, json!({})),
            fleet.router(&[]).await,
        );
        first_release(&fleet, 1).await;
        canary(&fleet, "two", "50%").await;
        fleet.serve.process.kill();
        Self {
            router,
            failing,
            _rest: (origin, puppet),
        }
    }

    fn to_candidate(&self, count: usize) -> usize {
        to_candidate(&self.router, count)
    }

    async fn is_open(&self) -> bool {
        self.router.metric("quorate_breaker_open", &[]).await == Some(1.0)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_candidate_that_fails_every_request_harms_at_most_25() {
    let orphan = Orphan::start().await;
    orphan.failing.store(CANDIDATE, SeqCst);
    let harmed = orphan.to_candidate(2000);
    assert!((1..=25).contains(&harmed), "{harmed}");
    until("the breaker to show", async || orphan.is_open().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_a_shared_outage_nor_a_burst_costs_the_candidate_its_traffic() {
    let orphan = Orphan::start().await;
    let share = orphan.to_candidate(300);
    orphan.failing.store(BOTH, SeqCst);
    assert_eq!(orphan.to_candidate(300), share);
    orphan.failing.store(0, SeqCst);
    assert_eq!(orphan.to_candidate(300), share);
    orphan.failing.store(CANDIDATE, SeqCst);
    orphan.to_candidate(60);
    orphan.failing.store(0, SeqCst);
    until("the share to return", async || {
        orphan.to_candidate(300) == share
    })
    .await;
}

/// The breaker lets too few requests through for the figures to prove a breach by themselves.
#[tokio::test(flavor = "multi_thread")]
async fn an_open_breaker_fails_the_rollout() {
    let origin = origin(Arc::new(AtomicU8::new(CANDIDATE)));
    let (fleet, _settings) = serve("", "").await;
    let _puppet = holder(&fleet, "web-1", &origin, json!({}));
    first_release(&fleet, 1).await;
    canary(&fleet, "two", "50%").await;
    until("the rollout to fail", async || {
        to_candidate(&fleet.serve, 50);
        fleet.status().await["rollout"]["state"] == "FAILED"
    })
    .await;
    let status = fleet.cli.ok(&["status", CONFIG]).await;
    assert!(status.contains("breaker cut it off"), "{status}");
    fleet.active(1).await;
    assert_eq!(to_candidate(&fleet.serve, 50), 0);
}
