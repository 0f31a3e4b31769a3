//! A running `quorate serve` or `quorate router`, on its own ports and data folder.

use std::{fs, net::SocketAddr, os::unix::fs::FileExt};

use tempfile::TempDir;

use super::{Cli, Process, client, fetch, free_address, get, until};

pub struct Node {
    pub process: Process,
    /// Where clients send requests.
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub data: TempDir,
}

impl Node {
    /// Starts `quorate <args> --data-dir … --listen … --admin …`, without waiting for it.
    pub fn spawn(cli: &Cli, args: &[&str]) -> Self {
        let (listen, admin) = (free_address(), free_address());
        let data = TempDir::new().expect("a data folder");
        let mut command = cli.command(args);
        command.arg("--data-dir").arg(data.path());
        command.args([
            "--listen",
            &listen.to_string(),
            "--admin",
            &admin.to_string(),
        ]);
        Self {
            process: Process::spawn(&format!("{} {}", args[0], listen.port()), command),
            listen,
            admin,
            data,
        }
    }

    /// Starts it and waits until it is ready.
    pub async fn start(cli: &Cli, args: &[&str]) -> Self {
        let mut node = Self::spawn(cli, args);
        node.ready().await;
        node
    }

    /// Waits until `/readyz` answers 200.
    pub async fn ready(&mut self) {
        let url = format!("{}/readyz", self.url());
        until(&url, async || {
            assert_eq!(
                self.process.exited(),
                None,
                "{} exited",
                self.process.name()
            );
            let reply = fetch(client().get(&url)).await;
            reply.is_ok_and(|reply| reply.status == 200)
        })
        .await;
    }

    /// Kills the process if it still runs, starts another on the same ports and data, and waits
    /// until that is ready.
    pub async fn restart(&mut self) {
        self.process.restart();
        self.ready().await;
    }

    /// Flips one bit wherever `text` lies in this node's embedded store, as a failing disk would.
    pub fn damage(&self, text: &str) {
        let path = self.data.path().join("store.redb");
        let bytes = fs::read(&path).expect("the store is readable");
        let file = fs::File::options().write(true).open(path);
        let (file, mut damaged) = (file.expect("the store is writable"), 0);
        for (at, part) in (0..).zip(bytes.windows(text.len())) {
            if part == text.as_bytes() {
                let flipped = file.write_all_at(&[part[0] ^ 1], at);
                flipped.expect("the store is writable");
                damaged += 1;
            }
        }
        assert!(damaged > 0, "{text:?} is not in the store");
    }

    /// Returns the URL of the admin address.
    pub fn url(&self) -> String {
        format!("http://{}", self.admin)
    }

    /// The token that `serve` wrote on its first start.
    pub fn admin_token(&self) -> String {
        let token = fs::read_to_string(self.data.path().join("admin.token"));
        token.expect("admin.token").trim().to_owned()
    }

    /// The sum of the samples of metric `name` whose labels contain each of `labels`, such as
    /// `code="200"`. None if there is no such sample.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        metric(self.admin, name, labels).await
    }
}

/// [`Node::metric`], for any admin address.
pub async fn metric(admin: SocketAddr, name: &str, labels: &[&str]) -> Option<f64> {
    let page = get(admin, "/metrics", &[]).await.body;
    page.lines()
        .filter(|line| line.split(['{', ' ']).next() == Some(name))
        .filter(|line| labels.iter().all(|label| line.contains(label)))
        .filter_map(|line| line.rsplit(' ').next()?.parse().ok())
        .reduce(|sum: f64, sample| sum + sample)
}
