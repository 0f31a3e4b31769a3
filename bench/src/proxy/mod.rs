//! What a request costs through quorate, and through its peers in the same run.
//!
//! The proxy has one core. The load generator, the origin and the registry share another.

mod canary;
mod clients;
mod load;
mod origin;
mod peer;
mod report;
mod server;
mod stream_origin;
mod turns;
mod workload;

use std::{
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, value_parser};
use futures::future::try_join_all;
use tokio::process::Command;

use self::{
    load::Load,
    origin::Origin,
    report::{Report, Row, Sample},
    server::{Server, Size},
    workload::{Contender, Workload, name},
};
use crate::{
    Process,
    harness::{allow_descriptors, median},
};

const USUAL: Size = Size {
    instances: 4,
    routes: 1,
};
const CROWDED: Size = Size {
    instances: 10_000,
    routes: 1_000,
};

/// Measure CPU per request and latency against nginx, HAProxy, plain pingora and Envoy.
#[derive(clap::Args)]
pub struct Proxy {
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    workload: Vec<Workload>,
    /// [default: all that are installed]
    #[arg(long, value_delimiter = ',')]
    proxy: Vec<Contender>,
    /// How often each workload is measured.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long each proxy runs in a round.
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(1..=60))]
    seconds: u32,
    #[arg(long, default_value = "envoy", value_name = "FILE")]
    envoy: PathBuf,
    /// The core for the proxy.
    #[arg(long, default_value_t = 0)]
    proxy_core: u32,
    /// The core for everything else.
    #[arg(long, default_value_t = 1)]
    load_core: u32,
    /// Also write proxy.txt, proxy.json and proxy.svg there.
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

