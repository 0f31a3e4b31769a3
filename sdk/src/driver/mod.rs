//! The task that runs an instance. It feeds the machine the registry's answers, the outcomes of
//! attempts and the time, and starts the work that the machine asks for.

mod executor;
mod reporter;

use std::{future::pending, pin::pin, sync::Arc};

use quorate_api::{Client, ClientError, Code, Synced};
use quorate_policies::{
    protocol::Assignment,
    values::{Span, Timestamp},
};
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use self::executor::Executor;
pub(crate) use self::reporter::Reporter;
use crate::{
    Ending, Error, Fault, Host, Instance, Stage,
    attempt::Enclosed,
    cache::Cache,
    instance::Shared,
    machine::{Attempt, Machine, Outcome, Work},
    sync::Link,
};

struct Driver<H: Host> {
    shared: Arc<Shared>,
    machine: Machine,
    executor: Executor<H>,
    born: Instant,
    /// The assignment to keep on disk.
    saved: watch::Sender<Option<Assignment>>,
    /// Whether the first call to the registry has ended. A saved assignment is not followed before
    /// that, since the registry may have a newer one.
    has_asked: bool,
    /// The last call's error, so that each new cause is logged once.
    trouble: Option<String>,
    is_leaving: bool,
    needs_sweep: bool,
}

pub(crate) async fn run<H: Host>(
    instance: Instance<H::Config>,
    client: Client,
    cache: Option<Cache>,
    host: H,
) {
    let (shared, cache) = (instance.shared.clone(), cache.map(Arc::new));
    let _stopped = shared.stopped.clone().drop_guard();
    let settings = &shared.settings;
    let (outcome_sender, mut outcomes) = mpsc::unbounded_channel();
    let (answer_sender, mut answers) = mpsc::channel(1);
    let saved = cache.as_ref().and_then(|cache| cache.assignment());
    let mut driver = Driver {
        shared: shared.clone(),
        machine: Machine::new(
            settings.profile.max_generations,
            settings.confirm_timeout.into(),
            settings.on_failure,
        ),
        executor: Executor::new(
            instance,
            client.clone(),
            cache.clone(),
            host,
            outcome_sender,
        ),
        born: Instant::now(),
        saved: watch::Sender::new(saved.clone()),
        has_asked: false,
        trouble: None,
        is_leaving: false,
        needs_sweep: true,
    };
    if let Some(saved) = saved {
        driver.machine.assign(saved);
    }
    let saving = cache
        .clone()
        .map(|cache| tokio::spawn(save_assignments(cache, driver.saved.subscribe())));
    let mut link = pin!(Link::new(shared.clone(), client, answer_sender).run());
    while driver.step() {
        let wake_at = driver.wake_at();
        tokio::select! {
            biased;
            Some((attempt, outcome)) = outcomes.recv() => {
                let mut next = Some((attempt, outcome));
                // Mere progress starts no work, so it shares its step with what follows it.
                while let Some((attempt, outcome)) = next {
                    let is_progress = matches!(outcome, Outcome::Downloaded | Outcome::Validated(_));
                    driver.record(attempt, outcome);
                    next = is_progress.then(|| outcomes.try_recv().ok()).flatten();
                }
            }
            // The link is polled again only after the next step, so its report follows the answer.
            Some(answer) = answers.recv() => driver.hear(answer),
            () = shared.leaving.cancelled(), if !driver.is_leaving => driver.leave(settings.confirm_timeout.into()),
            () = sleep_until(wake_at) => {}
            never = &mut link => match never {},
        }
    }
    drop(driver);
    if let Some(saving) = saving {
        let _ = saving.await;
    }
    // The data folder is free for the next boot by the time that this one counts as stopped.
    cache.inspect(|cache| cache.unlock());
}

impl<H: Host> Driver<H> {
    fn now(&self) -> Timestamp {
        Timestamp::default() + self.born.elapsed().into()
    }

    fn wake_at(&self) -> Option<Instant> {
        let since_birth = self.machine.wake_at()? - Timestamp::default();
        Some(self.born + since_birth.duration())
    }

