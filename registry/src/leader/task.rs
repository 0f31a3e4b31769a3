//! The leader's loop: take what has queued up, decide, commit once, answer.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use quorate_api::{Backoff, Code, Problem};
use quorate_policies::{
    control::{Changes, Control, ControlSettings, keys},
    protocol::Event,
    values::{Span, Timestamp},
};
use tokio::{sync::mpsc, time::Instant};

use super::{counters::Counters, held_calls::HeldCalls, job::Job, round::Round};
use crate::store::{Batch, Commit, Group, Store};

/// How often leases and rollouts are looked at while no calls come in.
const IDLE_TICK: Span = Span::from_millis(50);
const JOBS_PER_ROUND: usize = 4096;
/// How long a new leader lets calls queue while it loads, before it refuses them.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);

/// Starts at the wall clock's time and advances monotonically from there, so that a jump of the wall
/// clock cannot end a lease or a bake early.
#[derive(Clone, Copy)]
struct Clock(Timestamp, Instant);

impl Clock {
    fn now(self) -> Timestamp {
        self.0 + Span::from(self.1.elapsed())
    }
}

pub struct LeaderTask {
    store: Arc<dyn Store>,
    settings: ControlSettings,
    queue: mpsc::Receiver<Job>,
    events: Option<mpsc::Sender<Event>>,
    counters: Arc<Counters>,
    held: HeldCalls,
    clock: Clock,
}

impl LeaderTask {
    pub fn new(
        store: Arc<dyn Store>,
        settings: ControlSettings,
        queue: mpsc::Receiver<Job>,
        events: Option<mpsc::Sender<Event>>,
        counters: Arc<Counters>,
    ) -> Self {
        Self {
            held: HeldCalls::new(settings.lease),
            clock: Clock(SystemTime::now().into(), Instant::now()),
            store,
            settings,
            queue,
            events,
            counters,
        }
    }

    /// Loads the state and leads. After a failed commit it loads the state again.
    pub async fn run(mut self) {
        let (mut stale, mut why) = (None, "the registry is still loading its state".to_owned());
        let (mut backoff, mut patience) = (Backoff::default(), LOAD_PATIENCE);
        loop {
            let (store, settings, clock) = (self.store.clone(), self.settings.clone(), self.clock);
            let loading = load(&*store, settings, clock);
            match self
                .refuse_during(loading, std::mem::take(&mut patience), &why, stale.as_ref())
                .await
            {
                Ok(mut control) => {
                    drop(stale.take());
                    backoff.reset();
                    self.counters.loaded();
                    why = self.lead(&mut control).await;
                    stale = Some(control);
                }
                Err(failure) if failure != why => {
                    tracing::warn!("the registry cannot take over its store: {failure}");
                    why = failure;
                }
                Err(_) => {}
            }
            self.refuse_during(backoff.wait(), Duration::ZERO, &why, stale.as_ref())
                .await;
        }
    }

    /// Runs `work` while calls queue up. Once `patience` has passed, reads are answered from `stale`,
    /// the state from before the failure, and every other call is refused with `why`.
    async fn refuse_during<T>(
        &mut self,
        work: impl Future<Output = T>,
        patience: Duration,
        why: &str,
        stale: Option<&Control>,
    ) -> T {
        let mut work = pin!(work);
        if let Ok(done) = tokio::time::timeout(patience, &mut work).await {
            return done;
        }
        let problem = Problem::new(Code::Unavailable, why);
        loop {
            tokio::select! {
                done = &mut work => return done,
                Some(job) = self.queue.recv() => refuse(job, &problem, stale, self.clock.now()),
            }
        }
    }

    /// Runs rounds until a commit fails, and returns the cause of that failure.
    async fn lead(&mut self, control: &mut Control) -> String {
        let mut tick_at = self.clock.now();
        loop {
            let mut round = self.gather(control, tick_at).await;
            let now = self.clock.now();
            if round.is_eventful || now >= tick_at {
                control.tick(now);
                let changes = control.seal(now);
                let writes = std::mem::take(&mut round.writes);
                if let Err(problem) = self.commit(control, changes, writes).await {
                    tracing::error!("{problem}");
                    control
                        .mark_failed(problem.detail.clone(), problem.code == Code::OutcomeUnknown);
                    self.counters.commit_failed(control, now);
                    self.held.refuse_all(&problem);
                    round.refuse(&problem, control, now);
                    return problem.detail;
                }
                tick_at = control
                    .next_step()
                    .map_or(now + IDLE_TICK, |step| step.min(now + IDLE_TICK));
                self.held.expire(control, now);
            }
            round.answer(&mut self.held, control, self.clock.now());
        }
    }

