//! `quorate agent`, in both modes.

mod exec;
mod exits;
mod files;
mod nginx;
mod options;
mod predecessor;
mod programs;
mod recipes;
mod reload;

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use quorate_bench::{CONFIG, Process, eventually, until};
use tempfile::TempDir;

use crate::instances::scripted::Scripted;

/// A machine for an agent: commands run in its folder, and the agent's data lies in `data` there.
struct Host {
    registry: Scripted,
    folder: TempDir,
}

impl Host {
    async fn new() -> Self {
        Self {
            registry: Scripted::start().await,
            folder: open_folder(),
        }
    }

    fn command(&self, rest: &[&str]) -> Command {
        let fixed = [
            "agent",
            CONFIG,
            "--name=web-1",
            "--data-dir=data",
            "--health-interval=50ms",
        ];
        let mut command = self.registry.cli.command(&[&fixed, rest].concat());
        command.current_dir(self.folder.path());
        command
    }

    fn agent(&self, rest: &[&str]) -> Process {
        Process::spawn("agent", self.command(rest))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Waits for a file to hold at least a whole line.
    async fn read(&self, name: &str) -> String {
        let read = async || {
            fs::read_to_string(self.path(name))
                .ok()
                .filter(|text| text.ends_with('\n'))
                .ok_or("nothing")
        };
        eventually(name, read).await.trim_end().to_owned()
    }
}

/// Others may enter it, as nginx's workers must.
fn open_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    folder
}

/// A zombie has no command line.
fn is_running(pid: &str) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty())
}

async fn ends(pid: &str) {
    until(&format!("process {pid} to end"), async || !is_running(pid)).await;
}
