//! SIGTERM and Ctrl-C, for commands that have something to finish or remove before they exit.

use std::io;

use anyhow::{Result, bail};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::Unfinished;

/// Catches SIGTERM and SIGINT. Once this has been created, they no longer kill the process.
pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// Turns a stop signal into an error. That drops `work`, which removes its temporary files.
pub async fn interruptible<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut stop = StopSignals::catch()?;
    tokio::select! {
        done = work => done,
        () = stop.next() => bail!(Unfinished::Interrupted),
    }
}
