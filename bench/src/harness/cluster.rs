//! Three registry nodes on three etcd members, with a breakable link from each node to each member.

use std::path::PathBuf;

use super::{
    CONFIG, Cli, EtcdCluster, Fault, FaultProxy, Fleet, Node, etcd_url, eventually, until,
};

const SIZE: usize = 3;

pub struct Cluster {
    /// Nodes 1 and 2. Node 0 is `fleet.serve`.
    others: Vec<Node>,
    /// `links[node][member]` lies between that registry node and that etcd member.
    links: Vec<Vec<FaultProxy>>,
    pub etcd: EtcdCluster,
    /// The fleet around node 0. Its `cli` has the URL of every node.
    pub fleet: Fleet,
}

impl Cluster {
    /// Node 0 starts first, and so leads. Each gets `flags`.
    pub async fn start(binary: impl Into<PathBuf>, flags: &[&str]) -> Self {
        let (cli, etcd) = (Cli::new(binary), EtcdCluster::start(SIZE, &[]).await);
        let (mut nodes, mut links) = (Vec::new(), Vec::new());
        for _ in 0..SIZE {
            let proxies = etcd
                .members
                .iter()
                .map(|member| FaultProxy::start(member.address));
            let proxies = futures::future::join_all(proxies).await;
            let store = etcd_url(proxies.iter().map(|proxy| proxy.address));
            let args = [&["serve", "--route", CONFIG, "--store", &store], flags].concat();
            nodes.push(Node::start(&cli, &args).await);
            links.push(proxies);
        }
        let urls: Vec<_> = nodes.iter().map(Node::url).collect();
        let cli = cli.via(&urls.join(",")).with_token(&nodes[0].admin_token());
        let fleet = Fleet::around(nodes.remove(0), cli);
        Self {
            others: nodes,
            links,
            etcd,
            fleet,
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        std::iter::once(&self.fleet.serve).chain(&self.others)
    }

    pub fn node(&mut self, number: usize) -> &mut Node {
        match number.checked_sub(1) {
            Some(other) => &mut self.others[other],
            None => &mut self.fleet.serve,
        }
    }

    /// Waits until exactly one node says that it leads. They must all be running.
    pub async fn leader(&self) -> usize {
        eventually("one leader", async || {
            let mut leaders = Vec::new();
            for (number, node) in self.nodes().enumerate() {
                if node.metric("quorate_registry_leader", &[]).await == Some(1.0) {
                    leaders.push(number);
                }
            }
            <[usize; 1]>::try_from(leaders).map(|[leader]| leader)
        })
        .await
    }

    /// Breaks a node's links to etcd.
    pub fn inject(&self, node: usize, fault: Fault) {
        self.links[node].iter().for_each(|link| link.inject(fault));
    }

    /// Advances a canary so that etcd's reply to the promotion is lost, and those to the leader's
    /// first attempts to find out. Returns once status shows that, and an attempt hangs.
    pub async fn promote_unknown(&self) {
        let leader = self.leader().await;
        self.inject(leader, Fault::MuteNext("archive/receipt/"));
        // It is not answered if the promotion shares its commit.
        let _advance = self
            .fleet
            .cli
            .spawn(&["advance", CONFIG, "--reason", "scripted"]);
        let sprung = async || self.links[leader].iter().any(|link| link.fault().is_none());
        until("the promotion to leave for etcd", sprung).await;
        self.inject(leader, Fault::MuteNext("/revision"));
        self.fleet.rollout_is("PROMOTION_UNKNOWN").await;
        until("the leader to ask etcd what happened", sprung).await;
    }

    pub fn heal(&self) {
        self.links.iter().flatten().for_each(FaultProxy::heal);
    }
}