    /// Steps the machine, starts its work and publishes the new status. It returns false when the
    /// instance has stopped.
    fn step(&mut self) -> bool {
        let may_step = self.has_asked || self.is_leaving;
        let work = if may_step {
            self.machine.step(self.now())
        } else {
            Vec::new()
        };
        if self.machine.is_leaving() {
            // Hosts read this, and the machine may have decided to leave by itself.
            self.shared.leaving.cancel();
        }
        self.executor.hold(&self.machine);
        for work in work {
            if let Work::Exit(failure) = work {
                let mut error = self.shared.error.lock();
                *error = error.take().or(failure.map(Error::ActiveFailed));
                return false;
            }
            self.needs_sweep |= matches!(work, Work::Discard(_));
            self.executor.start(work);
        }
        self.executor.enclosure = None;
        // Old generations stay on disk until the work is done, since their files may be reused.
        if let Some(assignment) = self.machine.assignment()
            && may_step
            && !self.machine.is_busy()
            && std::mem::take(&mut self.needs_sweep)
        {
            self.executor.sweep(&assignment.generations);
        }
        let status = self.machine.status();
        self.shared.reported.send_modify(|reported| {
            reported.sequence += u64::from(reported.status != status);
            reported.status = status;
            reported.seen = self.machine.seen();
            reported.leading = self.machine.leading();
            reported.changes_at = self.wake_at();
            reported.is_busy = self.machine.is_busy();
        });
        true
    }

    fn record(&mut self, attempt: Attempt, outcome: Outcome) {
        self.executor.collect(attempt, &outcome);
        let is_commit = outcome == Outcome::Ready;
        let recorded = self.machine.record(attempt, outcome, self.now());
        if is_commit {
            let reporter = self.executor.reporter(attempt);
            match recorded {
                Ok(()) => reporter.end(Ending::Committed),
                Err(conflict) => reporter.fail(
                    Fault::of(Stage::Commit, "commit_conflict", &conflict),
                    &Default::default(),
                ),
            }
        }
    }

    fn hear(&mut self, answer: Result<Synced, ClientError>) {
        self.has_asked = true;
        let trouble = answer.as_ref().err().map(ToString::to_string);
        let earlier = std::mem::replace(&mut self.trouble, trouble);
        match answer {
            Ok(Synced {
                mut assignment,
                files,
            }) => {
                let enclosure = assignment.enclosure.take();
                self.executor.enclosure =
                    enclosure.map(|sent| Arc::new(Enclosed::new(sent, files)));
                if earlier.is_some() {
                    tracing::info!("the registry answers again");
                }
                if self
                    .machine
                    .seen()
                    .is_some_and(|seen| !seen.shares_store(assignment.version))
                {
                    tracing::warn!(
                        "the registry has another store than before; what is held stays until that has an active generation"
                    );
                }
                if !self.machine.assign(assignment) {
                    return;
                }
                *self.shared.heard_at.lock() = std::time::Instant::now();
                let lasting = self.machine.lasting_assignment().map(|lasting| Assignment {
                    drain_confirmed: false,
                    ..lasting.clone()
                });
                if *self.saved.borrow() != lasting {
                    self.saved.send_replace(lasting);
                }
            }
            Err(error) if self.is_fatal(&error) => {
                self.shared.error.lock().get_or_insert(error.into());
                self.leave(Span::ZERO);
            }
            Err(error) if earlier != self.trouble => {
                tracing::warn!(%error, "keeping what is held, and trying again")
            }
            Err(_) => {}
        }
    }

    /// Says whether `error` stops the instance. Once it has an assignment, only being superseded
    /// does. Before that, any lasting refusal does, such as that of a wrong token.
    fn is_fatal(&self, error: &ClientError) -> bool {
        match error.code() {
            Some(Code::Superseded) => true,
            Some(Code::Frozen | Code::BootConflict) => false,
            _ => !error.is_transient() && self.machine.seen().is_none(),
        }
    }

    fn leave(&mut self, patience: Span) {
        self.is_leaving = true;
        // Routers hear of a departure through the registry, so without it none will confirm.
        let patience = if self.trouble.is_some() {
            Span::ZERO
        } else {
            patience
        };
        self.machine.leave(patience, self.now());
    }
}

async fn sleep_until(moment: Option<Instant>) {
    match moment {
        Some(moment) => tokio::time::sleep_until(moment).await,
        None => pending().await,
    }
}

/// Saves each new assignment to disk. It writes one at a time, so that an older one never
/// overwrites a newer one.
async fn save_assignments(cache: Arc<Cache>, mut latest: watch::Receiver<Option<Assignment>>) {
    while latest.changed().await.is_ok() {
        let (cache, assignment) = (cache.clone(), latest.borrow_and_update().clone());
        let save =
            move || assignment.map_or(Ok(()), |assignment| cache.save_assignment(&assignment));
        if let Ok(Err(error)) = tokio::task::spawn_blocking(save).await {
            tracing::warn!(%error, "cannot save the assignment, so a restart will need the registry");
        }
    }
}
