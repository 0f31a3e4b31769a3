//! Compares how often the program exits on the judged generation with how often it usually does.

use std::collections::{BTreeMap, VecDeque};

use crate::{
    protocol::Exit,
    rollouts::{Allowance, Allowed, Finding},
    values::{InstanceName, Span, Timestamp, Zone},
};

/// Any instance may exit this often for reasons of its own.
const TOLERATED_EVERY: Span = Span::from_secs(86_400);
/// Exits are a breach if chance alone would bring so many less often than this.
const CHANCE: f64 = 0.001;
const USUAL_KEPT: usize = 256;
/// After a single exit, a rollout waits at most this long for it to happen again.
const LONGEST_WAIT: Span = Span::from_secs(180);

/// An instance's report of exits on the judged generation.
#[derive(Debug, Clone)]
pub(crate) struct Exited {
    pub instance: InstanceName,
    pub zone: Zone,
    pub cause: String,
    pub at: Timestamp,
}

/// How much time instances have had to exit in.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Exposure {
    pub fleet: usize,
    pub holders: usize,
    pub started_at: Timestamp,
    pub now: Timestamp,
}

#[derive(Debug, Clone, Default)]
struct Tally {
    /// When the baseline's latest exits were.
    usual: VecDeque<Timestamp>,
    count: u64,
    latest: Option<Exited>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct ExitRates {
    watched_since: Option<Timestamp>,
    /// One for each kind of [`Exit`].
    tallies: [Tally; 2],
    /// How often each instance has been replaced by a new boot without leaving first.
    restarts: BTreeMap<InstanceName, u32>,
}

impl ExitRates {
    pub fn watch(&mut self, now: Timestamp) {
        self.watched_since.get_or_insert(now);
    }

    pub fn add_usual(&mut self, exit: Exit, count: u64, now: Timestamp) {
        let usual = &mut self.tallies[exit as usize].usual;
        (0..count.min(USUAL_KEPT as u64)).for_each(|_| usual.push_front(now));
        usual.truncate(USUAL_KEPT);
    }

    pub fn add(&mut self, exit: Exit, count: u64, exited: Exited) {
        let tally = &mut self.tallies[exit as usize];
        (tally.count, tally.latest) = (tally.count.saturating_add(count), Some(exited));
    }

    /// An instance itself has restarted. A lost host or zone looks the same, so that counts only when
    /// it happens to one instance twice.
    pub fn add_restart(&mut self, exited: Exited) {
        let restarts = self.restarts.entry(exited.instance.clone()).or_default();
        *restarts = restarts.saturating_add(1);
        let count = match *restarts {
            1 => 0,
            2 => 2,
            _ => 1,
        };
        self.add(Exit::Crash, count, exited);
    }

    /// Forgets the judged generation, and keeps what is usual.
    pub fn forget_candidate(&mut self) {
        self.restarts.clear();
        for tally in &mut self.tallies {
            (tally.count, tally.latest) = (0, None);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tallies.iter().all(|tally| tally.latest.is_none())
    }

    /// What is proven or, without `is_proof`, what is worth waiting for.
    pub fn finding(
        &self,
        is_proof: bool,
        may_change: &[Allowance],
        exposure: Exposure,
    ) -> Option<Finding> {
        let recycling = Allowance::everywhere(Allowed::WorkerExit);
        let finding = |exit: Exit| {
            let tally = &self.tallies[exit as usize];
            let allowance = (exit == Exit::Unexplained).then(|| recycling.clone());
            let is_allowed = allowance
                .as_ref()
                .is_some_and(|one| may_change.contains(one));
            let latest = tally.latest.as_ref().filter(|_| !is_allowed)?;
            let (usual, expected) = self.expected(tally, exposure);
            // The process has had at most this long, and a cycle would end it as soon again.
            let lifetime = latest.at - exposure.started_at;
            let wait = Span::from(lifetime.duration().mul_f64(1.25)).min(LONGEST_WAIT);
            let counts = match is_proof {
                true => tally.count >= 2 && chance_of(tally.count, expected) < CHANCE,
                false => expected < 0.1 && exposure.now - latest.at < wait,
            };
            let what = ["the program exited", "a worker was replaced"][exit as usize];
            let times = match tally.count {
                ..2 => "once".to_owned(),
                count => format!("{count} times"),
            };
            let Exited {
                instance, cause, ..
            } = latest;
            counts.then(|| Finding {
                summary: format!(
                    "{what} {times}, last on {instance} ({cause}), against {usual} exits on the baseline"
                ),
                zones: vec![latest.zone.clone()],
                may_change: allowance,
                ..Finding::default()
            })
        };
        finding(Exit::Crash).or_else(|| finding(Exit::Unexplained))
    }

    /// The baseline's exits, and how many the judged generation may have had at the same rate.
    fn expected(&self, tally: &Tally, exposure: Exposure) -> (usize, f64) {
        let seconds = |since: Timestamp| (exposure.now - since).duration().as_secs_f64().max(1.0);
        let oldest = tally.usual.get(USUAL_KEPT - 1).copied();
        let watched = seconds(oldest.or(self.watched_since).unwrap_or(exposure.now));
        let usual = tally.usual.len() as f64;
        let rate = 1.5 * (usual + 2.0 * usual.sqrt()) / (watched * exposure.fleet.max(1) as f64);
        let rate = rate.max(1.0 / TOLERATED_EVERY.duration().as_secs_f64());
        let instance_seconds = exposure.holders.max(1) as f64 * seconds(exposure.started_at);
        (tally.usual.len(), rate * instance_seconds)
    }
}

/// Chernoff's bound on the chance of `count` events or more, where `expected` are expected.
fn chance_of(count: u64, expected: f64) -> f64 {
    let count = (count as f64).max(expected);
    (count * (1.0 + (expected / count).ln()) - expected).exp()
}
