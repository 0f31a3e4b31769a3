//! Times publish to pointer on quorate and on etcd, in turns, each time on a new server.

use std::{
    path::Path,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde::Serialize;

use super::{baseline::Baseline, crowd::Crowd, median, text};
use crate::{Process, harness::allow_descriptors};

/// How many releases are timed on each server, after one that warms it up.
const RELEASES: usize = 3;
const SPARE_DESCRIPTORS: u64 = 200;

/// Time publish to pointer against instances that watch etcd. Both wait for every instance.
#[derive(clap::Args)]
pub struct Converge {
    /// The sizes of the fleet.
    #[arg(long, value_delimiter = ',', default_value = "100,1000,10000")]
    instances: Vec<std::num::NonZeroUsize>,
    /// What is released.
    #[arg(long, value_enum, default_value = "small")]
    bundle: Bundle,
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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Bundle {
    /// One file of 4 KiB.
    Small,
    /// Sixteen files of 64 KiB, of which one changes. Each instance keeps them in memory.
    Large,
}

impl Bundle {
    /// The files that a release changes. The first release has them all.
    fn changed_by(self, release: usize) -> Vec<Vec<u8>> {
        let (files, bytes) = match self {
            Self::Small => (1, 4 << 10),
            Self::Large => (16, 64 << 10),
        };
        let changed = 0..if release == 0 { files } else { 1 };
        let content = |file| text(release * files + file, bytes);
        changed.map(content).collect()
    }
}

/// A server with a fleet around it.
pub trait Contender {
    fn server(&self) -> &Process;

    /// Replaces the bundle's first files, and returns once the pointer has moved.
    async fn release(&mut self, changed: Vec<Vec<u8>>) -> Result<()>;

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
                row.quorate.take(&mut crowd, self.bundle).await?;
                if round == self.rounds {
                    row.idle_cpu = cpu_share(crowd.server(), Duration::from_secs(self.idle)).await;
                }
                Ok(())
            })?;
            alone(async {
                let mut baseline = Baseline::start(instances, self.etcd_records).await?;
                row.etcd.take(&mut baseline, self.bundle).await
            })?;
        }
        Ok(row)
    }
}

impl Samples {
    async fn take(&mut self, contender: &mut impl Contender, bundle: Bundle) -> Result<()> {
        for number in 0..=RELEASES {
            let (changed, started) = (bundle.changed_by(number), Instant::now());
            contender.release(changed).await?;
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
    runtime.enable_all().build()?.block_on(trial)
}

async fn cpu_share(process: &Process, span: Duration) -> f64 {
    let before = process.cpu_time();
    tokio::time::sleep(span).await;
    (process.cpu_time() - before).div_duration_f64(span)
}
