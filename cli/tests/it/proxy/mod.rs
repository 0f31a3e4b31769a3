//! The router and the gate as a reverse proxy, seen from outside. Nothing here knows their insides.

mod failures;
mod fence;
mod framing;
mod gate;
mod headers;
mod hops;
mod isolation;
mod lifecycle;
mod limits;
mod peers;
pub mod raw;
mod streams;
mod tls;

use std::net::SocketAddr;

use quorate_bench::{Agent, Fleet, Puppet};
use serde_json::json;

use self::raw::{Link, Message, Origin};

/// How requests reach the origin.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Way {
    /// The origin echoes the stamp itself.
    Router,
    RouterAndGate,
}

const WAYS: [Way; 2] = [Way::Router, Way::RouterAndGate];

/// `serve`, routing to one origin that holds generation 1.
pub struct Rig {
    gate: Option<Agent>,
    _puppet: Option<Puppet>,
    pub fleet: Fleet,
    pub settings: SettingsFile,
}

/// Starts `serve` with one route, given what `settings` say before it and `route` inside it.
pub async fn serve(settings: &str, route: &str) -> (Fleet, SettingsFile) {
    let file = SettingsFile(tempfile::NamedTempFile::new().unwrap().into_temp_path());
    file.write(settings, route);
    (
        Fleet::start(crate::QUORATE, &["--settings", file.path()]).await,
        file,
    )
}

pub struct SettingsFile(tempfile::TempPath);

impl SettingsFile {
    pub fn path(&self) -> &str {
        self.0.to_str().unwrap()
    }

    pub fn write(&self, settings: &str, route: &str) {
        std::fs::write(&self.0, settings_text(settings, route)).unwrap();
    }
}

fn settings_text(settings: &str, route: &str) -> String {
    format!("{settings}\n[[route]]\nconfig = \"checkout\"\n{route}\n")
}

impl Rig {
    pub async fn start(way: Way, origin: impl ToString) -> Self {
        Self::with(way, origin, "", "").await
    }

    pub async fn with(way: Way, origin: impl ToString, settings: &str, route: &str) -> Self {
        Self::with_gate(way, origin, settings, route, &[]).await
    }

    async fn with_gate(
        way: Way,
        origin: impl ToString,
        settings: &str,
        route: &str,
        gate_flags: &[&str],
    ) -> Self {
        eprintln!("through the {way:?}");
        let (origin, (fleet, settings)) = (origin.to_string(), serve(settings, route).await);
        let adopt = [
            "--upstream",
            &origin,
            "--reload",
            "true",
            "--proof-by-exit-code",
        ];
        let gate = (way == Way::RouterAndGate)
            .then(|| fleet.agent("web-1", "a", &[&adopt, gate_flags].concat()));
        let puppet = (way == Way::Router)
            .then(|| Puppet::start(&fleet.cli, "web-1", json!({ "address": origin })));
        fleet.activate(&fleet.app_bundle("one")).await;
        Self {
            gate,
            _puppet: puppet,
            fleet,
            settings,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.fleet.serve.listen
    }

    pub fn connect(&self) -> Link {
        Link::connect(self.address())
    }

    /// One request, as written, on a new connection.
    pub fn ask(&self, request: &str) -> Message {
        self.connect().ask(request)
    }

    /// A `GET` with more header lines.
    pub fn get(&self, path: &str, lines: &str) -> Message {
        self.connect().get(path, lines)
    }

    /// The sum of a metric's series.
    async fn total(&self, name: &str) -> Option<f64> {
        self.fleet.serve.metric(name, &[]).await
    }

    /// The most memory that the router or the gate has had, in MiB.
    fn peak_memory(&self) -> u64 {
        let gate = self.gate.iter().map(|gate| &gate.process);
        let peak = |process: &quorate_bench::Process| {
            let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
            let line = status
                .lines()
                .find(|line| line.starts_with("VmHWM"))
                .unwrap();
            line.split_whitespace()
                .nth(1)
                .unwrap()
                .parse::<u64>()
                .unwrap()
                / 1024
        };
        gate.chain([&self.fleet.serve.process])
            .map(peak)
            .max()
            .unwrap()
    }
}

/// Runs `check` against `origin`, once each way.
async fn both_ways(origin: &Origin, check: impl AsyncFn(&Rig)) {
    for way in WAYS {
        check(&Rig::start(way, origin.address).await).await;
    }
}

/// Runs a client that we did not write, which must succeed, and returns what it printed.
fn run(program: &str, args: &[&str]) -> String {
    let output = std::process::Command::new(program)
        .args(args)
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{program} {args:?}: {errors}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn curl(args: &[&str]) -> String {
    run(
        "curl",
        &[&["-sS", "--noproxy", "*", "--max-time", "120"], args].concat(),
    )
}
