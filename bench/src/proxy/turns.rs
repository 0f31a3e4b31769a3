//! Lets servers under load take short turns on their core, by stopping all but one.
//!
//! A shared host's speed can halve within seconds. Turns this short give every server the same share
//! of each phase, and are still long enough to warm its caches.

use std::{convert::Infallible, time::Duration};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::server::Server;
use crate::Process;

const TURN: Duration = Duration::from_millis(100);

/// The processes of each server. All of them run again once this is dropped.
struct Stopped(Vec<Vec<u32>>);

/// Goes on until it is dropped.
pub async fn rotate(servers: impl Iterator<Item = &Server>) -> Infallible {
    let pids = |server: &Server| server.processes().flat_map(Process::with_workers).collect();
    let stopped = Stopped(servers.map(pids).collect());
    signal(&stopped.0.concat(), Signal::SIGSTOP);
    loop {
        for server in &stopped.0 {
            signal(server, Signal::SIGCONT);
            tokio::time::sleep(TURN).await;
            signal(server, Signal::SIGSTOP);
        }
    }
}

fn signal(pids: &[u32], signal: Signal) {
    for pid in pids {
        // A server that has died fails its run.
        let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        signal(&self.0.concat(), Signal::SIGCONT);
    }
}
