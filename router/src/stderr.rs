//! The process's standard error, written so that a reader who has stopped cannot stop the process.
//!
//! A long-running command calls [`detach`] once. From then on [`write()`] only queues, one thread
//! does the writing, and what does not fit in the queue is dropped and counted.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    io::{self, Write},
    sync::{
        LazyLock, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use prometheus::IntCounter;

const QUEUE_BYTES: usize = 4 << 20;
/// What a queued message costs beyond its text, so that empty lines cannot fill the memory either.
const MESSAGE_OVERHEAD: usize = 48;
/// How long an exiting process waits for its last messages to be read.
const EXIT_WAIT: Duration = Duration::from_secs(2);

static QUEUE: OnceLock<mpsc::Sender<Vec<u8>>> = OnceLock::new();
static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);
pub(crate) static DROPPED: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Log messages lost because standard error was blocked or broken.";
    IntCounter::new("quorate_log_dropped_total", help).expect("the name is valid")
});

/// Writes one whole message. Before [`detach`] it waits for the reader, as a short command should.
pub fn write(message: &[u8]) {
    let Some(queue) = QUEUE.get() else {
        // With standard error gone there is nowhere left to say so.
        return drop(io::stderr().write_all(message));
    };
    let cost = message.len() + MESSAGE_OVERHEAD;
    let fits = QUEUED_BYTES.fetch_add(cost, Relaxed) + cost <= QUEUE_BYTES;
    if !(fits && queue.send(message.to_vec()).is_ok()) {
        QUEUED_BYTES.fetch_sub(cost, Relaxed);
        DROPPED.inc();
    }
}

/// [`write()`] for a logging library, which must hand over each message in one call.
pub struct Writer;

impl Write for Writer {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        write(message);
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keep it until the process exits: dropping it waits briefly for the queue to empty.
#[must_use]
pub struct Detached(());

/// Moves all later writing, that of panic messages too, to a thread of its own.
pub fn detach() -> io::Result<Detached> {
    let (queue, messages) = mpsc::channel();
    let writer = thread::Builder::new().name("stderr".to_owned());
    writer.spawn(move || write_queued(messages))?;
    QUEUE.get_or_init(|| queue);
    std::panic::set_hook(Box::new(|panic| {
        let (thread, backtrace) = (thread::current(), Backtrace::capture());
        let mut message = format!("thread '{}' {panic}\n", thread.name().unwrap_or("unnamed"));
        if backtrace.status() == BacktraceStatus::Captured {
            message += &backtrace.to_string();
        }
        write(message.as_bytes());
    }));
    Ok(Detached(()))
}

fn write_queued(messages: mpsc::Receiver<Vec<u8>>) {
    let mut reported = 0;
    for message in messages {
        let dropped = DROPPED.get();
        if io::stderr().write_all(&message).is_err() {
            DROPPED.inc();
        } else if dropped > reported {
            let count = dropped - std::mem::replace(&mut reported, dropped);
            let notice =
                format!("{count} log messages were dropped: stderr was not read in time\n");
            let _ = io::stderr().write_all(notice.as_bytes());
        }
        QUEUED_BYTES.fetch_sub(message.len() + MESSAGE_OVERHEAD, Relaxed);
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        let deadline = Instant::now() + EXIT_WAIT;
        while QUEUED_BYTES.load(Relaxed) > 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
