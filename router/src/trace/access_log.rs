//! Writes one JSON line for each request, on a thread of its own.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::Path,
    time::Duration,
};

use prometheus::IntCounter;
use tokio::sync::mpsc;

use super::Record;

const BATCH: usize = 1024;
/// Between small batches, so that requests need not wake this thread one by one.
const GATHER: Duration = Duration::from_millis(10);

pub type Sink = Box<dyn Write + Send>;

pub fn open(path: &Path) -> io::Result<Sink> {
    if path == "-" {
        return Ok(Box::new(io::stdout()));
    }
    // Opening a named pipe only for writing would wait until it has a reader.
    let is_pipe = path.metadata().is_ok_and(|file| file.file_type().is_fifo());
    let file = File::options()
        .read(is_pipe)
        .append(true)
        .create(true)
        .mode(0o640)
        .open(path)?;
    Ok(Box::new(file))
}

/// Runs until the queue is closed and empty.
pub fn write(mut sink: Sink, mut queue: mpsc::Receiver<Record>, dropped: &IntCounter) {
    let (mut batch, mut lines) = (Vec::new(), Vec::new());
    while queue.blocking_recv_many(&mut batch, BATCH) > 0 {
        let count = batch.len();
        lines.clear();
        let written = batch.drain(..).try_for_each(|record| {
            record.write_entry(&mut lines)?;
            lines.write_all(b"\n")
        });
        if written.and_then(|()| sink.write_all(&lines)).is_err() {
            dropped.inc_by(count as u64);
        }
        if count < BATCH {
            std::thread::sleep(GATHER);
        }
    }
}
