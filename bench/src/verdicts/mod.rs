//! Measures how well rollouts are judged: on seeded traffic, and on a real fleet.

mod live;
mod seeded;

use std::{path::Path, process::ExitCode, time::Duration};

use anyhow::Result;
pub use live::{CLIENTS_PER_ROUTER, Trial};
pub use seeded::{Case, Summary, roll_out};
use serde_json::json;

/// Measure how fast bad candidates are stopped, and how seldom good ones are.
#[derive(clap::Args)]
pub struct Verdicts {
    /// Seeded rollouts of each kind.
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// Rollouts of each kind on a real fleet.
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u64).range(1..))]
    trials: u64,
}

impl Verdicts {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, quorate: &Path, is_json: bool) -> Result<ExitCode> {
        let mut rows = Vec::new();
        for (name, case) in [
            ("seeded, healthy with bursts", Case::Healthy),
            ("seeded, outage on both sides", Case::SharedOutage),
            ("seeded, 5% errors", Case::FivePercentErrors),
            ("seeded, 3 times the latency", Case::ThreeTimesSlower),
        ] {
            let summary = Summary::of((0..self.seeds).map(|seed| roll_out(seed, case)));
            rows.push((name, summary.to_string(), json!(summary)));
        }
        let (mut errors, mut slow, mut harm, mut lag) = (Vec::new(), Vec::new(), 0, Duration::ZERO);
        for _ in 0..self.trials {
            let mut trial = Trial::start(quorate).await;
            errors.push(trial.canary(json!({ "fail_every": 20 })).await);
            slow.push(trial.canary(json!({ "delay_ms": 36 })).await);
            lag = lag.max(trial.rollback_lag().await);
            harm = harm.max(trial.harm_without_registry().await);
        }
        for (name, outcomes) in [
            ("real, 5% errors", errors),
            ("real, 3 times the latency", slow),
        ] {
            let summary = Summary::of(outcomes);
            rows.push((name, summary.to_string(), json!(summary)));
        }
        let text =
            format!("at most {harm} requests harmed on a router with {CLIENTS_PER_ROUTER} clients");
        rows.push((
            "real, total failure, registry down",
            text,
            json!({ "harmed": harm }),
        ));
        let text =
            format!("at most {lag:.1?} from the call to the failed generation's last request");
        rows.push((
            "real, rollback",
            text,
            json!({ "lag_ms": lag.as_secs_f64() * 1000.0 }),
        ));
        if is_json {
            let figures = rows
                .into_iter()
                .map(|(name, _, figures)| (name.to_owned(), figures));
            println!("{:#}", serde_json::Value::from_iter(figures));
        } else {
            rows.iter()
                .for_each(|(name, text, _)| println!("{name:36}{text}"));
        }
        Ok(ExitCode::SUCCESS)
    }
}
