//! Times what users call on the largest inputs and on a tenth of them, so that growth shows.

use std::{
    path::Path,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{bundles, converge::alone, growth, ruled};
use crate::{Cli, EtcdCluster};

/// Time commands, loads and start-up on large bundles, fleets and histories.
#[derive(clap::Args)]
pub struct Large {
    /// The registry's store.
    #[arg(long, value_enum, default_value = "embedded")]
    store: Store,
    /// What to make large.
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "files,bytes,instances,configs,releases,rules"
    )]
    inputs: Vec<Input>,
    /// Divides every size, for a quick run.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    shrink: u16,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Store {
    Embedded,
    Etcd,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Input {
    Files,
    Bytes,
    Instances,
    Configs,
    Releases,
    Rules,
}

/// What was measured, with its unit, and the figure.
pub type Figures = Vec<(&'static str, f64)>;

#[derive(Serialize)]
struct Row {
    input: String,
    measure: &'static str,
    tenth: f64,
    whole: f64,
}

impl Large {
    pub fn run(self, quorate: &Path, json: bool) -> Result<ExitCode> {
        let mut rows = Vec::new();
        for &input in &self.inputs {
            let (size, unit) = match input {
                Input::Files => (10_000, "files"),
                Input::Bytes => (256 << 10, "KiB"),
                Input::Instances => (10_000, "instances"),
                Input::Configs => (1000, "configs"),
                Input::Releases => (10_000, "releases"),
                Input::Rules => (32 << 10, "KiB ruled"),
            };
            let size = size / usize::from(self.shrink);
            let tenth = alone(self.measure(quorate, input, size.div_ceil(10)))?;
            let whole = alone(self.measure(quorate, input, size))?;
            let row = |((measure, tenth), (_, whole))| Row {
                input: format!("{size} {unit}"),
                measure,
                tenth,
                whole,
            };
            rows.extend(tenth.into_iter().zip(whole).map(row));
        }
        if json {
            println!("{}", serde_json::to_string_pretty(&rows)?);
        } else {
            println!("| input | measure | a tenth | whole |\n|---|---|---|---|");
            for Row {
                input,
                measure,
                tenth,
                whole,
            } in rows
            {
                println!("| {input} | {measure} | {tenth:.1} | {whole:.1} |");
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn measure(&self, quorate: &Path, input: Input, size: usize) -> Result<Figures> {
        let etcd = match self.store {
            Store::Embedded => None,
            Store::Etcd => Some(EtcdCluster::start(1, &[]).await),
        };
        let url = etcd.as_ref().map(EtcdCluster::url);
        // The lease is long, because heartbeats would add to the figures.
        let mut flags = vec!["--lease", "100s"];
        flags.extend(url.iter().flat_map(|url| ["--store", url]));
        match input {
            Input::Files => bundles::measure(quorate, &flags, size, 512).await,
            Input::Bytes => bundles::measure(quorate, &flags, 8, (size << 10) / 8).await,
            Input::Instances => growth::instances(quorate, &flags, size).await,
            Input::Configs => growth::configs(quorate, &flags, size).await,
            Input::Releases => growth::releases(quorate, &flags, size).await,
            Input::Rules => ruled::measure(quorate, &flags, size << 10).await,
        }
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// How many milliseconds `work` takes.
pub async fn time<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let started = Instant::now();
    work.await?;
    Ok(milliseconds(started.elapsed()))
}

/// Times a command to its exit. The harness would poll for that, which blurs the figure.
pub async fn command(cli: &Cli, args: &[&str]) -> Result<f64> {
    time(async {
        let output = tokio::process::Command::from(cli.command(args))
            .output()
            .await?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "quorate {args:?} failed: {complaint}"
        );
        Ok(())
    })
    .await
}
