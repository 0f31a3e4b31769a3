//! A real etcd cluster on free ports.

use std::{net::SocketAddr, process::Command};

use tempfile::TempDir;

use super::{Process, client, fetch, free_address, until};

pub struct EtcdCluster {
    pub members: Vec<EtcdMember>,
}

pub struct EtcdMember {
    pub process: Process,
    /// Where clients connect.
    pub address: SocketAddr,
    /// Plain HTTP, whatever the clients speak.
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

    /// What `--store` takes.
    pub fn url(&self) -> String {
        etcd_url(self.members.iter().map(|member| member.address))
    }
}

/// What `--store` takes, for members or for proxies in front of them.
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
        let mut command = Command::new("etcd");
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
