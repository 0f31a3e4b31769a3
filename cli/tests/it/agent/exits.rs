//! Exits of the application and of its workers are counted, and nothing else is.

use std::net::SocketAddr;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use quorate_bench::{CONFIG, Fleet, Process, free_address, get, python, until};
use quorate_policies::{protocol::Exits, values::Generation};

use super::{Host, ends};

/// Answers with its process id once it is old enough to count as a worker. `/helpers` first runs
/// a child and a fork that fail.
const APP: &str = "
import os, subprocess, sys, time
time.sleep(1)
def app(request, start):
    if request['PATH_INFO'] == '/helpers':
        subprocess.run([sys.executable, '-c', 'import time; time.sleep(0.7); exit(1)'])
        if (child := os.fork()) == 0:
            time.sleep(0.7)
            os._exit(1)
        os.waitpid(child, 0)
    start('200 OK', [])
    return [str(os.getpid()).encode()]
";

async fn gunicorn(flags: &[&str]) -> (Host, Process, SocketAddr) {
    let (host, listen) = (Host::new().await, free_address());
    host.write("app.py", APP);
    let (gate, python) = (format!("--listen={listen}"), python());
    let command = [
        &gate,
        "--",
        &python,
        "-m",
        "gunicorn",
        "--no-control-socket",
    ];
    let agent = host.agent(&[&command, flags, &["--bind=127.0.0.1:$PORT", "app:app"]].concat());
    host.registry.activate(&[("app.conf", "")]).await;
    (host, agent, listen)
}

pub fn signal(pid: &str, signal: Signal) {
    kill(Pid::from_raw(pid.parse().unwrap()), signal).unwrap();
}

/// Linux tells the exit status of another's child from version 6.15 on.
fn kernel_tells_status() -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release
        .split(['.', '-'])
        .map(|part| part.parse().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(6), Some(15))
}

impl Host {
    /// Waits until the two counters of generation 1 add up to `total` or more.
    pub(super) async fn exits(&self, total: u64) -> Exits {
        self.registry
            .hears("exits", |report| {
                let ends = &report.status.of(Generation::new(1))?.ends;
                (ends.exits + ends.worker_exits >= total).then(|| ends.clone())
            })
            .await
    }
}

#[tokio::test]
async fn a_worker_that_is_killed_counts_each_time_and_helpers_do_not() {
    let (host, _agent, listen) = gunicorn(&[]).await;
    for round in 1..=2 {
        let worker = get(listen, "/", &[]).await.body;
        assert_eq!(get(listen, "/helpers", &[]).await.body, worker);
        signal(&worker, Signal::SIGKILL);
        let ends = host.exits(round).await;
        let cause = ends.last_exit.unwrap();
        assert!(cause.starts_with(&format!("worker {worker} ")), "{cause}");
        assert_eq!(ends.exits + ends.worker_exits, round);
        if kernel_tells_status() {
            assert!(ends.exits == round && cause.contains("SIGKILL"), "{cause}");
        }
    }
}

#[tokio::test]
async fn a_recycled_worker_is_no_crash() {
    let (host, _agent, listen) = gunicorn(&["--max-requests=2"]).await;
    let recycled = get(listen, "/", &[]).await.body;
    get(listen, "/", &[]).await;
    ends(&recycled).await;
    let last = get(listen, "/", &[]).await.body;
    assert_ne!(last, recycled);
    // Exits are reported in order, so the recycling has been judged when this one shows.
    signal(&last, Signal::SIGKILL);
    let ends = host.exits(if kernel_tells_status() { 1 } else { 2 }).await;
    assert!(ends.last_exit.unwrap().contains(&last));
    if kernel_tells_status() {
        assert_eq!((ends.exits, ends.worker_exits), (1, 0));
    }
}

#[tokio::test]
async fn a_later_crash_shows_in_status_instances_metrics_and_the_audit_log() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let (admin, pid) = (free_address(), fleet.path("pid"));
    let (app, flag) = (fleet.python_app("web-1"), format!("--admin={admin}"));
    let noting = [
        &flag,
        "--",
        "sh",
        "-c",
        r#"echo $$ > "$0"; exec "$@""#,
        &pid,
    ];
    let app = app.each_ref().map(String::as_str);
    let _agent = fleet.agent("web-1", "a", &[&noting, &app[1..]].concat());
    fleet.activate(&fleet.app_bundle("v1")).await;
    signal(
        std::fs::read_to_string(&pid).unwrap().trim(),
        Signal::SIGKILL,
    );
    let shows = async |command: &[&str], text: &str| {
        until(text, async || fleet.cli.ok(command).await.contains(text)).await;
    };
    shows(&["instances", CONFIG], "1 HEALTHY_ACKED (1 exit)").await;
    shows(
        &["instances", CONFIG, "web-1"],
        "app_exited at health: the application ended with signal: 9",
    )
    .await;
    shows(
        &["status", CONFIG],
        "generation 1: 1 exit on 1 instance; web-1: the application ended",
    )
    .await;
    shows(&["history", CONFIG, "--events"], "app_exited").await;
    let page = get(admin, "/metrics", &[]).await.body;
    assert!(
        page.contains("quorate_agent_app_exits_total{generation=\"1\"} 1\n"),
        "{page}"
    );
    let page = get(fleet.serve.admin, "/metrics", &[]).await.body;
    assert!(
        page.contains("quorate_app_exits{config=\"checkout\",generation=\"1\"} 1\n"),
        "{page}"
    );
}

#[tokio::test]
async fn reload_mode_counts_the_workers_and_the_master_of_a_program_that_it_did_not_start() {
    let (host, upstream) = (Host::new().await, free_address());
    host.write("app.py", APP);
    let mut command = std::process::Command::new(python());
    command.args(["-m", "gunicorn", "--no-control-socket", "app:app"]);
    command
        .arg(format!("--bind={upstream}"))
        .current_dir(host.folder.path());
    let mut master = Process::spawn("gunicorn", command);
    let flag = format!("--upstream={upstream}");
    let _agent = host.agent(&[&flag, "--reload=true", "--proof-by-exit-code"]);
    host.registry.activate(&[("app.conf", "")]).await;
    let worker = get(upstream, "/helpers", &[]).await.body;
    signal(&worker, Signal::SIGKILL);
    assert!(host.exits(1).await.last_exit.unwrap().contains(&worker));
    master.kill();
    let cause = host.exits(2).await.last_exit.unwrap();
    assert!(cause.contains(&format!("({})", master.id())), "{cause}");
}
