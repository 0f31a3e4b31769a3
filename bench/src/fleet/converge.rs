//! Times publish to pointer on quorate and on etcd, in turns, each time on a new server.

use std::{
    path::Path,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::Serialize;

use super::{baseline::Baseline, crowd::Crowd, median, text};
use crate::Process;

const RELEASE_BYTES: usize = 4096;
/// How many releases are timed on each server, after one that warms it up.
const RELEASES: usize = 3;
const SPARE_DESCRIPTORS: u64 = 200;

/// Time publish to pointer against instances that watch etcd. Both wait for every instance.
#[derive(clap::Args)]
pub struct Converge {
    /// The sizes of the fleet.
    #[arg(long, value_delimiter = ',', default_value = "100,1000,10000")]
    instances: Vec<std::num::NonZeroUsize>,
    /// How often to start each server and its fleet.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How many status records an instance writes to etcd for each release.
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    etcd_records: u8,
    /// For how many seconds to watch the idle registry, once for each size.
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u64).range(1..))]
    idle: u64,
}

/// A server with a fleet around it.
pub trait Contender {
    fn server(&self) -> &Process;

    /// Returns once the pointer has moved.
    async fn release(&mut self, content: Vec<u8>) -> Result<()>;

    /// Returns once what follows a release is over.
    async fn settle(&self) -> Result<()>;
}

#[derive(Default, Serialize)]
struct Samples {
    milliseconds: Vec<f64>,
    peak_mib: Vec<f64>,
}

#[derive(Default, Serialize)]
struct Row {
    instances: usize,
    quorate: Samples,
    etcd: Samples,
    /// The share of one core that quorate's heartbeats take.
    idle_cpu: f64,
}

impl Converge {
    pub fn run(self, quorate: &Path, json: bool) -> Result<ExitCode> {
        let most = self.instances.iter().max().map_or(0, |most| most.get());
        allow_descriptors(most as u64 + SPARE_DESCRIPTORS)?;
        let rows = self
            .instances
            .iter()
            .map(|size| self.row(quorate, size.get()));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        if json {
            println!("{}", serde_json::to_string_pretty(&rows)?);
        } else {
            println!(
                "| instances | quorate ms | etcd ms | faster | quorate MiB | etcd MiB | smaller | idle CPU |"
            );
            println!("{}|", "|---".repeat(8));
            rows.iter().for_each(|row| println!("{row}"));
        }
        Ok(ExitCode::SUCCESS)
    }

    fn row(&self, quorate: &Path, instances: usize) -> Result<Row> {
        let mut row = Row {
            instances,
            ..Row::default()
        };
        for round in 1..=self.rounds {
            alone(async {
                let mut crowd = Crowd::start(quorate, &[], instances).await?;
                row.quorate.take(&mut crowd).await?;
                if round == self.rounds {
                    row.idle_cpu = cpu_share(crowd.server(), Duration::from_secs(self.idle)).await;
                }
                Ok(())
            })?;
            alone(async {
                let mut baseline = Baseline::start(instances, self.etcd_records).await?;
                row.etcd.take(&mut baseline).await
            })?;
        }
        Ok(row)
    }
}

impl Samples {
    async fn take(&mut self, contender: &mut impl Contender) -> Result<()> {
        for number in 0..=RELEASES {
            let (content, started) = (text(number, RELEASE_BYTES), Instant::now());
            contender.release(content).await?;
            let elapsed = started.elapsed().as_secs_f64() * 1e3;
            self.milliseconds.extend((number > 0).then_some(elapsed));
            contender.settle().await?;
        }
        self.peak_mib.push(contender.server().peak_mib());
        Ok(())
    }

    fn medians(&self) -> [f64; 2] {
        [&self.milliseconds, &self.peak_mib].map(|samples| median(samples.iter().copied()))
    }
}

impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let ([time, memory], [etcd_time, etcd_memory]) =
            (self.quorate.medians(), self.etcd.medians());
        write!(
            f,
            "| {} | {time:.0} | {etcd_time:.0} | {:.1}× | {memory:.0} | {etcd_memory:.0} | {:.1}× | {:.1}% |",
            self.instances,
            etcd_time / time,
            etcd_memory / memory,
            self.idle_cpu * 100.0,
        )
    }
}

/// Runs a trial on a runtime of its own. Dropping that runtime ends every instance that the trial
/// started.
pub fn alone<T>(trial: impl Future<Output = Result<T>>) -> Result<T> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    // Thousands of instances would otherwise start hundreds of threads between them.
    runtime.max_blocking_threads(16);
    // Instances at work finish before others read their news. Taking turns, each would need seconds
    // for what takes a millisecond on a machine of its own, and would report its progress meanwhile.
    runtime.event_interval(100_000).max_io_events_per_tick(64);
    runtime.enable_all().build()?.block_on(trial)
}

async fn cpu_share(process: &Process, span: Duration) -> f64 {
    let before = process.cpu_time();
    tokio::time::sleep(span).await;
    (process.cpu_time() - before).div_duration_f64(span)
}

/// Raises this process's limit on open files, which the servers then inherit.
fn allow_descriptors(needed: u64) -> Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    ensure!(
        hard >= needed,
        "this fleet needs {needed} file descriptors: raise `ulimit -Hn` from {hard}"
    );
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?)
}
