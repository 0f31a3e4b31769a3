//! The units: verified by systemd, then run as it would run them.

use std::{fs, process::Command};

use quorate_bench::{PATIENCE, Process};
use tokio::{net::UnixDatagram, time::timeout};

use super::{Host, assert_serves, certificate::Certificate, read, succeed, token};

fn file(name: &str) -> String {
    read(&format!("deploy/systemd/{name}"))
}

#[tokio::test]
async fn systemd_finds_no_fault_in_the_units() {
    let host = Host::new(&[]);
    let mut verify = host.command(["systemd-analyze", "verify", "--recursive-errors=no"]);
    for name in [
        "quorate.service",
        "quorate-router.service",
        "quorate-agent@.service",
    ] {
        verify.arg(host.write(name, &file(name)));
    }
    assert_eq!(succeed(verify).await, "");
}

struct Unit<'a> {
    host: &'a Host,
    text: String,
}

impl<'a> Unit<'a> {
    fn install(host: &'a Host, name: &str, settings: &str) -> Self {
        host.write(&format!("/etc/quorate/{settings}"), &file(settings));
        let text = file(name).replace("\\\n", "").replace("%i", "checkout");
        Self { host, text }
    }

    fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        let pairs = self.text.lines().filter_map(|line| line.split_once('='));
        pairs.filter_map(move |(name, value)| (name == key).then_some(value))
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.host.command(line.split_whitespace());
        for path in self.values("EnvironmentFile") {
            let variables = fs::read_to_string(self.host.path(path)).unwrap();
            command.envs(variables.lines().filter_map(|line| line.split_once('=')));
        }
        command
    }

    async fn start(&self) -> Process {
        let mut command = self.command(self.values("ExecStart").next().unwrap());
        let socket = self.host.path("notify");
        let manager = UnixDatagram::bind(&socket).unwrap();
        command.env("NOTIFY_SOCKET", socket);
        let process = Process::spawn(self.values("Description").next().unwrap(), command);
        if self.values("Type").eq(["notify"]) {
            let mut message = Vec::new();
            timeout(PATIENCE, manager.recv_buf(&mut message))
                .await
                .unwrap()
                .unwrap();
            assert_eq!(message.trim_ascii(), b"READY=1");
        }
        process
    }

    async fn reload(&self, main: &Process) {
        for line in self.values("ExecReload") {
            succeed(self.command(&line.replace("$MAINPID", &main.id().to_string()))).await;
        }
        main.says("reloaded the settings").await;
    }
}

#[tokio::test]
async fn the_units_start_serve_reload_and_stop() {
    let certificate = Certificate::make().await;
    let server = Host::new(&[8080, 9080]);
    for name in ["tls.crt", "tls.key"] {
        server.write(&format!("/etc/quorate/{name}"), &certificate.text(name));
    }
    let serve_unit = Unit::install(&server, "quorate.service", "quorate.toml");
    let serve = serve_unit.start().await;
    let secret = fs::read_to_string(server.path("/var/lib/quorate/admin.token")).unwrap();
    let admin = certificate.cli(server.port(9080), secret.trim());

    let client = async |ports, role, variables: &str| {
        let host = Host::new(ports)
            .swap("quorate.example.com:9080", server.port(9080))
            .swap("10.0.0.7", "127.0.0.1")
            .swap("REPLACE_ME", token(&admin, role).await);
        host.write("/etc/quorate/ca.crt", &certificate.text("ca.crt"));
        host.write(variables, &file("client.env"));
        host
    };
    let edge = client(&[8081, 9081], "router", "/etc/quorate/router.env").await;
    let router_unit = Unit::install(&edge, "quorate-router.service", "router.toml");
    let router = router_unit.start().await;
    let web = client(&[7001], "instance", "/etc/quorate/checkout.env").await;
    let agent_unit = Unit::install(&web, "quorate-agent@.service", "checkout.toml");
    let agent = agent_unit.start().await;

    assert_serves(&admin, &edge, 8081).await;
    serve_unit.reload(&serve).await;
    router_unit.reload(&router).await;
    for mut process in [agent, router, serve] {
        assert!(process.terminate().await.success());
    }
}
