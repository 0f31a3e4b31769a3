//! A contender that is running: quorate's router, its gate, or a peer.

use std::{any::Any, fmt::Write, net::SocketAddr, path::Path, time::Duration};

use anyhow::Result;

use super::{
    canary::Canary,
    origin::{self, Origin},
    workload::Workload,
};
use crate::{Agent, CONFIG, Fleet, MANUAL_PLAN, Process, free_address};

/// The size of the fleet behind quorate's router.
#[derive(Clone, Copy)]
pub struct Size {
    pub instances: usize,
    pub routes: usize,
}

pub struct Server {
    pub process: Process,
    /// A second proxy behind the first, whose cost counts too.
    pub inner: Option<Process>,
    pub address: SocketAddr,
    /// The hosts that requests are spread over.
    pub hosts: usize,
    /// What a router would have added, for a server that stands behind one.
    pub stamp: Vec<String>,
    pub canary: Option<Canary>,
    /// Folders and processes that must last as long as it does.
    _support: Box<dyn Any>,
}

impl Server {
    pub fn new(process: Process, address: SocketAddr, support: impl Any) -> Self {
        Self {
            process,
            inner: None,
            address,
            hosts: 1,
            stamp: Vec::new(),
            canary: None,
            _support: Box::new(support),
        }
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        [&self.process].into_iter().chain(&self.inner)
    }

    /// Workers count, but the application that an agent has started does not.
    pub fn cpu_time(&self) -> Duration {
        self.processes().map(Process::cpu_time_with_workers).sum()
    }

    pub async fn router(quorate: &Path, origin: &Origin, workload: Workload, size: Size) -> Self {
        let instances = origin.addresses_for(workload).iter().copied();
        let instances = instances.cycle().take(size.instances);
        let canary = Canary::start(quorate, instances.collect()).await;
        let (fleet, pem, tls) = (&canary.fleet, &origin.pem, free_address());
        let mut settings = format!("threads = {}\n", workload.threads());
        if workload == Workload::Logged {
            settings += "access_log = 'access.log'\n";
        }
        let certificates = format!("[{{ cert = '{pem}', key = '{pem}' }}]");
        settings += &format!("tls = {{ listen = '{tls}', certificates = {certificates} }}\n");
        for route in 0..size.routes {
            let host = format!("shop-{route}.example.com");
            let _ = writeln!(settings, "[[route]]\nconfig = '{CONFIG}'\nhost = '{host}'");
        }
        let settings = fleet.file("router.toml", &settings);
        let router = fleet.router(&["--settings", &settings]).await;
        let address = if workload.is_secure() {
            tls
        } else {
            router.listen
        };
        Self {
            hosts: size.routes,
            canary: Some(canary),
            ..Self::new(router.process, address, router.data)
        }
    }

    pub async fn gate(quorate: &Path, origin: &Origin) -> Self {
        let (fleet, agent) = agent(quorate, origin).await;
        let digest = fleet.status().await["active"]["digest"].take();
        Self {
            stamp: stamp(digest.as_str().expect("a digest")),
            ..Self::new(agent.process, agent.listen, fleet)
        }
    }

    /// A router in front of an agent that runs a candidate beside the active generation.
    pub async fn chain(quorate: &Path, origin: &Origin) -> Self {
        let (fleet, agent) = agent(quorate, origin).await;
        fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
        fleet.rollout_is("CANARY").await;
        let settings = format!("threads = 1\n[[route]]\nconfig = '{CONFIG}'\n");
        let settings = fleet.file("router.toml", &settings);
        let router = fleet.router(&["--settings", &settings]).await;
        Self {
            inner: Some(agent.process),
            ..Self::new(router.process, router.listen, (router.data, fleet))
        }
    }

    pub async fn direct() -> Result<Self> {
        let origin = Origin::start().await?;
        Ok(Self {
            stamp: stamp(&origin::digest(1)),
            ..Self::new(origin.process, origin.addresses[0], origin.folder)
        })
    }
}

/// An agent in exec mode, whose application is another origin.
async fn agent(quorate: &Path, origin: &Origin) -> (Fleet, Agent) {
    let fleet = Fleet::start(quorate, &[]).await;
    let text = origin::configuration(origin.folder.path(), "listen 127.0.0.1:PORT;");
    let template = fleet.file("app.conf", &text);
    let app = r#"sed "s/PORT/$PORT/" "$0" > "$0.$PORT" && exec nginx -e stderr -c "$0.$PORT""#;
    let agent = fleet.agent("web", "a", &["--", "sh", "-c", app, &template]);
    fleet.registered(1).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    (fleet, agent)
}

fn stamp(digest: &str) -> Vec<String> {
    vec![
        "X-Config-Generation: 1".to_owned(),
        format!("X-Config-Digest: {digest}"),
        "X-Config-Instance: web".to_owned(),
    ]
}