    /// Waits for a job or for `until`, then takes in whatever else is queued.
    async fn gather(&mut self, control: &mut Control, until: Timestamp) -> Round {
        let mut round = Round::default();
        let mut next = tokio::select! {
            biased;
            Some(job) = self.queue.recv() => Some(job),
            () = tokio::time::sleep((until - self.clock.now()).duration()) => None,
        };
        let now = self.clock.now();
        for taken in 1.. {
            let Some(job) = next else { break };
            round.take(job, control, now);
            let is_full = round.decision.is_some() || taken >= JOBS_PER_ROUND;
            next = if is_full {
                None
            } else {
                self.queue.try_recv().ok()
            };
        }
        round
    }

    async fn commit(
        &mut self,
        control: &mut Control,
        mut changes: Changes,
        writes: Vec<Group>,
    ) -> Result<(), Problem> {
        if changes.groups.is_empty() && writes.is_empty() {
            return Ok(());
        }
        let group = |group: Vec<keys::Write>| {
            group
                .into_iter()
                .map(|(key, value)| (key, value.map(Into::into)))
                .collect()
        };
        let groups = changes.groups.drain(..).map(group).chain(writes).collect();
        let timer = self.counters.time_commit();
        applied(
            self.store
                .commit(Batch {
                    expected: control.version().revision,
                    groups,
                })
                .await,
        )?;
        timer.observe_duration();
        control.mark_committed();
        self.held.announce(&changes, control, self.clock.now());
        for event in changes.events {
            self.counters.committed(&event);
            tracing::info!(config = %event.config, by = event.by, reason = event.reason, "{}", event.message.escape_debug());
            if self
                .events
                .as_ref()
                .is_some_and(|events| events.try_send(event).is_err())
            {
                tracing::warn!("the webhook is too far behind, so it misses an event");
            }
        }
        Ok(())
    }
}

fn applied(commit: Commit) -> Result<(), Problem> {
    let (code, detail) = match commit {
        Commit::Applied => return Ok(()),
        Commit::Conflict => (
            Code::Unavailable,
            "another leader has written to the store: try again".to_owned(),
        ),
        Commit::Refused(error) => (
            Code::Unavailable,
            format!("the store takes no writes: {error}"),
        ),
        Commit::Unknown(error) => (
            Code::OutcomeUnknown,
            format!("the store did not confirm a write: {error}"),
        ),
    };
    Err(Problem::new(code, detail))
}

/// Commits a barrier first, so that no earlier write, its own or a deposed leader's, can land after
/// the state is read.
async fn load(
    store: &dyn Store,
    settings: ControlSettings,
    clock: Clock,
) -> Result<Control, String> {
    let (expected, _) = store
        .load(keys::INCARNATION)
        .await
        .map_err(|error| error.to_string())?;
    applied(
        store
            .commit(Batch {
                expected,
                groups: Vec::new(),
            })
            .await,
    )
    .map_err(|problem| problem.detail)?;
    let (revision, entries) = store
        .load(keys::LIVE)
        .await
        .map_err(|error| error.to_string())?;
    let records = entries
        .iter()
        .map(|(key, value)| (key.as_str(), &value[..]));
    Control::load(settings, revision, records, clock.now()).map_err(|error| error.to_string())
}

fn refuse(job: Job, problem: &Problem, stale: Option<&Control>, now: Timestamp) {
    match job {
        Job::Instance(.., reply) => drop(reply.send(Err(problem.clone()))),
        Job::Router(_, reply) => drop(reply.send(Err(problem.clone()))),
        Job::Write(_, reply) => drop(reply.send(Err(problem.clone()))),
        Job::Decide(decision) => decision(Err(problem.clone()), now)(Ok(())),
        Job::Read(reading) => reading(stale.ok_or_else(|| problem.clone()), now),
    }
}
