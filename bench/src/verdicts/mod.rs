//! Measures how well rollouts are judged: on seeded traffic, and on real processes.

pub mod live;
mod scenario;
mod scenarios;
pub mod seeded;
mod shop;
mod summary;
mod trial;

use std::{path::Path, process::ExitCode, thread, time::Duration};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
pub use scenario::{Expect, Outcome, Scenario};
pub use scenarios::all as scenarios;
use serde_json::json;
pub use summary::Summary;
pub use trial::{CLIENTS_PER_ROUTER, Trial};

/// Measure how many bad releases are stopped and at what cost, and how many good ones ship.
#[derive(clap::Args)]
pub struct Verdicts {
    /// Only these scenarios [default: all]
    #[arg(long, value_delimiter = ',')]
    scenario: Vec<String>,
    /// Seeded rollouts of each scenario at each rate; a tenth as many at 1,000 a second or more.
    #[arg(long, default_value_t = 200)]
    seeds: u64,
    /// Requests per second of the seeded rollouts.
    #[arg(long, value_delimiter = ',', default_value = "1,40,2000")]
    rates: Vec<f64>,
    /// Rollouts of each scenario on real processes.
    #[arg(long, default_value_t = 1)]
    trials: usize,
    /// Their requests per second.
    #[arg(long, default_value_t = 120.0)]
    rate: f64,
    /// Their bake, in seconds.
    #[arg(long, default_value_t = 10)]
    bake: u64,
    /// How many of them run at once.
    #[arg(long, default_value_t = 4)]
    at_once: usize,
}

impl Verdicts {
    #[tokio::main]
    pub async fn run(self, quorate: &Path, is_json: bool) -> Result<ExitCode> {
        let mut chosen = scenarios();
        for name in &self.scenario {
            ensure!(
                chosen.iter().any(|one| one.name == name),
                "there is no scenario {name}"
            );
        }
        chosen.retain(|one| {
            self.scenario.is_empty() || self.scenario.iter().any(|name| name == one.name)
        });
        let show = |kind: &str, summary: &Summary| {
            if !is_json {
                println!("{kind:7}{summary}");
            }
        };
        let rates = self.rates.iter().filter(|_| self.seeds > 0);
        let runs = rates.flat_map(|rate| chosen.iter().map(move |one| (one, *rate)));
        let seeded = runs.map(|(one, rate)| self.seeded(one, rate));
        let seeded: Vec<_> = seeded.inspect(|summary| show("seeded", summary)).collect();

        let bench = std::env::current_exe()?;
        let pace = live::Pace {
            per_second: self.rate,
            bake: Duration::from_secs(self.bake),
        };
        let real = stream::iter(chosen.iter().filter(|_| self.trials > 0)).map(async |one| {
            let trials = stream::iter(0..self.trials);
            let outcomes = trials.then(|_| live::roll_out(quorate, &bench, one, pace));
            Summary::of(one, self.rate, &outcomes.collect::<Vec<_>>().await)
        });
        let real = real.buffered(self.at_once.max(1));
        let real: Vec<_> = real
            .inspect(|summary| show("real", summary))
            .collect()
            .await;

        let (mut harmed, mut lag) = (0, Duration::ZERO);
        for _ in (0..self.trials).filter(|_| self.scenario.is_empty()) {
            let mut trial = Trial::start(quorate).await;
            lag = lag.max(trial.rollback_lag().await);
            harmed = harmed.max(trial.harm_without_registry().await);
        }
        if is_json {
            let report = json!({
                "seeded": seeded,
                "real": real,
                "executed_without_registry": harmed,
                "rollback_ms": lag.as_secs_f64() * 1000.0,
            });
            println!("{report:#}");
        } else if harmed > 0 {
            println!(
                "With the registry down, a total failure ran {harmed} requests of {CLIENTS_PER_ROUTER} clients."
            );
            println!("From a rollback's call to the failed generation's last request: {lag:.1?}.");
        }
        Ok(ExitCode::SUCCESS)
    }

    fn seeded(&self, scenario: &Scenario, rate: f64) -> Summary {
        let seeds = self.seeds.div_ceil(if rate < 1000.0 { 1 } else { 10 });
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let outcomes: Vec<_> = thread::scope(|scope| {
            let run = |first| {
                let seeds = (first as u64..seeds).step_by(threads);
                scope.spawn(move || {
                    seeds
                        .map(|seed| seeded::roll_out(scenario, rate, seed))
                        .collect::<Vec<_>>()
                })
            };
            let workers: Vec<_> = (0..threads).map(run).collect();
            workers
                .into_iter()
                .flat_map(|worker| worker.join().expect("no panic"))
                .collect()
        });
        Summary::of(scenario, rate, &outcomes)
    }
}