impl Proxy {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, quorate: &Path, json: bool) -> Result<ExitCode> {
        if let Some(out) = &self.out {
            fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
        }
        which::which("nginx").context("the origin is nginx: install it")?;
        pin(std::process::id(), &[self.load_core]).await?;
        allow_descriptors(0)?;
        let origin = Origin::start().await?;
        let (proxies, missing): (Vec<_>, _) = or_all(&self.proxy)
            .iter()
            .partition(|proxy| **proxy == Contender::Quorate || self.program(**proxy).is_ok());
        let mut rows = Vec::new();
        for &workload in or_all(&self.workload) {
            eprintln!("measuring {}", name(workload));
            let contenders = workload.contenders(&proxies);
            rows.extend(self.compare(quorate, &origin, workload, contenders).await?);
        }
        let report = Report { missing, rows };
        let data = serde_json::to_string_pretty(&report)? + "\n";
        let table = report.to_string();
        print!("{}", if json { &data } else { &table });
        if let Some(out) = &self.out {
            for (kind, text) in [("txt", table), ("json", data), ("svg", report.chart()?)] {
                fs::write(out.join(format!("proxy.{kind}")), text)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn program(&self, peer: Contender) -> Result<PathBuf> {
        Ok(which::which(match peer {
            Contender::Envoy => self.envoy.clone(),
            Contender::Pingora => std::env::current_exe()?.with_file_name("plain-pingora"),
            _ => name(peer).into(),
        })?)
    }

    async fn start(
        &self,
        quorate: &Path,
        origin: &Origin,
        workload: Workload,
        contender: Contender,
    ) -> Result<Server> {
        let router = async |size| Server::router(quorate, origin, workload, size).await;
        let server = match contender {
            Contender::Quorate if workload == Workload::Chain => {
                Server::chain(quorate, origin).await
            }
            Contender::Quorate | Contender::Shifting => router(USUAL).await,
            Contender::Crowded => router(CROWDED).await,
            Contender::Gate => Server::gate(quorate, origin).await,
            Contender::Direct => return Server::direct().await,
            peer => peer::start(peer, &self.program(peer)?, origin, workload).await?,
        };
        let cores = [self.proxy_core, self.load_core];
        for pid in server.processes().flat_map(Process::with_workers) {
            pin(pid, &cores[..workload.threads() as usize]).await?;
        }
        Ok(server)
    }

    /// The contenders take turns, so that a drift in the machine's speed touches all alike.
    async fn compare(
        &self,
        quorate: &Path,
        origin: &Origin,
        workload: Workload,
        contenders: Vec<Contender>,
    ) -> Result<Vec<Row>> {
        let (mut entrants, mut slowest) = (Vec::new(), f64::INFINITY);
        for contender in contenders {
            let server = self.start(quorate, origin, workload, contender).await?;
            let load = Load {
                origin,
                server: &server,
                workload,
                seconds: if workload == Workload::Scale { 2 } else { 1 },
            };
            slowest = slowest.min(load.inspect().await.context(name(contender))?);
            entrants.push((contender, server, Vec::new()));
        }
        let at_once = if workload.can_be_paused() {
            entrants.len()
        } else {
            1
        };
        for _ in 0..self.rounds {
            for group in entrants.chunks_mut(at_once) {
                self.round(origin, workload, group, slowest / 2.0).await?;
            }
        }
        let mut rows = Vec::<Row>::new();
        for (contender, server, rounds) in entrants {
            if let Some(canary) = &server.canary {
                canary.fleet.rollout_is("CANARY").await;
            }
            let first = rows.first().map_or(&rounds, |first| &first.rounds);
            let ratios = rounds
                .iter()
                .zip(first)
                .map(|(own, first)| own.cpu / first.cpu);
            rows.push(Row {
                against_first: median(ratios),
                workload,
                contender,
                median: Sample::median(&rounds),
                peak_mib: server.processes().map(Process::peak_mib).sum(),
                rounds,
            });
        }
        Ok(rows)
    }

    /// Adds a sample to each of `group`, which share the proxy's core in short turns.
    async fn round(
        &self,
        origin: &Origin,
        workload: Workload,
        group: &mut [(Contender, Server, Vec<Sample>)],
        pace: f64,
    ) -> Result<()> {
        for (_, server, _) in &mut *group {
            if let Some(canary) = &mut server.canary {
                canary.keep_alive().await;
            }
        }
        let at_once = group.len() as u32;
        let runs = try_join_all(group.iter().map(async |(contender, server, _)| {
            let load = Load {
                origin,
                server,
                workload,
                seconds: self.seconds * at_once,
            };
            let sample = measure(&load, *contender, pace).await;
            sample.context(name(*contender))
        }));
        let samples = tokio::select! {
            samples = runs => samples?,
            never = turns::rotate(group.iter().map(|(_, server, _)| server)), if at_once > 1 => match never {},
        };
        for ((_, _, rounds), mut sample) in group.iter_mut().zip(samples) {
            sample.requests_per_second *= f64::from(at_once);
            rounds.push(sample);
        }
        Ok(())
    }
}

async fn measure(load: &Load<'_>, contender: Contender, pace: f64) -> Result<Sample> {
    let run = match &load.server.canary {
        Some(canary) if contender == Contender::Shifting => tokio::select! {
            run = load.run(pace) => run?,
            never = canary.shift() => match never {},
        },
        _ => load.run(pace).await?,
    };
    ensure!(run.requests > 0, "no request was answered");
    let percentile = |percent| run.latencies.get(run.latencies.len() * percent / 100);
    Ok(Sample {
        cpu: run.cpu.as_secs_f64() * 1e6 / run.requests as f64,
        requests_per_second: run.requests as f64 / run.seconds,
        p50: percentile(50).map(|micros| *micros as f64),
        p99: percentile(99).map(|micros| *micros as f64),
    })
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    match chosen {
        [] => T::value_variants(),
        _ => chosen,
    }
}

/// Moves every thread of a process to `cores`. What it starts later inherits that.
async fn pin(pid: u32, cores: &[u32]) -> Result<()> {
    let cores: Vec<_> = cores.iter().map(u32::to_string).collect();
    let mut taskset = Command::new("taskset");
    taskset.args(["-a", "-p", "-c", &cores.join(","), &pid.to_string()]);
    let advice = "choose cores with --proxy-core and --load-core";
    load::output(taskset).await.context(advice).map(drop)
}
