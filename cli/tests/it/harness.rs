//! The other tests rely on the harness to leave no process behind.

use std::{fs, process::Command};

use quorate_bench::{Process, until};

#[tokio::test]
async fn dropping_a_process_ends_its_children_too() {
    let mut command = Command::new("sh");
    command.args(["-c", "sleep 600 & echo $!; wait"]);
    let process = Process::spawn("sh", command);
    process.says("\n").await;
    let child = format!("/proc/{}/cmdline", process.stdout().trim());
    let runs = || fs::read(&child).is_ok_and(|cmdline| !cmdline.is_empty());
    until("the child to start", async || runs()).await;
    drop(process);
    until("the child to end", async || !runs()).await;
}
