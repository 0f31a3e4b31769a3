//! Steady GET and POST traffic that records every exchange.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use reqwest::{Client, Method};
use tokio::task::JoinSet;

use super::{Reply, client, fetch, until};

/// Numbers are unique in the process, so several loads can share a journal.
static NEXT_EXCHANGE: AtomicU64 = AtomicU64::new(1);
const USERS: u64 = 1000;
/// Clients wait while this many exchanges have not been taken.
const MOST_KEPT: usize = 1_000_000;

#[derive(Debug, Clone)]
pub struct LoadSettings {
    /// Clients, each with one request in flight.
    pub clients: usize,
    /// The time between one answer and the same client's next request.
    pub pause: Duration,
    pub path: String,
    /// Each client requires the generation of its last answer, as a page's later calls would:
    /// exactly in a quarter of its requests, and as a minimum in another quarter.
    pub follow: bool,
}

impl Default for LoadSettings {
    /// The default load sends at most 200 requests a second.
    fn default() -> Self {
        Self {
            clients: 4,
            pause: Duration::from_millis(20),
            path: "/".to_owned(),
            follow: false,
        }
    }
}

/// One request, and what came of it.
#[derive(Debug, Clone)]
pub struct Exchange {
    /// Sent as `X-Exchange`.
    pub number: u64,
    pub target: SocketAddr,
    pub method: Method,
    /// Sent as `X-Config-Require`.
    pub require: Option<String>,
    pub sent: Instant,
    pub ended: Instant,
    pub reply: Result<Reply, String>,
}

impl Exchange {
    pub fn succeeded(&self) -> bool {
        self.reply.as_ref().is_ok_and(|reply| reply.status == 200)
    }

    /// The generation in the response header.
    pub fn generation(&self) -> Option<u64> {
        self.reply.as_ref().ok()?.generation()
    }
}

pub struct Load {
    shared: Arc<Shared>,
    clients: JoinSet<()>,
}

struct Shared {
    targets: Vec<SocketAddr>,
    settings: LoadSettings,
    requirements: Mutex<Vec<String>>,
    exchanges: Mutex<Vec<Exchange>>,
    stopping: AtomicBool,
}

impl Load {
    /// Half GETs and half POSTs, from 1,000 users, spread over `targets`.
    pub fn start(targets: &[SocketAddr]) -> Self {
        Self::with(targets, LoadSettings::default())
    }

    pub fn with(targets: &[SocketAddr], settings: LoadSettings) -> Self {
        let shared = Arc::new(Shared {
            targets: targets.to_vec(),
            settings,
            requirements: Mutex::default(),
            exchanges: Mutex::default(),
            stopping: AtomicBool::new(false),
        });
        let clients = (0..shared.settings.clients)
            .map(|_| shared.clone().run())
            .collect();
        Self { shared, clients }
    }

    /// From now on half the requests carry one of `requirements`; with none, no request does.
    pub fn require(&self, requirements: &[&str]) {
        *self.shared.requirements.lock() = requirements.iter().map(|&text| text.into()).collect();
    }

    /// Waits for `count` more exchanges of which `condition` holds, among those sent from now on.
    pub async fn sees(&self, count: usize, condition: impl Fn(&Exchange) -> bool) {
        let (now, earlier) = (Instant::now(), self.ended());
        let counts = |exchange: &&Exchange| exchange.sent >= now && condition(exchange);
        let seen = async || {
            self.shared
                .exchanges
                .lock()
                .iter()
                .skip(earlier)
                .filter(counts)
                .count()
                >= count
        };
        until(&format!("{count} more exchanges"), seen).await;
    }

    /// Waits until `generation` has served `count` more requests.
    pub async fn served_by(&self, generation: u64, count: usize) {
        self.sees(count, |exchange| {
            exchange.succeeded() && exchange.generation() == Some(generation)
        })
        .await;
    }

    /// How many exchanges have ended and are not yet taken.
    pub fn ended(&self) -> usize {
        self.shared.exchanges.lock().len()
    }

    /// Hands over the exchanges that have ended so far.
    pub fn take(&self) -> Vec<Exchange> {
        std::mem::take(&mut self.shared.exchanges.lock())
    }

    /// Lets the requests in flight end, and hands over every exchange not yet taken.
    pub async fn stop(mut self) -> Vec<Exchange> {
        self.shared.stopping.store(true, Ordering::Relaxed);
        std::mem::take(&mut self.clients).join_all().await;
        self.take()
    }

    /// Stops, and asserts that there were requests and that each one got a 200.
    pub async fn stop_without_failures(self) -> Vec<Exchange> {
        let exchanges = self.stop().await;
        assert!(!exchanges.is_empty(), "the load sent nothing");
        let failed: Vec<_> = exchanges
            .iter()
            .filter(|exchange| !exchange.succeeded())
            .collect();
        let (failures, sent) = (failed.len(), exchanges.len());
        assert!(
            failed.is_empty(),
            "{failures} of {sent} requests failed, first {:#?}",
            failed[0]
        );
        exchanges
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        let client = client();
        let mut last = None;
        while !self.stopping.load(Ordering::Relaxed) {
            if self.exchanges.lock().len() >= MOST_KEPT {
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            }
            let exchange = self.send(&client, self.requirement(last)).await;
            last = exchange.generation().filter(|_| self.settings.follow);
            self.exchanges.lock().push(exchange);
            if !self.settings.pause.is_zero() {
                tokio::time::sleep(self.settings.pause).await;
            }
        }
    }

    fn requirement(&self, last: Option<u64>) -> Option<String> {
        let pick = |choices: &[String]| {
            let index = rand::random_range(0..(2 * choices.len()).max(1));
            choices.get(index).cloned()
        };
        match last {
            Some(last) => pick(&[last.to_string(), format!(">={last}")]),
            None => pick(&self.requirements.lock()),
        }
    }

    async fn send(&self, client: &Client, require: Option<String>) -> Exchange {
        let number = NEXT_EXCHANGE.fetch_add(1, Ordering::Relaxed);
        let target = self.targets[rand::random_range(0..self.targets.len())];
        let method = if rand::random() {
            Method::GET
        } else {
            Method::POST
        };
        let mut request = client
            .request(
                method.clone(),
                format!("http://{target}{}", self.settings.path),
            )
            .header("x-exchange", number)
            .header("x-canary-key", format!("user-{}", number % USERS));
        if let Some(require) = &require {
            request = request.header("x-config-require", require);
        }
        if method == Method::POST {
            request = request.body(format!("order {number}"));
        }
        Exchange {
            number,
            target,
            method,
            require,
            sent: Instant::now(),
            reply: fetch(request).await.map_err(|error| format!("{error:?}")),
            ended: Instant::now(),
        }
    }
}
