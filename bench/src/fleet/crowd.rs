//! One `quorate serve` and many SDK instances in this process, each on its own connection.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use quorate_policies::{
    releases::{FileEntry, Listing, Publish},
    values::{Digest, Generation, from_toml},
};
use quorate_sdk::{Client, ClientSettings, Instance, Profile, Settings};
use tokio::sync::watch;

use super::{config, converge::Contender};
use crate::{CONFIG, Cli, Fleet, PATIENCE, Process, free_address, until};

/// Promotes as soon as every instance has acknowledged.
pub const PLAN: &str = r#"
guard = "0s"
stage = []
quorum = { zone = "100%", health_window = "0s" }
budget = { min_requests = 0 }
"#;
/// Files are named by their number. This is the one that each release changes.
const FILE: &str = "0";
const STARTING_AT_ONCE: usize = 250;
/// How many instances are watched for the pointer. Asking the registry would add to its load.
const WATCHED: usize = 100;
/// The registry has settled when it takes under a fifth of a core for this long.
const LULL: Duration = Duration::from_millis(100);

pub struct Crowd {
    pub fleet: Fleet,
    pub client: Client,
    instances: Vec<Instance<String>>,
    /// The latest generation that any of the watched instances runs on.
    newest: watch::Receiver<Generation>,
    files: Vec<FileEntry>,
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
        let (tell, newest) = watch::channel(Generation::default());
        for instance in instances.iter().take(WATCHED) {
            let tell = tell.clone();
            instance.subscribe("benchmark", move |event| {
                let new = event.new.generation();
                tell.send_if_modified(|old| std::mem::replace(old, new.max(*old)) < new);
                async { Ok(()) }
            });
        }
        Ok(Self {
            client: connect(&fleet.cli)?,
            fleet,
            instances,
            newest,
            files: Vec::new(),
            active: Generation::default(),
        })
    }

    /// Publishes the uploaded files, and returns once the pointer has moved.
    async fn promote(&mut self) -> Result<()> {
        let publish = Publish {
            files: Listing::try_from(self.files.clone())?,
            plan: Some(from_toml(PLAN.as_bytes())?),
            ..Publish::default()
        };
        self.active = self.client.publish(&config(), publish).await?.generation;
        // Instances run on a first release before it is active.
        if self.active == Generation::new(1) {
            self.fleet.active(1).await;
        }
        let heard = self.newest.wait_for(|newest| *newest == self.active);
        let heard = tokio::time::timeout(PATIENCE, heard).await;
        heard.context("the pointer did not move")??;
        Ok(())
    }

    async fn upload(&self, number: usize, content: Vec<u8>) -> Result<FileEntry> {
        let (hash, length) = (Digest::of(&content), content.len() as u64);
        let body = || content.clone().into();
        self.client.upload(&config(), hash, body).await?;
        let path = number.to_string().parse()?;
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

    async fn release(&mut self, changed: Vec<Vec<u8>>) -> Result<()> {
        let mut files = Vec::new();
        for (number, content) in changed.into_iter().enumerate() {
            files.push(self.upload(number, content).await?);
        }
        files.extend(self.files.iter().skip(files.len()).cloned());
        self.files = files;
        self.promote().await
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
