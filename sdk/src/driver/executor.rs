//! Carries out the machine's work, each attempt in a task of its own.

use std::{
    collections::{BTreeMap, HashMap},
    panic::AssertUnwindSafe,
    sync::Arc,
};

use futures::FutureExt;
use quorate_api::Client;
use quorate_policies::{protocol::Assigned, values::Generation};
use tokio::{
    sync::{mpsc::UnboundedSender, oneshot},
    task::AbortHandle,
};
use tokio_util::sync::CancellationToken;

use super::Reporter;
use crate::{
    Ending, Fault, Host, Instance, Stage, Tenure,
    attempt::{Enclosed, Preparation},
    cache::Cache,
    machine::{Attempt, Machine, Outcome, Work},
    snapshot::{Applied, Held, Staged},
};

/// An attempt's latest task.
struct Task<T> {
    abort: AbortHandle,
    /// The task sends its staged generation here before it reports `Staged`.
    staged: Option<oneshot::Receiver<Staged<T>>>,
    applied: Option<Arc<Applied<T>>>,
    withdrawn: CancellationToken,
}

/// Owns the running tasks and the generations that they have staged.
pub(super) struct Executor<H: Host> {
    instance: Instance<H::Config>,
    client: Client,
    cache: Option<Arc<Cache>>,
    host: Arc<H>,
    outcomes: UnboundedSender<(Attempt, Outcome)>,
    tasks: HashMap<Attempt, Task<H::Config>>,
    staged: BTreeMap<Generation, Arc<Staged<H::Config>>>,
    /// The release and files sent along with the latest assignment, for the attempts that it starts.
    pub enclosure: Option<Arc<Enclosed>>,
}

impl<H: Host> Executor<H> {
    pub fn new(
        instance: Instance<H::Config>,
        client: Client,
        cache: Option<Arc<Cache>>,
        host: H,
        outcomes: UnboundedSender<(Attempt, Outcome)>,
    ) -> Self {
        Self {
            instance,
            client,
            cache,
            host: Arc::new(host),
            outcomes,
            tasks: HashMap::new(),
            staged: BTreeMap::new(),
            enclosure: None,
        }
    }

    pub fn reporter(&self, attempt: Attempt) -> Reporter {
        Reporter {
            attempt,
            shared: self.instance.shared.clone(),
            outcomes: self.outcomes.clone(),
        }
    }

    pub fn start(&mut self, work: Work) {
        match work {
            Work::Prepare(attempt, assigned) => self.prepare(attempt, assigned),
            Work::Apply(attempt) => self.apply(attempt),
            Work::Withdraw(attempt) => {
                if let Some(task) = self.tasks.get_mut(&attempt) {
                    task.applied = None;
                    task.withdrawn.cancel();
                }
            }
            Work::Cancel(attempt, reason) => {
                if let Some(task) = self.tasks.remove(&attempt) {
                    task.abort.abort();
                }
                self.reporter(attempt).end(Ending::Cancelled { reason });
            }
            Work::Discard(generation) => drop(self.staged.remove(&generation)),
            Work::Exit(_) => {}
        }
    }

    /// If `outcome` is a task's last, forgets the task and keeps the generation that it staged.
    pub fn collect(&mut self, attempt: Attempt, outcome: &Outcome) {
        if matches!(
            outcome,
            Outcome::Staged | Outcome::Stopped | Outcome::Failed(_) | Outcome::Crashed(_)
        ) && let Some(Task {
            staged: Some(mut staged),
            ..
        }) = self.tasks.remove(&attempt)
            && let Ok(staged) = staged.try_recv()
        {
            self.staged.insert(attempt.generation, Arc::new(staged));
        }
    }

