//! A real etcd cluster on free ports. `QUORATE_TEST_ETCD` names another binary than `etcd`.

use std::{net::SocketAddr, process::Command};

use etcd_client::{Client, GetOptions};
use tempfile::TempDir;

use super::{Process, client, fetch, free_address, until};

pub struct EtcdCluster {
    pub members: Vec<EtcdMember>,
}

pub struct EtcdMember {
    pub process: Process,
    /// Where clients connect.
    pub address: SocketAddr,
    /// Where `/health` is served. It speaks plain HTTP even if clients must use TLS.
    health: SocketAddr,
    _data: TempDir,
}

impl EtcdCluster {
    /// Starts `size` members with `flags` and waits for their quorum. With `--cert-file` among the
    /// flags, clients connect by TLS.
    pub async fn start(size: usize, flags: &[&str]) -> Self {
        let peers: Vec<_> = (0..size).map(|_| free_address()).collect();
        let named = |peer: &SocketAddr| format!("{}=http://{peer}", peer.port());
        let cluster = peers.iter().map(named).collect::<Vec<_>>().join(",");
        let spawn = |peer| EtcdMember::spawn(peer, &cluster, flags);
        let cluster = Self {
            members: peers.into_iter().map(spawn).collect(),
        };
        cluster.healthy().await;
        cluster
    }

    /// Waits until every member sees a quorum.
    pub async fn healthy(&self) {
        for member in &self.members {
            let url = format!("http://{}/health", member.health);
            until("etcd to be healthy", async || {
                let reply = fetch(client().get(&url)).await;
                reply.is_ok_and(|reply| reply.status == 200)
            })
            .await;
        }
    }

    /// Connects to the first member, without TLS or a user.
    pub async fn client(&self) -> Client {
        let connected = Client::connect([self.members[0].address.to_string()], None).await;
        connected.expect("etcd answers")
    }

    /// Flips one bit in each value that holds `text`, which compression must have left readable.
    pub async fn damage(&self, text: &str) {
        let (mut client, mut damaged) = (self.client().await, 0);
        let everything = Some(GetOptions::new().with_all_keys());
        let mut reader = client.kv_client().max_decoding_message_size(usize::MAX);
        let stored = reader.get("", everything).await.expect("etcd answers");
        for entry in stored.kvs() {
            let mut value = entry.value().to_vec();
            if let Some(at) = value
                .windows(text.len())
                .position(|part| part == text.as_bytes())
            {
                value[at] ^= 1;
                let written = client.put(entry.key(), value, None).await;
                written.expect("etcd takes writes");
                damaged += 1;
            }
        }
        assert!(damaged > 0, "{text:?} is not in etcd");
    }

    /// Restarts every member with a quota of `bytes`.
    pub async fn set_quota(&mut self, bytes: u64) {
        for member in &mut self.members {
            let flag = format!("--quota-backend-bytes={bytes}");
            member.process.command().arg(flag);
            member.process.restart();
        }
        self.healthy().await;
    }

    /// Returns the cluster's URL for `--store`.
    pub fn url(&self) -> String {
        etcd_url(self.members.iter().map(|member| member.address))
    }
}

/// Returns the URL for `--store` that names these members, or proxies in front of them.
pub fn etcd_url(addresses: impl IntoIterator<Item = SocketAddr>) -> String {
    let addresses: Vec<_> = addresses.into_iter().map(|at| at.to_string()).collect();
    format!("etcd://{}", addresses.join(","))
}

impl EtcdMember {
    fn spawn(peer: SocketAddr, cluster: &str, flags: &[&str]) -> Self {
        let (address, health) = (free_address(), free_address());
        let data = TempDir::new().expect("a data folder");
        let secure = flags.contains(&"--cert-file");
        let clients = format!("http{}://{address}", if secure { "s" } else { "" });
        let program = std::env::var_os("QUORATE_TEST_ETCD");
        let mut command = Command::new(program.unwrap_or("etcd".into()));
        command.arg("--data-dir").arg(data.path().join("etcd"));
        command.args([
            format!("--name={}", peer.port()),
            format!("--initial-cluster={cluster}"),
            format!("--listen-peer-urls=http://{peer}"),
            format!("--initial-advertise-peer-urls=http://{peer}"),
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-metrics-urls=http://{health}"),
        ]);
        command.args(flags);
        Self {
            process: Process::spawn(&format!("etcd {}", address.port()), command),
            address,
            health,
            _data: data,
        }
    }
}
