//! An application and every process that it starts, run under a
//! [supervisor](super::supervisor).

use std::{
    ffi::{OsStr, OsString},
    fmt::Display,
    io,
    os::{
        fd::OwnedFd,
        unix::{self, process::ExitStatusExt},
    },
    process::ExitStatus,
    time::{Duration, Instant},
};

use quorate_policies::values::Span;
use quorate_sdk::{Fault, Stage};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    process::Command,
    time::timeout,
};

use super::{arguments::expand, supervisor};
use crate::{output::Redact, process_group::ProcessGroup};

/// How long killed processes get to disappear. One that is stuck in the kernel may never do so.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

/// The running processes of one start of the application. Dropping this kills all of them.
pub struct ProcessTree {
    supervisor: ProcessGroup,
    socket: BufReader<UnixStream>,
    program: OsString,
    started: Instant,
}

pub fn not_started(program: &OsStr, error: impl Display) -> Fault {
    let message = format!("cannot start {}: {error}", program.display());
    Fault::new(Stage::Apply, "start_failed", message).crash()
}

impl ProcessTree {
    /// `command` prepares a command in the application's environment, and `redact` removes secrets
    /// from its stderr. `variables` are added to that environment, and filled into `arguments`.
    pub fn start(
        command: impl FnOnce(&str) -> Command,
        program: &OsStr,
        arguments: &[OsString],
        variables: &[(String, OsString)],
        redact: impl Redact,
    ) -> io::Result<Self> {
        let (own, other) = unix::net::UnixStream::pair()?;
        own.set_nonblocking(true)?;
        // This path names the running binary even after an upgrade has replaced its file.
        let mut command = command("/proc/self/exe");
        command.arg0(supervisor::NAME).arg(program);
        command.args(expand(program, arguments, variables));
        command.envs(variables.iter().cloned());
        let stdin = OwnedFd::from(other);
        Ok(Self {
            supervisor: ProcessGroup::spawn_with_stdin(&mut command, stdin.into(), redact)?,
            socket: BufReader::new(UnixStream::from_std(own)?),
            program: program.to_owned(),
            started: Instant::now(),
        })
    }

    /// The id of the process that all others of the tree descend from.
    pub fn supervisor(&self) -> Option<i32> {
        self.supervisor.child.id().map(u32::cast_signed)
    }

    /// Waits until the process that the agent started has ended. Others of the tree may run on.
    /// Returns a sentence with its exit status, or a fault if it could not be started.
    pub async fn end(&mut self) -> Result<String, Fault> {
        let mut line = String::new();
        let _ = self.socket.read_line(&mut line).await;
        let line = line.trim_end();
        let status = match (line.strip_prefix(supervisor::NOT_STARTED), line.parse()) {
            (Some(error), _) => return Err(not_started(&self.program, error)),
            (None, Ok(status)) => ExitStatus::from_raw(status).to_string(),
            (None, Err(_)) => "the death of its supervisor".to_owned(),
        };
        Ok(format!("the application ended with {status}"))
    }

    /// Adds to the sentence from [`Self::end`] how long the application ran.
    pub fn cause_of_exit(&self, ended: &str) -> String {
        let lifetime = Span::from(self.started.elapsed()).whole_secs();
        format!("{ended}, after {lifetime}")
    }

    /// Sends SIGTERM to every process, waits for the last of them, and kills those that are still
    /// there after `limit`.
    pub async fn stop(mut self, limit: Duration) {
        let _ = self.socket.write_all(&[0]).await;
        let stopped = timeout(limit, self.supervisor.child.wait()).await;
        if stopped.is_err() {
            tracing::warn!("killing processes that still run {limit:?} after SIGTERM");
            self.kill().await;
        }
    }

    /// Kills every process, and returns `what_happened` followed by the last of their stderr.
    pub async fn kill_and_explain(mut self, what_happened: &str) -> String {
        self.kill().await;
        self.supervisor.kill_and_explain(what_happened).await
    }

    /// Kills the processes and waits until they are gone, because the next ones may need a lock or
    /// a port that these hold.
    async fn kill(&mut self) {
        let _ = self.socket.shutdown().await;
        let _ = timeout(KILL_TIMEOUT, self.supervisor.child.wait()).await;
    }
}
