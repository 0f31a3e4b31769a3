//! Upstreams, and each thread's open connections to them.

use std::{
    cell::RefCell,
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use http::HeaderValue;
use pingora_core::connectors::http::v2::ConnectionRef;
use quorate_policies::values::Address;
use rustc_hash::FxBuildHasher;
use tokio::{sync::Mutex, time::Instant};

use super::socket::BufferedSocket;

const LONGEST_IDLE: Duration = Duration::from_secs(30);
/// A server may close an idle connection just as a request is written to it, and few wait less
/// than two seconds. So a request that cannot be replayed takes only a fresher one.
const LONGEST_IDLE_WITHOUT_REPLAY: Duration = Duration::from_secs(1);

/// Somewhere to send requests. Its pooled connections close soon after it is dropped.
#[derive(Debug)]
pub struct Upstream {
    address: Address,
    /// The name of the instance whose fence is expected there, if there is a fence.
    instance: Option<HeaderValue>,
    epoch: AtomicU64,
    is_retired: AtomicBool,
}

impl Upstream {
    pub fn new(address: Address) -> Arc<Self> {
        Self::of_instance(address, None)
    }

    /// With the name of the `instance`, the relay can tell when another one has taken the address.
    pub(crate) fn of_instance(address: Address, instance: Option<HeaderValue>) -> Arc<Self> {
        Arc::new(Self {
            address,
            instance,
            epoch: AtomicU64::new(0),
            is_retired: AtomicBool::new(false),
        })
    }

    pub(super) fn instance(&self) -> Option<&HeaderValue> {
        self.instance.as_ref()
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Makes sure that no connection which is open now, busy or idle, carries a later request.
    pub fn close_pooled(&self) {
        self.epoch.fetch_add(1, Relaxed);
    }

    /// Says that another program is about to answer at this address. Requests in progress go on,
    /// but none is sent over a new connection.
    pub fn retire(&self) {
        self.is_retired.store(true, SeqCst);
        self.close_pooled();
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(SeqCst)
    }

    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }
}

/// One thread's open connections to upstreams.
pub struct Pool {
    slots: RefCell<Slots>,
    most_idle: usize,
}

#[derive(Default)]
struct Slots {
    by_upstream: HashMap<*const Upstream, Slot, FxBuildHasher>,
    idle: usize,
}

struct Slot {
    /// Slots are keyed by the upstream's address in memory. This reference keeps that address from
    /// being reused.
    upstream: Weak<Upstream>,
    /// The idle connections, with the most recently used one last.
    http1: Vec<Pooled<BufferedSocket>>,
    http2: Vec<Pooled<ConnectionRef>>,
    opening: Arc<Mutex<()>>,
}

struct Pooled<T> {
    connection: T,
    epoch: u64,
    used: Instant,
}

impl<T> Pooled<T> {
    fn new(connection: T, epoch: u64) -> Self {
        let used = Instant::now();
        Self {
            connection,
            epoch,
            used,
        }
    }
}

impl Slots {
    fn of(&mut self, upstream: &Arc<Upstream>) -> &mut Slot {
        let entry = self.by_upstream.entry(Arc::as_ptr(upstream));
        entry.or_insert_with(|| Slot {
            upstream: Arc::downgrade(upstream),
            http1: Vec::new(),
            http2: Vec::new(),
            opening: Arc::default(),
        })
    }
}

impl Pool {
    pub fn new(most_idle: usize) -> Self {
        Self {
            slots: RefCell::default(),
            most_idle,
        }
    }

    /// Closes every idle connection. Streams in progress keep theirs.
    pub fn clear(&self) {
        self.slots.take();
    }

    pub fn take_http1(&self, upstream: &Arc<Upstream>, replayable: bool) -> Option<BufferedSocket> {
        let slots = &mut *self.slots.borrow_mut();
        let slot = slots.by_upstream.get_mut(&Arc::as_ptr(upstream))?;
        while let Some(idle) = slot.http1.pop() {
            slots.idle -= 1;
            if idle.epoch == upstream.epoch()
                && (replayable || idle.used.elapsed() < LONGEST_IDLE_WITHOUT_REPLAY)
                && idle.connection.is_quiet(!replayable)
            {
                return Some(idle.connection);
            }
        }
        None
    }

    /// Keeps a connection for reuse, unless [`Upstream::close_pooled`] was called since `epoch` was
    /// read. Read it before the connection is opened or taken.
    pub fn put_http1(&self, upstream: &Arc<Upstream>, epoch: u64, socket: BufferedSocket) {
        let mut slots = self.slots.borrow_mut();
        if slots.idle < self.most_idle && epoch == upstream.epoch() {
            slots.idle += 1;
            slots.of(upstream).http1.push(Pooled::new(socket, epoch));
        }
    }

    pub fn share_http2(&self, upstream: &Arc<Upstream>) -> Option<ConnectionRef> {
        let mut slots = self.slots.borrow_mut();
        let open = slots.of(upstream).http2.iter_mut().rfind(|open| {
            open.epoch == upstream.epoch()
                && !open.connection.is_closed()
                && open.connection.more_streams_allowed()
        })?;
        open.used = Instant::now();
        Some(open.connection.clone())
    }

    /// The lock that a request holds while it opens an HTTP/2 connection to `upstream`.
    pub fn opening(&self, upstream: &Arc<Upstream>) -> Arc<Mutex<()>> {
        self.slots.borrow_mut().of(upstream).opening.clone()
    }

    pub fn put_http2(&self, upstream: &Arc<Upstream>, epoch: u64, connection: ConnectionRef) {
        let mut slots = self.slots.borrow_mut();
        slots
            .of(upstream)
            .http2
            .push(Pooled::new(connection, epoch));
    }

    /// Closes what is old, dead or no longer wanted. Streams in progress keep their connection.
    pub fn sweep(&self) {
        let slots = &mut *self.slots.borrow_mut();
        let now = Instant::now();
        slots.by_upstream.retain(|_, slot| {
            let current = slot.upstream.upgrade().map(|upstream| upstream.epoch());
            let wanted = |epoch, used| Some(epoch) == current && now - used < LONGEST_IDLE;
            slots.idle -= slot.http1.len();
            slot.http1
                .retain(|idle| wanted(idle.epoch, idle.used) && idle.connection.is_quiet(false));
            slots.idle += slot.http1.len();
            slot.http2
                .retain(|open| wanted(open.epoch, open.used) && !open.connection.is_closed());
            !slot.http1.is_empty() || !slot.http2.is_empty() || Arc::strong_count(&slot.opening) > 1
        });
    }
}
