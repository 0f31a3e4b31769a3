//! Who honours `HTTPS_PROXY` and `NO_PROXY`. The proxy here tunnels to one server on loopback,
//! whatever host it is asked for.

use std::{
    net::SocketAddr,
    process::Command,
    sync::{Arc, Mutex},
};

use quorate_bench::{CONFIG, Cli, Fleet, Node, Process, free_address, until};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::QUORATE;

struct Proxy {
    url: String,
    /// The header of each request that it got.
    requests: Arc<Mutex<Vec<String>>>,
    _task: JoinSet<()>,
}

impl Proxy {
    async fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind(free_address()).await.unwrap();
        let url = format!("http://user:word@{}", listener.local_addr().unwrap());
        let (requests, mut task) = (Arc::<Mutex<Vec<String>>>::default(), JoinSet::new());
        let log = requests.clone();
        task.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(tunnel(client, server, log.clone()));
            }
        });
        Self {
            url,
            requests,
            _task: task,
        }
    }

    fn take(&self) -> String {
        std::mem::take(&mut *self.requests.lock().unwrap()).concat()
    }

    /// Makes `command` find this proxy in its environment, with `exceptions` as `NO_PROXY`.
    fn name_in(&self, command: &mut Command, exceptions: &str) {
        command.env_remove("no_proxy").env("NO_PROXY", exceptions);
        command
            .env("HTTPS_PROXY", &self.url)
            .env("HTTP_PROXY", &self.url);
    }

    fn spawn(&self, mut command: Command, exceptions: &str) -> Process {
        self.name_in(&mut command, exceptions);
        Process::spawn("quorate", command)
    }
}

async fn tunnel(
    client: TcpStream,
    server: SocketAddr,
    log: Arc<Mutex<Vec<String>>>,
) -> std::io::Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head).await? > 2 {}
    log.lock().unwrap().push(head);
    let mut server = TcpStream::connect(server).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// A host other than this one, whose name is too long for DNS: no lookup of it leaves the process.
fn elsewhere() -> String {
    format!("{}.invalid", "a".repeat(64))
}

#[tokio::test]
async fn a_command_reaches_an_https_registry_through_the_proxy_which_sees_no_token() {
    let folder = tempfile::tempdir().unwrap();
    let names = ["registry.invalid", "127.0.0.1"].map(str::to_owned);
    let issued = rcgen::generate_simple_self_signed(names).unwrap();
    let [cert, key] = ["crt", "key"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&cert, issued.cert.pem()).unwrap();
    std::fs::write(&key, issued.signing_key.serialize_pem()).unwrap();
    let flags = ["serve", "--admin-cert", &cert, "--admin-key", &key];
    let node = Node::spawn(&Cli::new(QUORATE), &flags);
    node.process.says("routing on").await;
    let proxy = Proxy::start(node.admin).await;
    let list = async |url: &str| {
        let cli = Cli::new(QUORATE).via(url).with_token(&node.admin_token());
        let mut process = proxy.spawn(cli.command(&["token", "list", "--registry-ca", &cert]), "");
        assert!(process.exit().await.success(), "{}", process.stderr());
        proxy.take()
    };

    let seen = list("https://registry.invalid").await;
    assert!(seen.starts_with("CONNECT registry.invalid:443"), "{seen}");
    assert!(
        seen.contains("Basic dXNlcjp3b3Jk") && !seen.contains("Bearer"),
        "{seen}"
    );
    assert_eq!(list(&format!("https://{}", node.admin)).await, "");
}

#[tokio::test]
async fn exceptions_clear_text_agents_and_routers_bypass_the_proxy() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let proxy = Proxy::start(fleet.serve.admin).await;
    let remote = fleet.cli.via(&format!("https://{}", elsewhere()));
    let clear = fleet.cli.via(&format!("http://{}", elsewhere()));
    for (cli, exceptions, is_proxied) in [
        (&remote, "other.invalid", true),
        (&remote, "other.invalid, .invalid", false),
        (&remote, "*", false),
        (&clear, "", false),
    ] {
        let command = cli.command(&["status", CONFIG, "--allow-cleartext"]);
        assert!(!proxy.spawn(command, exceptions).exit().await.success());
        assert_eq!(
            proxy.take().contains(&elsewhere()),
            is_proxied,
            "{exceptions}"
        );
    }

    let (listen, admin) = (free_address(), free_address());
    for line in [
        format!("agent {CONFIG} --name web-1 -- true"),
        format!("router --route {CONFIG} --listen {listen} --admin {admin}"),
    ] {
        let data = fleet.path("data");
        let mut args: Vec<_> = line.split(' ').collect();
        args.splice(1..1, ["--data-dir", &data]);
        let process = proxy.spawn(remote.command(&args), "");
        process.says("cannot reach the registry").await;
        assert_eq!(proxy.take(), "", "{line}");
    }

    let mut command = remote.command(&["status", CONFIG]);
    proxy.name_in(&mut command, "");
    command.env("HTTPS_PROXY", "socks5://user:word@127.0.0.1");
    let error = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(
        error.contains("HTTPS_PROXY is not") && !error.contains("word"),
        "{error}"
    );
}

#[tokio::test]
async fn the_webhook_goes_through_the_proxy() {
    let webhook = format!("https://{}/hook", elsewhere());
    let mut fleet = Fleet::start(QUORATE, &["--webhook", &webhook]).await;
    let proxy = Proxy::start(fleet.serve.admin).await;
    proxy.name_in(fleet.serve.process.command(), "");
    fleet.serve.restart().await;
    fleet
        .cli
        .ok(&["publish", CONFIG, &fleet.app_bundle("v1")])
        .await;
    let asked = async || {
        proxy
            .take()
            .starts_with(&format!("CONNECT {}:443", elsewhere()))
    };
    until("the webhook's call", asked).await;
}
