//! Runs a child in a process group of its own, which is killed when the agent dies.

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

/// The script of the shell that leads the process group. It kills the group when its stdin closes,
/// which happens however the agent dies. `PR_SET_PDEATHSIG` would miss grandchildren.
const WARDEN: &str = "trap '' HUP INT TERM; read -r _; kill -9 0";
/// How long to wait for the rest of the output. A daemon that a command has left behind may hold
/// the pipes open for ever.
const LAST_OUTPUT: Duration = Duration::from_millis(250);

/// A running child. Dropping it kills the child's whole process group.
pub struct Process {
    pub child: Child,
    warden: Child,
    tail: Arc<Mutex<String>>,
    forwarding: JoinHandle<()>,
}

impl Process {
    pub fn spawn(command: &mut Command, secrets: &Secrets) -> io::Result<Self> {
        Self::spawn_with_stdin(command, Stdio::null(), secrets)
    }

    pub fn spawn_with_stdin(
        command: &mut Command,
        stdin: Stdio,
        secrets: &Secrets,
    ) -> io::Result<Self> {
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
            .stdin(stdin)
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

    /// Lets go of the group without killing it, so that a daemon that the command started lives on.
    pub async fn release(mut self) {
        let _ = self.warden.kill().await;
    }

    /// Kills the group, and returns `what_happened` followed by the last of its stderr.
    pub async fn kill_and_explain(mut self, what_happened: &str) -> String {
        self.kill_group();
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

    fn kill_group(&self) {
        // Until the warden is reaped, its number cannot pass to another group.
        if let Some(group) = self.warden.id() {
            let _ = killpg(Pid::from_raw(group.cast_signed()), Signal::SIGKILL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill_group();
    }
}
