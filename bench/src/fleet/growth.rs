//! A registry that has grown: in instances, in configs or in history.

use std::{
    net::SocketAddr,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use quorate_policies::{
    protocol::{GenerationStatus, InstanceReport, InstanceStatus, Lifecycle},
    releases::Release,
    values::ConfigName,
};

use super::{
    config,
    converge::Contender,
    crowd::{Crowd, profile},
    large::{Figures, command, milliseconds, time},
    median, text,
};
use crate::{CONFIG, PATIENCE, free_address, get};

const REPORTING_AT_ONCE: usize = 100;
/// Status changes are timed for about this long.
const CHANGING: Duration = Duration::from_secs(1);
const READS: usize = 5;

/// A registry with an active release, and instances that are no more than their reports.
struct Grown {
    crowd: Crowd,
    release: Release,
    address: SocketAddr,
}

impl Grown {
    async fn start(quorate: &Path, flags: &[&str]) -> Result<Self> {
        let mut crowd = Crowd::start(quorate, flags, 1).await?;
        crowd.release(vec![text(0, 64)]).await?;
        Ok(Self {
            release: crowd.client.release(&config(), "1".parse()?).await?,
            crowd,
            address: free_address(),
        })
    }

    /// Sends one instance's report. Its health alternates with `sequence`, so each report is a
    /// change.
    async fn report(&self, config: &ConfigName, number: usize, sequence: u64) -> Result<()> {
        let status = GenerationStatus {
            generation: self.release.generation,
            digest: self.release.digest,
            validator: Some(self.release.terms.validator.clone()),
            state: Lifecycle::Applied {
                healthy: sequence.is_multiple_of(2),
            },
            ends: Default::default(),
        };
        let report = InstanceReport {
            boot: (number as u64).into(),
            supersedes: None,
            sequence,
            seen: None,
            wait: false,
            profile: profile(number, self.address)?,
            status: InstanceStatus {
                generations: vec![status],
                ..InstanceStatus::default()
            },
        };
        let (client, name) = (&self.crowd.client, format!("extra-{number}").parse()?);
        client
            .sync_instance(config, &name, &report, Duration::ZERO)
            .await?;
        Ok(())
    }

    /// Adds `count` instances, then times one of them changing its status again and again.
    async fn grow(&self, count: usize, config_of: impl Fn(usize) -> String) -> Result<Figures> {
        let add = async |number| self.report(&config_of(number).parse()?, number, 0).await;
        let added = stream::iter(0..count).map(add);
        added
            .buffer_unordered(REPORTING_AT_ONCE)
            .try_collect::<()>()
            .await?;

        let (server, config) = (self.crowd.server(), config());
        let (cpu, started, mut times) = (server.cpu_time(), Instant::now(), Vec::new());
        while started.elapsed() < CHANGING {
            times.push(time(self.report(&config, 0, times.len() as u64 + 1)).await? * 1e3);
        }
        let cpu = milliseconds(server.cpu_time() - cpu) * 1e3 / times.len() as f64;
        Ok(vec![
            ("a status change, µs until durable", median(times)),
            ("a status change, µs of registry and router CPU", cpu),
            (
                "/metrics, ms",
                typical(async || time(self.scrape()).await).await?,
            ),
        ])
    }

    async fn scrape(&self) -> Result<()> {
        let page = get(self.crowd.fleet.serve.admin, "/metrics", &[]).await;
        ensure!(page.status == 200, "/metrics answered {}", page.status);
        Ok(())
    }

    async fn command(&self, verb: &str) -> Result<f64> {
        typical(async || command(&self.crowd.fleet.cli, &[verb, CONFIG]).await).await
    }

    /// Measures the time from `kill -9` until the next process answers a status.
    async fn restart(&mut self) -> Result<(&'static str, f64)> {
        let started = Instant::now();
        self.crowd.fleet.serve.process.restart();
        while let Err(error) = self.crowd.client.status(&config()).await {
            ensure!(started.elapsed() < PATIENCE, error);
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok((
            "start-up after a crash, ms",
            milliseconds(started.elapsed()),
        ))
    }
}

pub async fn instances(quorate: &Path, flags: &[&str], count: usize) -> Result<Figures> {
    let mut grown = Grown::start(quorate, flags).await?;
    let mut figures = grown.grow(count, |_| CONFIG.to_owned()).await?;
    figures.extend([
        ("status, ms", grown.command("status").await?),
        ("instances, ms", grown.command("instances").await?),
        grown.restart().await?,
    ]);
    Ok(figures)
}

pub async fn configs(quorate: &Path, flags: &[&str], count: usize) -> Result<Figures> {
    let grown = Grown::start(quorate, flags).await?;
    grown.grow(count, |number| format!("config-{number}")).await
}

pub async fn releases(quorate: &Path, flags: &[&str], count: usize) -> Result<Figures> {
    let mut grown = Grown::start(quorate, flags).await?;
    let (mut times, mut memory) = (Vec::new(), Vec::new());
    for number in 1..=count {
        times.push(time(grown.crowd.release(vec![text(number, 4 << 10)])).await? * 1e3);
        memory.push(grown.crowd.server().resident_kib() as f64 / 1024.0);
    }
    // Memory comes and goes, so each figure is the median over the last tenth of the releases.
    let recent = |figures: &[f64]| median(figures[figures.len() * 9 / 10..].iter().copied());
    Ok(vec![
        ("publish to pointer with one instance, µs", recent(&times)),
        (
            "the registry's memory after two fifths, MiB",
            recent(&memory[..=count * 2 / 5]),
        ),
        ("the registry's memory after all, MiB", recent(&memory)),
        ("history, ms", grown.command("history").await?),
        grown.restart().await?,
    ])
}

async fn typical(measure: impl AsyncFn() -> Result<f64>) -> Result<f64> {
    let mut figures = Vec::new();
    for _ in 0..READS {
        figures.push(measure().await?);
    }
    Ok(median(figures))
}
