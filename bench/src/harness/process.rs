//! A child process that cannot outlive its owner, and whose output is shown when a test fails.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use tempfile::TempDir;

use super::{eventually, until};

const LINES_SHOWN: usize = 20;

pub struct Process {
    name: String,
    command: Command,
    child: Child,
    /// Leads the child's process group, and kills that group when its stdin closes: that is,
    /// when the owner dies, even by `kill -9`.
    warden: Child,
    logs: TempDir,
}

impl Process {
    /// Starts `command`, with its stdout and stderr going to files.
    pub fn spawn(name: &str, mut command: Command) -> Self {
        let warden = Command::new("sh")
            .args(["-c", "trap '' HUP INT TERM; read -r _; kill -9 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("sh starts");
        let logs = TempDir::new().expect("a folder for logs");
        let log = |name| {
            let mut options = File::options();
            let file = options
                .create(true)
                .append(true)
                .open(logs.path().join(name));
            file.expect("a log file")
        };
        command
            .stdin(Stdio::null())
            .stdout(log("stdout"))
            .stderr(log("stderr"))
            .process_group(pid(&warden).as_raw());
        Self {
            name: name.to_owned(),
            child: start(&mut command),
            command,
            warden,
            logs,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Signals the process alone, not its children.
    pub fn signal(&self, signal: Signal) {
        kill(pid(&self.child), signal).expect("the process exists");
    }

    pub fn pause(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Sends SIGKILL to the process alone. Any orphan that it leaves lives until this value is
    /// dropped.
    pub fn kill(&mut self) {
        self.child.kill().expect("the process can be killed");
        self.child.wait().expect("the process can be reaped");
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exit().await
    }

    /// Waits for the process to exit.
    pub async fn exit(&mut self) -> ExitStatus {
        let what = format!("{} to exit", self.name);
        eventually(&what, async || self.exited().ok_or("still running")).await
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the process can be polled")
    }

    /// Kills the process if it still runs, and starts the same command again. The logs go on.
    pub fn restart(&mut self) {
        self.kill();
        self.child = start(&mut self.command);
    }

    /// What the next [`restart`](Self::restart) runs, for adding flags or variables.
    pub fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    pub fn stdout_path(&self) -> PathBuf {
        self.logs.path().join("stdout")
    }

    pub fn stdout(&self) -> String {
        self.log("stdout")
    }

    pub fn stderr(&self) -> String {
        self.log("stderr")
    }

    /// Waits until `text` appears on stdout or stderr.
    pub async fn says(&self, text: &str) {
        let said = async || self.stderr().contains(text) || self.stdout().contains(text);
        until(&format!("{} to say {text:?}", self.name), said).await;
    }

    fn log(&self, name: &str) -> String {
        let bytes = fs::read(self.logs.path().join(name)).expect("the log is readable");
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Errors only mean that there is nothing left to end.
        let _ = killpg(pid(&self.warden), Signal::SIGKILL);
        let _ = (self.child.kill(), self.child.wait(), self.warden.wait());
        if std::thread::panicking() {
            for (stream, shown) in [("stdout", LINES_SHOWN / 6), ("stderr", LINES_SHOWN)] {
                let log = self.log(stream);
                let lines: Vec<_> = log.lines().collect();
                for line in &lines[lines.len().saturating_sub(shown)..] {
                    eprintln!("[{} {stream}] {line}", self.name);
                }
            }
        }
    }
}

fn start(command: &mut Command) -> Child {
    let child = command.spawn();
    child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()))
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}
