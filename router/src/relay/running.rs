//! Starts a relay's threads on bound listeners, and drains them.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use socket2::{SockRef, TcpKeepalive};
use tokio::{sync::mpsc, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Handler, Options, descriptors::DescriptorBudget, quota::Quota, worker::Thread};

pub const BACKLOG: i32 = 8192;

pub struct Listener {
    pub socket: std::net::TcpListener,
    pub tls: bool,
}

/// A running relay. Dropping it closes every connection at once.
pub struct Relay {
    shared: Arc<Shared>,
}

pub struct Shared {
    pub options: ArcSwap<Options>,
    /// How many client connections each thread has open.
    pub loads: Vec<AtomicUsize>,
    pub descriptors: DescriptorBudget,
    /// Open connections to upstreams.
    pub upstreams: Quota,
    pub streams: Quota,
    pub replay_bytes: Quota,
    pub draining: AtomicBool,
    /// Each thread has its own signal, so that idle connections of different threads share no lock.
    pub drain_signals: Vec<CancellationToken>,
    pub stop: CancellationToken,
    /// Tracks the connections and accept loops that a drain waits for.
    pub work: TaskTracker,
    pub threads: TaskTracker,
}

impl Relay {
    /// Starts the threads. It also raises the process's limit on open files as far as it may.
    pub fn start<H: Handler>(
        handler: Arc<H>,
        mut listeners: Vec<Listener>,
        threads: usize,
        options: Options,
    ) -> io::Result<Self> {
        let descriptors = DescriptorBudget::claim(threads.max(1))?;
        listeners.iter().try_for_each(Listener::tune)?;
        let numbers = 0..threads.max(1);
        let shared = Arc::new(Shared {
            options: ArcSwap::from_pointee(options),
            loads: numbers.clone().map(|_| AtomicUsize::new(0)).collect(),
            descriptors,
            upstreams: Quota::default(),
            streams: Quota::default(),
            replay_bytes: Quota::default(),
            draining: AtomicBool::new(false),
            drain_signals: numbers.clone().map(|_| CancellationToken::new()).collect(),
            stop: CancellationToken::new(),
            work: TaskTracker::new(),
            threads: TaskTracker::new(),
        });
        let relay = Self { shared };
        // The limit on connections bounds these queues.
        let (senders, inboxes): (Vec<_>, Vec<_>) =
            numbers.map(|_| mpsc::unbounded_channel()).unzip();
        for (number, inbox) in inboxes.into_iter().enumerate() {
            let thread = Thread {
                handler: handler.clone(),
                shared: relay.shared.clone(),
                number,
                senders: senders.clone(),
            };
            let listeners = std::mem::take(&mut listeners);
            let (started, outcome) = std::sync::mpsc::sync_channel(1);
            std::thread::Builder::new()
                .name(format!("relay-{number}"))
                .spawn(move || {
                    if let Err(error) = thread.run(listeners, inbox, &started) {
                        let _ = started.send(Err(error));
                    }
                })?;
            outcome.recv().map_err(io::Error::other)??;
        }
        Ok(relay)
    }

    pub fn update(&self, options: Options) {
        self.shared.options.store(Arc::new(options));
    }

    pub fn connections(&self) -> usize {
        self.shared.connections()
    }

    /// How many descriptors traffic leaves free for health checks.
    pub(crate) fn descriptors_for_health_checks(&self) -> usize {
        self.shared.descriptors.health_checks
    }

    /// Stops accepting and waits until it is idle. Returns how many connections it had to cut
    /// because they were still open after `deadline`.
    pub async fn drain(&self, deadline: Duration) -> usize {
        let shared = &self.shared;
        shared.draining.store(true, Relaxed);
        shared
            .drain_signals
            .iter()
            .for_each(CancellationToken::cancel);
        shared.work.close();
        let _ = timeout(deadline, shared.work.wait()).await;
        let cut = shared.connections();
        shared.stop.cancel();
        shared.threads.close();
        shared.threads.wait().await;
        cut
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.stop.cancel();
    }
}

impl Shared {
    pub fn connections(&self) -> usize {
        self.loads.iter().map(|load| load.load(Relaxed)).sum()
    }
}

impl Listener {
    /// Accepted sockets inherit these options, which saves two calls on each.
    fn tune(&self) -> io::Result<()> {
        let socket = SockRef::from(&self.socket);
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
        socket.listen(BACKLOG)
    }
}