    /// Swaps in the set of generations that the fence admits, all at once.
    pub fn hold(&self, machine: &Machine) {
        let held = &self.instance.serving.held;
        let before = held.load();
        if before.current != machine.current()
            || !machine
                .held()
                .eq(before.generations.iter().map(|applied| applied.attempt))
        {
            let generations = machine
                .held()
                .filter_map(|attempt| self.tasks.get(&attempt)?.applied.clone());
            held.store(Arc::new(Held {
                current: machine.current(),
                generations: generations.collect(),
            }));
        }
    }

    /// Removes the cached generations that nothing needs.
    pub fn sweep(&self, assigned: &[Assigned]) {
        let Some(cache) = &self.cache else { return };
        for generation in cache.generations() {
            let is_needed = assigned
                .iter()
                .any(|assigned| assigned.generation == generation)
                || self.staged.contains_key(&generation)
                || self.host.needs(&cache.folder(generation));
            if !is_needed && let Err(error) = cache.remove(generation) {
                tracing::warn!(%generation, %error, "cannot remove a cached generation");
            }
        }
    }

    fn prepare(&mut self, attempt: Attempt, assigned: Assigned) {
        let (reporter, host) = (self.reporter(attempt), self.host.clone());
        reporter.enter(Stage::Manifest);
        let preparation = Preparation {
            settings: self.instance.shared.settings.clone(),
            client: self.client.clone(),
            cache: self.cache.clone(),
            assigned,
            enclosure: self.enclosure.clone(),
            neighbours: self
                .staged
                .values()
                .map(|staged| staged.bundle.clone())
                .collect(),
            reporter: reporter.clone(),
        };
        let (deliver, staged) = oneshot::channel();
        let abort = self.spawn(attempt, Stage::Validate, async move {
            if let Some(staged) = preparation.run(&*host).await {
                let _ = deliver.send(staged);
                reporter.note(|record| record.enter(None));
                reporter.send(Outcome::Staged);
            }
        });
        self.tasks.insert(
            attempt,
            Task {
                abort,
                staged: Some(staged),
                applied: None,
                withdrawn: CancellationToken::new(),
            },
        );
    }

    fn apply(&mut self, attempt: Attempt) {
        let Some(staged) = self.staged.get(&attempt.generation).cloned() else {
            return;
        };
        let Instance { shared, serving } = &self.instance;
        let (withdrawn, released) = (CancellationToken::new(), CancellationToken::new());
        let applied = Applied::new(
            attempt,
            staged.clone(),
            &shared.settings.name,
            &shared.boot,
            released.clone().drop_guard(),
        );
        let applied = Arc::new(applied);
        let mut in_memory = serving.in_memory.lock();
        in_memory.retain(|applied| applied.strong_count() > 0);
        in_memory.push(Arc::downgrade(&applied));

        let tenure = Tenure {
            bundle: staged.bundle.clone(),
            reporter: self.reporter(attempt),
            withdrawn: withdrawn.clone(),
            released,
            holds: applied.holds.clone(),
            drain_timeout: shared.settings.drain_timeout,
        };
        tenure.reporter.enter(Stage::Apply);
        let host = self.host.clone();
        let abort = self.spawn(attempt, Stage::Apply, async move {
            match host.run(&staged.config, &tenure).await {
                Ok(()) => tenure.reporter.send(Outcome::Stopped),
                Err(fault) => tenure.reporter.fail(fault, staged.bundle.secrets()),
            }
        });
        self.tasks.insert(
            attempt,
            Task {
                abort,
                staged: None,
                applied: Some(applied),
                withdrawn,
            },
        );
    }

    /// Runs `task`, and reports a panic in it as a failure. The attempt would otherwise never end.
    fn spawn(
        &self,
        attempt: Attempt,
        stage: Stage,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> AbortHandle {
        let reporter = self.reporter(attempt);
        let guarded = async move {
            if AssertUnwindSafe(task).catch_unwind().await.is_err() {
                reporter.fail(
                    Fault::new(stage, "panicked", "the program panicked"),
                    &Default::default(),
                );
            }
        };
        tokio::spawn(guarded).abort_handle()
    }
}
