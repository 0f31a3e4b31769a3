//! The processes of a chaos run, and the breakable links between them.
//!
//! Clients use two routers of their own, so the registry's nodes can die without taking
//! connections along.

use std::{net::SocketAddr, path::Path, process::Command};

use clap::ValueEnum;
use serde::Serialize;

use super::nginx::Origin;
use crate::{
    CONFIG, Cli, EtcdCluster, Fault, FaultProxy, Fleet, Node, Process, etcd_url, free_address,
};

const SERVE: [&str; 5] = ["serve", "--route", CONFIG, "--lease", "2s"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Store {
    /// One registry node on redb.
    Embedded,
    /// Two registry nodes on etcd.
    Etcd,
}

/// The proxies through which one process reaches each registry node.
pub struct Link(Vec<FaultProxy>);

pub struct Router {
    pub node: Node,
    pub link: Link,
    pub log: String,
}

pub struct Member {
    pub process: Process,
    pub link: Link,
    pub listen: SocketAddr,
}

pub struct Rig {
    pub members: Vec<Member>,
    pub routers: Vec<Router>,
    /// The applications that agents only reload.
    pub origins: Vec<Origin>,
    standby: Option<Node>,
    /// The link from each registry node to etcd.
    pub store_links: Vec<Link>,
    pub etcd: Option<EtcdCluster>,
    pub fleet: Fleet,
}

impl Link {
    pub fn inject(&self, fault: Fault) {
        self.0.iter().for_each(|proxy| proxy.inject(fault));
    }

    pub fn heal(&self) {
        self.0.iter().for_each(FaultProxy::heal);
    }

    pub fn suffers(&self, fault: Fault) -> bool {
        self.0.iter().any(|proxy| proxy.fault() == Some(fault))
    }

    pub fn url(&self) -> String {
        self.0
            .iter()
            .map(FaultProxy::url)
            .collect::<Vec<_>>()
            .join(",")
    }
}

/// Members are named `<kind>-<zone>`, and then whatever tells two of those apart.
pub fn zone_of(name: &str) -> &str {
    name.split('-').nth(1).expect("a zone in the name")
}

impl Rig {
    pub async fn start(binary: &Path, store: Store, roster: &[&str]) -> Self {
        let mut rig = Self::registry(Cli::new(binary), store).await;
        for _ in 0..2 {
            let (link, log) = (rig.link().await, rig.fleet.path("access.log"));
            let args = [
                "router",
                "--route",
                CONFIG,
                "--trusted-client",
                "127.0.0.1",
                "--access-log",
                &log,
            ];
            let node = Node::start(&rig.fleet.cli.via(&link.url()), &args).await;
            rig.routers.push(Router { node, link, log });
        }
        for name in roster {
            let member = rig.spawn(name, free_address()).await;
            rig.members.push(member);
        }
        rig.fleet.registered(roster.len()).await;
        rig
    }

    async fn registry(cli: Cli, store: Store) -> Self {
        let (mut nodes, mut store_links, mut etcd) = (Vec::new(), Vec::new(), None);
        if store == Store::Etcd {
            let cluster = etcd.insert(EtcdCluster::start(1, &[]).await);
            for _ in 0..2 {
                let link = FaultProxy::start(cluster.members[0].address).await;
                let url = etcd_url([link.address]);
                nodes.push(Node::start(&cli, &[&SERVE[..], &["--store", &url]].concat()).await);
                store_links.push(Link(vec![link]));
            }
        } else {
            nodes.push(Node::start(&cli, &SERVE).await);
        }
        let urls = nodes.iter().map(Node::url).collect::<Vec<_>>().join(",");
        let cli = cli.via(&urls).with_token(&nodes[0].admin_token());
        Self {
            members: Vec::new(),
            routers: Vec::new(),
            origins: Vec::new(),
            fleet: Fleet::around(nodes.remove(0), cli),
            standby: nodes.pop(),
            store_links,
            etcd,
        }
    }

    pub async fn link(&mut self) -> Link {
        let mut proxies = Vec::new();
        for node in self.nodes() {
            proxies.push(FaultProxy::start(node.admin).await);
        }
        Link(proxies)
    }

    /// Starts an instance of the kind that its name says. It is not one of `members`.
    pub async fn spawn(&mut self, name: &str, listen: SocketAddr) -> Member {
        let link = self.link().await;
        let (cli, fleet) = (self.fleet.cli.via(&link.url()), &self.fleet);
        let (zone, data, address) = (zone_of(name), fleet.path(name), listen.to_string());
        let mut command = cli.command(&["agent", CONFIG, "--name", name, "--zone", zone]);
        command.args(["--listen", &address, "--data-dir", &data]);
        if name.starts_with("exec") {
            command.args(fleet.python_app(name));
        } else if name.starts_with("nginx") {
            let origin = Origin::start(fleet, name);
            command.args(origin.agent_flags());
            self.origins.push(origin);
        } else {
            command = Command::new(std::env::current_exe().expect("this program's path"));
            command.args(["app", name, zone, &address, fleet.journal.path(), &data]);
            command.envs([("QUORATE_URL", &cli.url), ("QUORATE_TOKEN", &cli.token)]);
        }
        let process = Process::spawn(name, command);
        Member {
            process,
            link,
            listen,
        }
    }

    pub fn member(&mut self, name: &str) -> &mut Member {
        let found = self
            .members
            .iter_mut()
            .find(|member| member.process.name() == name);
        found.expect("a member of that name")
    }

    /// The registry's nodes.
    pub fn nodes(&mut self) -> impl Iterator<Item = &mut Node> {
        std::iter::once(&mut self.fleet.serve).chain(&mut self.standby)
    }

    /// Every link, with the name of the process that calls through it.
    pub fn links(&self) -> Vec<(&str, &Link)> {
        let nodes = std::iter::once(&self.fleet.serve).chain(&self.standby);
        let nodes = nodes.map(|node| &node.process).zip(&self.store_links);
        let routers = self
            .routers
            .iter()
            .map(|router| (&router.node.process, &router.link));
        let members = self
            .members
            .iter()
            .map(|member| (&member.process, &member.link));
        let links = nodes.chain(routers).chain(members);
        links
            .map(|(process, link)| (process.name(), link))
            .collect()
    }

    /// Every process, with whether clients' requests pass through it.
    pub fn processes(&mut self) -> Vec<(&mut Process, bool)> {
        let etcd = self.etcd.iter_mut().flat_map(|etcd| &mut etcd.members);
        let nodes = std::iter::once(&mut self.fleet.serve).chain(&mut self.standby);
        let control = etcd
            .map(|member| &mut member.process)
            .chain(nodes.map(|node| &mut node.process));
        let routers = self
            .routers
            .iter_mut()
            .map(|router| &mut router.node.process);
        let data = routers.chain(self.members.iter_mut().map(|member| &mut member.process));
        control
            .map(|process| (process, false))
            .chain(data.map(|process| (process, true)))
            .collect()
    }

    /// Mends every link, and resumes or restarts every process.
    pub fn heal(&mut self) {
        self.links().iter().for_each(|(_, link)| link.heal());
        for (process, _) in self.processes() {
            match process.exited() {
                Some(_) => process.restart(),
                None => process.resume(),
            }
        }
    }
}
