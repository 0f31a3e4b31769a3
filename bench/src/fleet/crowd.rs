//! One `quorate serve` and many SDK instances in this process, each on its own connection.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use quorate_policies::{
    releases::{FileEntry, Listing, Publish},
    values::{Digest, Generation, from_toml},
};
use quorate_sdk::{Client, ClientSettings, Instance, Profile, Settings};

use super::{config, converge::Contender};
use crate::{CONFIG, Cli, Fleet, PATIENCE, Process, free_address, until};

/// Promotes as soon as every instance has acknowledged.
pub const PLAN: &str = r#"
guard = "0s"
stage = []
quorum = { zone = "100%", health_window = "0s" }
budget = { min_requests = 0 }
"#;
const FILE: &str = "app.txt";
const STARTING_AT_ONCE: usize = 250;
/// How many instances are watched for the pointer. Asking the registry would add to its load.
const WATCHED: usize = 100;
/// The registry has settled when it takes under a fifth of a core for this long.
const LULL: Duration = Duration::from_millis(100);

pub struct Crowd {
    pub fleet: Fleet,
    pub client: Client,
    instances: Vec<Instance<String>>,
    active: Generation,
}

impl Crowd {
    pub async fn start(quorate: &Path, flags: &[&str], size: usize) -> Result<Self> {
        let fleet = Fleet::start(quorate, flags).await;
        let (mut instances, address) = (Vec::new(), free_address());
        for number in 0..size {
            let mut settings = Settings::new(CONFIG, &format!("web-{number}"))?;
            settings.profile = profile(number, address)?;
            let load = |bundle: &quorate_sdk::Bundle| Ok(bundle.text(FILE)?);
            instances.push(Instance::start(connect(&fleet.cli)?, settings, load)?);
            if instances.len() % STARTING_AT_ONCE == 0 || instances.len() == size {
                let last = format!("/v1/configs/{CONFIG}/census/web-{number}");
                fleet.cli.read_when(&last, "a report", |_| true).await;
            }
        }
        fleet.registered(size).await;
        Ok(Self {
            client: connect(&fleet.cli)?,
            fleet,
            instances,
            active: Generation::default(),
        })
    }

    /// Publishes uploaded files, and returns once the pointer has moved.
    pub async fn promote(&mut self, files: Vec<FileEntry>) -> Result<()> {
        let publish = Publish {
            files: Listing::try_from(files)?,
            plan: Some(from_toml(PLAN.as_bytes())?),
            ..Publish::default()
        };
        self.active = self.client.publish(&config(), publish).await?.generation;
        // Instances run on a first release before it is active.
        if self.active == Generation::new(1) {
            self.fleet.active(1).await;
        }
        let started = Instant::now();
        while !self.follow().take(WATCHED).any(|follows| follows) {
            ensure!(started.elapsed() < PATIENCE, "the pointer did not move");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    pub async fn upload(&self, content: Vec<u8>) -> Result<FileEntry> {
        let (hash, length) = (Digest::of(&content), content.len() as u64);
        let body = || content.clone().into();
        self.client.upload(&config(), hash, body).await?;
        let path = FILE.parse()?;
        Ok(FileEntry { path, hash, length })
    }

    /// For each instance, whether it has heard that the last release is active.
    fn follow(&self) -> impl Iterator<Item = bool> {
        let snapshots = self.instances.iter().map(Instance::snapshot);
        snapshots.map(|current| current.is_some_and(|one| one.generation() == self.active))
    }
}

impl Contender for Crowd {
    fn server(&self) -> &Process {
        &self.fleet.serve.process
    }

    async fn release(&mut self, content: Vec<u8>) -> Result<()> {
        let file = self.upload(content).await?;
        self.promote(vec![file]).await
    }

    async fn settle(&self) -> Result<()> {
        let all_follow = async || self.follow().all(|follows| follows);
        until("every instance to follow the pointer", all_follow).await;
        until("the registry to settle", async || {
            let before = self.server().cpu_time();
            tokio::time::sleep(LULL).await;
            self.server().cpu_time() - before < LULL / 5
        })
        .await;
        // Receipts are numbered as generations are, since each release is promoted.
        let receipt = self.client.receipt(&config(), self.active.get()).await?;
        let acks = receipt.grounds.map_or(0, |grounds| grounds.acks.len());
        ensure!(
            acks == self.instances.len(),
            "the pointer moved on only {acks} ACKs"
        );
        Ok(())
    }
}

/// Makes an instance's profile. It has an address, so that the router inside `serve` follows each
/// change, but no request is sent there.
pub fn profile(number: usize, address: std::net::SocketAddr) -> Result<Profile> {
    Ok(Profile {
        address: Some(address.to_string().parse()?),
        zone: format!("zone-{}", number % 3).parse()?,
        ..Profile::default()
    })
}

pub fn connect(cli: &Cli) -> Result<Client> {
    Ok(Client::new(ClientSettings::new(&cli.url, &cli.token)?)?)
}
