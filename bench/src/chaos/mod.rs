//! The chaos run: real processes under load, one fault after another, judged by the checker.

mod audit;
mod compare;
mod convergence;
mod footprint;
mod nginx;
mod rig;
mod scenarios;
mod world;

use std::{
    fmt,
    panic::{AssertUnwindSafe, resume_unwind},
    path::Path,
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::ValueEnum;
pub use compare::Compare;
use futures::FutureExt;
use serde::Serialize;

use self::{
    footprint::{Footprint, Samples},
    rig::{Rig, Store},
    scenarios::{Scenario, random_mix},
    world::World,
};
use crate::{
    LoadSettings,
    check::{Count, Tally},
};

/// Three zones, and each kind of instance: SDK, exec mode, and nginx reloaded in place.
const ROSTER: [&str; 6] = ["sdk-a", "exec-a", "sdk-b", "nginx-b", "sdk-c", "nginx-c"];

/// Inject faults into a real fleet under load, and count violations of the invariants.
#[derive(clap::Args)]
pub struct Chaos {
    #[arg(long, value_enum, default_value_t = Store::Embedded)]
    store: Store,
    /// Play only these, separated by commas.
    #[arg(long, value_enum, value_delimiter = ',')]
    scenario: Vec<Scenario>,
    /// Go on with random mixes until this many requests are judged.
    #[arg(long, default_value_t = 0)]
    requests: u64,
    /// Go on with random mixes until the pointer has moved this often.
    #[arg(long, default_value_t = 0)]
    moves: u64,
    /// Picks the random faults. Timing still differs from run to run.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    pace: Pace,
}

#[derive(clap::Args)]
struct Pace {
    /// Clients, each with one request in flight.
    #[arg(long, default_value_t = 8)]
    clients: usize,
    /// Milliseconds that a client waits between requests.
    #[arg(long, default_value_t = 20)]
    pause_ms: u64,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    tally: &'a Tally,
    footprints: Vec<Footprint>,
}

impl Pace {
    fn settings(&self) -> LoadSettings {
        LoadSettings {
            clients: self.clients,
            pause: Duration::from_millis(self.pause_ms),
            follow: true,
            ..LoadSettings::default()
        }
    }
}

impl Chaos {
    #[tokio::main]
    pub async fn run(self, quorate: &Path, json: bool) -> anyhow::Result<ExitCode> {
        let rig = Rig::start(quorate, self.store, &ROSTER).await;
        let mut world = World::new(rig, self.pace.settings(), self.seed).await;
        let mut samples = Samples::default();
        // A scenario that gets stuck panics. What it did until then is still judged and shown.
        let played = AssertUnwindSafe(self.play(&mut world, &mut samples))
            .catch_unwind()
            .await;
        world.rig.heal();
        world.judge().await;
        world.audit.receipts_from(1, &world.rig.fleet.cli).await;
        let report = Report {
            tally: &world.audit.tally,
            footprints: samples.footprints(),
        };
        println!(
            "{}",
            if json {
                serde_json::to_string_pretty(&report)?
            } else {
                report.to_string()
            }
        );
        played.unwrap_or_else(|panic| resume_unwind(panic));
        let passed = report.tally.violations().is_empty()
            && report.footprints.iter().all(Footprint::is_flat);
        Ok(ExitCode::from(u8::from(!passed)))
    }

    async fn play(&self, world: &mut World, samples: &mut Samples) {
        let is_chosen = |scenario: &&Scenario| {
            (self.scenario.is_empty() || self.scenario.contains(scenario))
                && (**scenario != Scenario::LateCommit || self.store == Store::Etcd)
        };
        for scenario in Scenario::value_variants().iter().filter(is_chosen) {
            let name = scenario.to_possible_value().expect("a name");
            round(world, name.get_name(), 0, async |world| {
                scenario.play(world).await
            })
            .await;
        }
        loop {
            let [requests, moves] =
                [Count::Requests, Count::PointerMoves].map(|count| world.audit.tally.get(count));
            if requests >= self.requests && moves >= self.moves {
                return;
            }
            // Only processes that live through the last three quarters can show a leak.
            let kills = requests * 4 < self.requests || moves * 4 < self.moves;
            let share =
                self.requests.saturating_sub(requests) / self.moves.saturating_sub(moves).max(1);
            let quota = share.min(LARGEST_ROUND) as usize;
            round(world, "random-mix", quota, async |world| {
                random_mix(world, kills).await
            })
            .await;
            if !kills {
                world
                    .rig
                    .processes()
                    .iter()
                    .for_each(|(process, _)| samples.take(process));
            }
        }
    }
}

/// The most requests in one round. The checker holds them all in memory.
const LARGEST_ROUND: u64 = 100_000;

/// Plays `faults` under a load of `quota` requests or more, heals the fleet, and judges it all.
async fn round(world: &mut World, name: &str, quota: usize, faults: impl AsyncFnOnce(&mut World)) {
    let started = Instant::now();
    eprint!("{name}:");
    world.start_load();
    world.flow().await;
    faults(world).await;
    world.settle().await;
    world.flow_to(quota).await;
    world.judge().await;
    let (tally, seconds) = (&world.audit.tally, started.elapsed().as_secs_f64());
    let [requests, moves] = [Count::Requests, Count::PointerMoves].map(|count| tally.get(count));
    eprintln!(
        " {seconds:.1} s. So far {requests} requests, {moves} moves, violations {:?}",
        tally.violations()
    );
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.tally)?;
        self.footprints
            .iter()
            .try_for_each(|footprint| write!(f, "\n{footprint}"))
    }
}
