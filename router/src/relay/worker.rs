//! One thread of a relay. The first thread also accepts connections, and hands each to the thread
//! that has the fewest.

use std::{
    cell::Cell,
    io,
    net::SocketAddr,
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use tokio::{
    net::{TcpListener, TcpStream},
    runtime,
    sync::mpsc,
    task::spawn_local,
    time::sleep,
};
use tokio_util::{sync::WaitForCancellationFuture, task::task_tracker::TaskTrackerToken};

use super::{
    Handler, Limits, Listener, Options,
    connection::Connection,
    pool::Pool,
    quota::Reservation,
    running::{BACKLOG, Shared},
};

const WARNING_PAUSE: Duration = Duration::from_secs(60);
const SWEEP: Duration = Duration::from_millis(500);
/// The pause after a failed accept, which mostly means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What the requests of one thread share.
pub struct Worker {
    pub number: usize,
    pub pool: Pool,
    warned_at: Cell<Option<Instant>>,
    shared: Arc<Shared>,
}

impl Worker {
    pub fn options(&self) -> Arc<Options> {
        self.shared.options.load_full()
    }

    pub fn limits(&self) -> Limits {
        self.shared.options.load().limits
    }

    /// Reserves a descriptor for a new connection to an upstream, at the cost of idle ones if need be.
    pub fn room_for_upstream(&self) -> Option<Reservation> {
        let shared = &self.shared;
        let limit = shared
            .descriptors
            .traffic
            .saturating_sub(shared.connections());
        shared.upstreams.take(1, limit).or_else(|| {
            self.warn_of_descriptors();
            self.pool.clear();
            shared.upstreams.take(1, limit)
        })
    }

    fn warn_of_descriptors(&self) {
        if self
            .warned_at
            .get()
            .is_none_or(|at| at.elapsed() > WARNING_PAUSE)
        {
            self.warned_at.set(Some(Instant::now()));
            tracing::warn!(
                "traffic has used its share of the limit on open files: raise the hard limit (`ulimit -Hn`)"
            );
        }
    }

    pub fn room_for_stream(&self) -> Option<Reservation> {
        self.shared.streams.take(1, self.limits().streams)
    }

    pub fn room_for_replay(&self, bytes: usize) -> Option<Reservation> {
        self.shared
            .replay_bytes
            .take(bytes, self.limits().replay_bytes)
    }

    pub fn is_draining(&self) -> bool {
        self.shared.draining.load(Relaxed)
    }

    pub fn draining(&self) -> WaitForCancellationFuture<'_> {
        self.shared.drain_signals[self.number].cancelled()
    }
}

/// An accepted connection, counted until it is dropped.
pub struct Accepted {
    address: SocketAddr,
    tls: bool,
    surplus: bool,
    thread: usize,
    shared: Arc<Shared>,
    _work: TaskTrackerToken,
}

pub type Handoff = (std::net::TcpStream, Accepted);

impl Drop for Accepted {
    fn drop(&mut self) {
        self.shared.loads[self.thread].fetch_sub(1, Relaxed);
    }
}

pub struct Thread<H> {
    pub handler: Arc<H>,
    pub shared: Arc<Shared>,
    pub number: usize,
    pub senders: Vec<mpsc::UnboundedSender<Handoff>>,
}

impl<H: Handler> Thread<H> {
    pub fn run(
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
            pool: Pool::new(self.shared.descriptors.idle_per_thread),
            warned_at: Cell::new(None),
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
                    Some((socket, accepted)) = inbox.recv() => {
                        if let Ok(socket) = TcpStream::from_std(socket) {
                            thread.serve(&worker, socket, accepted);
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
        let (open, budget) = (self.shared.connections(), self.shared.descriptors);
        let unused_by_upstreams = budget.traffic.saturating_sub(self.shared.upstreams.used());
        let descriptors = budget.clients.min(unused_by_upstreams);
        let limit = worker.limits().connections.min(descriptors);
        if open >= descriptors {
            worker.warn_of_descriptors();
        }
        if open >= limit + budget.surplus {
            return;
        }
        let loads = &self.shared.loads;
        let thread = (0..loads.len()).min_by_key(|thread| loads[*thread].load(Relaxed));
        let thread = thread.unwrap_or(self.number);
        loads[thread].fetch_add(1, Relaxed);
        let accepted = Accepted {
            address,
            tls,
            surplus: open >= limit,
            thread,
            shared: self.shared.clone(),
            _work: self.shared.work.token(),
        };
        if thread == self.number {
            self.serve(worker, socket, accepted);
        } else if let Ok(socket) = socket.into_std() {
            let _ = self.senders[thread].send((socket, accepted));
        }
    }

    fn serve(&self, worker: &Rc<Worker>, socket: TcpStream, accepted: Accepted) {
        let (handler, worker) = (self.handler.clone(), worker.clone());
        let connection = Connection::new(
            handler,
            worker,
            accepted.address,
            accepted.tls,
            accepted.surplus,
        );
        spawn_local(async move {
            connection.serve(socket).await;
            drop(accepted);
        });
    }
}
