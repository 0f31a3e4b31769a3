//! Child processes that cannot outlive the agent.

use std::{
    io,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use parking_lot::Mutex;
use quorate_sdk::Secrets;
use tokio::{
    process::{Child, Command},
    task::JoinHandle,
};

use crate::output::{Lines, forward};

/// Leads the process group, and kills it when stdin closes: that is, when the agent dies, by
/// whatever signal. `PR_SET_PDEATHSIG` would miss grandchildren.
const WARDEN: &str = "trap '' HUP INT TERM; read -r _; kill -9 0";
/// A daemon that a command left behind may hold its pipes open for ever.
const LAST_OUTPUT: Duration = Duration::from_millis(250);

/// Dropping it kills the process and all that it started.
pub struct Process {
    pub child: Child,
    warden: Child,
    tail: Arc<Mutex<String>>,
    forwarding: JoinHandle<()>,
}

impl Process {
    pub fn spawn(command: &mut Command, secrets: &Secrets) -> io::Result<Self> {
        let warden = Command::new("/bin/sh")
            .args(["-c", WARDEN])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let group = warden.id().ok_or(io::ErrorKind::NotFound)?.cast_signed();
        let mut child = command
            .stdin(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(group)
            .spawn()?;
        let stderr = child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let tail = Arc::default();
        let forwarding = tokio::spawn(forward(stderr, secrets.clone(), Arc::clone(&tail)));
        Ok(Self {
            child,
            warden,
            tail,
            forwarding,
        })
    }

    /// Asks the group to end, and kills what is left of it after `patience`.
    pub async fn stop(mut self, patience: Duration) {
        self.signal(Signal::SIGTERM);
        let _ = tokio::time::timeout(patience, self.child.wait()).await;
        self.signal(Signal::SIGKILL);
        // Its successor may need what it held.
        let _ = self.child.wait().await;
    }

    /// Lets whatever the process started live on.
    pub async fn release(mut self) {
        let _ = self.warden.kill().await;
    }

    /// Kills the group, and returns `what_happened` followed by the last of its stderr.
    pub async fn kill_and_explain(mut self, what_happened: &str) -> String {
        self.signal(Signal::SIGKILL);
        let _ = tokio::time::timeout(LAST_OUTPUT, &mut self.forwarding).await;
        match self.tail.lock().trim() {
            "" => what_happened.to_owned(),
            tail => format!("{what_happened}; stderr: {tail}"),
        }
    }

    /// Waits for the exit, and says whether stdout, which must be piped, contained `text`.
    pub async fn finish(&mut self, text: &str) -> io::Result<(ExitStatus, bool)> {
        let mut stdout = Lines::new(self.child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let mut found = false;
        let mut scan = async || {
            while let Some(line) = stdout.next().await {
                found |= line.contains(text);
            }
        };
        let status = tokio::select! {
            () = scan() => self.child.wait().await?,
            status = self.child.wait() => status?,
        };
        let _ = tokio::time::timeout(LAST_OUTPUT, scan()).await;
        Ok((status, found))
    }

    fn signal(&self, signal: Signal) {
        // Until the warden is reaped, its number cannot pass to another group.
        if let Some(group) = self.warden.id() {
            let _ = killpg(Pid::from_raw(group.cast_signed()), signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}
