//! A relay's threads. The first also accepts, and hands each connection to the least busy.

use std::{
    io,
    net::SocketAddr,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime,
    sync::mpsc,
    task::spawn_local,
    time::{sleep, timeout},
};
use tokio_util::{
    sync::{CancellationToken, WaitForCancellationFuture},
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{Handler, Limits, Options, connection::Connection, pool::Pool};

/// Connections past the limit that are told so. Any more are closed unanswered.
const SURPLUS: usize = 1024;
const BACKLOG: i32 = 8192;
const SWEEP: Duration = Duration::from_millis(500);
/// After a failed accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Listener {
    pub socket: std::net::TcpListener,
    pub tls: bool,
}

/// Dropping it closes every connection at once.
pub struct Relay {
    shared: Arc<Shared>,
}

struct Shared {
    options: ArcSwap<Options>,
    /// Open connections, by thread.
    loads: Vec<AtomicUsize>,
    draining: AtomicBool,
    /// One for each thread, so that idle connections of different threads share no lock.
    drain_signals: Vec<CancellationToken>,
    stop: CancellationToken,
    /// Connections and accept loops.
    work: TaskTracker,
    threads: TaskTracker,
}

/// What the requests of one thread share.
pub struct Worker {
    pub number: usize,
    pub pool: Pool,
    shared: Arc<Shared>,
}

/// An accepted connection, counted until it is dropped.
struct Ticket {
    address: SocketAddr,
    tls: bool,
    surplus: bool,
    thread: usize,
    shared: Arc<Shared>,
    _work: TaskTrackerToken,
}

type Handoff = (std::net::TcpStream, Ticket);

impl Drop for Ticket {
    fn drop(&mut self) {
        self.shared.loads[self.thread].fetch_sub(1, Relaxed);
    }
}

impl Relay {
    /// Also raises the process's limit on open files as far as it may.
    pub fn start<H: Handler>(
        handler: Arc<H>,
        mut listeners: Vec<Listener>,
        threads: usize,
        options: Options,
    ) -> io::Result<Self> {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
        listeners.iter().try_for_each(Listener::tune)?;
        let numbers = 0..threads.max(1);
        let shared = Arc::new(Shared {
            options: ArcSwap::from_pointee(options),
            loads: numbers.clone().map(|_| AtomicUsize::new(0)).collect(),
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
    fn connections(&self) -> usize {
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

impl Worker {
    pub fn options(&self) -> Arc<Options> {
        self.shared.options.load_full()
    }

    pub fn limits(&self) -> Limits {
        self.shared.options.load().limits
    }

    pub fn is_draining(&self) -> bool {
        self.shared.draining.load(Relaxed)
    }

    pub fn draining(&self) -> WaitForCancellationFuture<'_> {
        self.shared.drain_signals[self.number].cancelled()
    }
}

struct Thread<H> {
    handler: Arc<H>,
    shared: Arc<Shared>,
    number: usize,
    senders: Vec<mpsc::UnboundedSender<Handoff>>,
}

impl<H: Handler> Thread<H> {
    fn run(
        self,
        listeners: Vec<Listener>,
        mut inbox: mpsc::UnboundedReceiver<Handoff>,
        started: &std::sync::mpsc::SyncSender<io::Result<()>>,
    ) -> io::Result<()> {
        // Declared first, so that it is held until the runtime has dropped its tasks.
        let _running = self.shared.threads.token();
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build_local(runtime::LocalOptions::default())?;
        let worker = Rc::new(Worker {
            number: self.number,
            pool: Pool::default(),
            shared: self.shared.clone(),
        });
        let thread = Rc::new(self);
        let result = runtime.block_on(async {
            for Listener { socket, tls } in listeners {
                let socket = TcpListener::from_std(socket)?;
                let accept = thread.clone().accept(worker.clone(), socket, tls);
                spawn_local(thread.shared.work.track_future(accept));
            }
            let _ = started.send(Ok(()));
            let mut sweep = tokio::time::interval(SWEEP);
            loop {
                tokio::select! {
                    () = thread.shared.stop.cancelled() => return Ok(()),
                    _ = sweep.tick() => worker.pool.sweep(),
                    Some((socket, ticket)) = inbox.recv() => {
                        if let Ok(socket) = TcpStream::from_std(socket) {
                            thread.serve(&worker, socket, ticket);
                        }
                    }
                }
            }
        });
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        result
    }

    async fn accept(self: Rc<Self>, worker: Rc<Worker>, listener: TcpListener, tls: bool) {
        while let Some(accepted) = tokio::select! {
            biased;
            () = worker.draining() => None,
            accepted = listener.accept() => Some(accepted),
        } {
            match accepted {
                Ok((socket, address)) => self.assign(&worker, socket, address, tls),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        // The kernel has completed these already, and closing the listener would reset them.
        let Ok(listener) = listener.into_std() else {
            return;
        };
        for (socket, address) in (0..BACKLOG).map_while(|_| listener.accept().ok()) {
            let unblocked = socket.set_nonblocking(true);
            if let Ok(socket) = unblocked.and_then(|()| TcpStream::from_std(socket)) {
                self.assign(&worker, socket, address, tls);
            }
        }
    }

    fn assign(&self, worker: &Rc<Worker>, socket: TcpStream, address: SocketAddr, tls: bool) {
        let (open, limit) = (self.shared.connections(), worker.limits().connections);
        if open >= limit.saturating_add(SURPLUS) {
            return;
        }
        let loads = &self.shared.loads;
        let thread = (0..loads.len()).min_by_key(|thread| loads[*thread].load(Relaxed));
        let thread = thread.unwrap_or(self.number);
        loads[thread].fetch_add(1, Relaxed);
        let ticket = Ticket {
            address,
            tls,
            surplus: open >= limit,
            thread,
            shared: self.shared.clone(),
            _work: self.shared.work.token(),
        };
        if thread == self.number {
            self.serve(worker, socket, ticket);
        } else if let Ok(socket) = socket.into_std() {
            let _ = self.senders[thread].send((socket, ticket));
        }
    }

    fn serve(&self, worker: &Rc<Worker>, socket: TcpStream, ticket: Ticket) {
        let (handler, worker) = (self.handler.clone(), worker.clone());
        let connection =
            Connection::new(handler, worker, ticket.address, ticket.tls, ticket.surplus);
        spawn_local(async move {
            connection.serve(socket).await;
            drop(ticket);
        });
    }
}
