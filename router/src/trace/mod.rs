//! Where each request's record goes: the access log, a trace collector, and a short memory for
//! `quorate explain`. None of them can hold up a request.

mod access_log;
mod collector;
mod context;
mod environment;
mod export;
mod record;
mod spans;

use std::{
    collections::VecDeque,
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
pub use context::{Sampler, TRACEPARENT};
use parking_lot::Mutex;
pub use record::{AttemptEntry, CUT, Entry, Record, SET_ASIDE};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use self::{context::Trace, environment::ENVIRONMENT, export::Export};
use crate::{Settings, SettingsError, metrics::Metrics};

/// Each thread remembers this many requests that went well, and as many that did not.
const REMEMBERED: usize = 4096;
const QUEUE: usize = 16_384;
/// How long a router that is stopping waits for its last log lines and spans to be written.
const LAST_WRITES: Duration = Duration::from_secs(2);

pub struct RequestRecorder {
    /// The latest records of each thread. Only that thread and `quorate explain` take each lock.
    recent: Vec<Mutex<[VecDeque<Record>; 2]>>,
    destinations: ArcSwap<Destinations>,
    writers: TaskTracker,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Destinations {
    log: Option<mpsc::Sender<Record>>,
    spans: Option<mpsc::Sender<Record>>,
}

/// A record that is stored when it is dropped, so a request that is cut off still leaves one.
pub struct OpenRecord<'a> {
    recorder: &'a RequestRecorder,
    thread: usize,
    record: Option<Record>,
}

impl RequestRecorder {
    pub fn new(threads: usize, metrics: Arc<Metrics>) -> Self {
        Self {
            recent: (0..threads).map(|_| Mutex::default()).collect(),
            destinations: ArcSwap::default(),
            writers: TaskTracker::new(),
            metrics,
        }
    }

    /// Sends records to where `settings` say from now on. It opens the access log again, which is how
    /// a log is rotated. On an error nothing changes.
    pub fn configure(&self, settings: &Settings) -> Result<(), SettingsError> {
        let mut destinations = Destinations::default();
        if let Some(path) = &settings.access_log {
            let unusable = |error| SettingsError::AccessLog(path.clone(), error);
            let sink = access_log::open(path).map_err(unusable)?;
            let (sender, queue) = mpsc::channel(QUEUE);
            let (dropped, running) = (self.metrics.dropped_log_lines.clone(), self.writers.token());
            let write = move || {
                access_log::write(sink, queue, &dropped);
                drop(running);
            };
            let thread = std::thread::Builder::new().name("access-log".to_owned());
            thread.spawn(write).map_err(unusable)?;
            destinations.log = Some(sender);
        }
        match Sampler::of(settings).map(|_| Export::new(settings.otlp.as_ref())) {
            Some(Ok(export)) => {
                let (sender, queue) = mpsc::channel(ENVIRONMENT.queue);
                let dropped = self.metrics.dropped_spans.clone();
                self.writers.spawn(export.run(queue, dropped));
                destinations.spans = Some(sender);
            }
            Some(Err(why)) => tracing::warn!("no spans are exported: {why}"),
            None => {}
        }
        self.destinations.store(Arc::new(destinations));
        Ok(())
    }

    pub fn open(&self, thread: usize, record: Record) -> OpenRecord<'_> {
        OpenRecord {
            recorder: self,
            thread,
            record: Some(record),
        }
    }

    fn store(&self, thread: usize, record: Record) {
        let destinations = self.destinations.load();
        let traced = record.trace.as_ref().is_some_and(Trace::is_recorded);
        for (destination, dropped) in [
            (destinations.log.as_ref(), &self.metrics.dropped_log_lines),
            (
                destinations.spans.as_ref().filter(|_| traced),
                &self.metrics.dropped_spans,
            ),
        ] {
            if destination.is_some_and(|destination| destination.try_send(record.clone()).is_err())
            {
                dropped.inc();
            }
        }
        let recent = &mut self.recent[thread].lock()[usize::from(record.went_wrong())];
        if recent.len() == REMEMBERED {
            recent.pop_front();
        }
        recent.push_back(record);
    }

    /// The latest request with this id.
    pub fn find(&self, id: &str) -> Option<Record> {
        let latest = |recent: &Mutex<[VecDeque<Record>; 2]>| {
            let recent = recent.lock();
            let namesakes = recent
                .iter()
                .flatten()
                .filter(|record| record.id() == id.as_bytes());
            namesakes.max_by_key(|record| record.started).cloned()
        };
        self.recent
            .iter()
            .filter_map(latest)
            .max_by_key(|record| record.started)
    }

    /// Writes out what is queued, unless that takes too long.
    pub async fn close(&self) {
        self.destinations.store(Arc::default());
        self.writers.close();
        let _ = tokio::time::timeout(LAST_WRITES, self.writers.wait()).await;
    }
}

impl Deref for OpenRecord<'_> {
    type Target = Record;

    fn deref(&self) -> &Record {
        self.record.as_ref().expect("taken only on drop")
    }
}

impl DerefMut for OpenRecord<'_> {
    fn deref_mut(&mut self) -> &mut Record {
        self.record.as_mut().expect("taken only on drop")
    }
}

impl Drop for OpenRecord<'_> {
    fn drop(&mut self) {
        if let Some(mut record) = self.record.take() {
            record.duration = record.started.elapsed();
            self.recorder.store(self.thread, record);
        }
    }
}
