//! The one task that owns a registry's state. It decides from memory, commits in groups, and
//! answers only what is durable.

mod counters;
mod held_calls;
mod job;
mod round;
mod task;

use std::sync::Arc;

use quorate_api::{Code, Problem};
use quorate_policies::{
    control::{Control, ControlSettings},
    protocol::{Assignment, Event, Feed, InstanceReport, Refusal, RouterReport},
    values::{ConfigName, InstanceName, Span, Timestamp},
};
use tokio::sync::{mpsc, oneshot};

use self::{
    counters::Counters,
    job::{Job, Reply},
    task::LeaderTask,
};
use crate::store::{Group, Store};

/// Once this many jobs are queued, further callers wait.
const QUEUE: usize = 4096;

/// A handle through which any task sends jobs to the leader's task. It is cheap to clone.
#[derive(Clone)]
pub struct Leader {
    jobs: mpsc::Sender<Job>,
    pub(crate) counters: Arc<Counters>,
}

impl Leader {
    /// Returns the handle and the task to run behind it. Dropping the task ends every held call.
    /// Decisions go to `events` once they are durable.
    pub fn new(
        store: Arc<dyn Store>,
        settings: ControlSettings,
        events: Option<mpsc::Sender<Event>>,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let (jobs, queue) = mpsc::channel(QUEUE);
        let counters = Arc::<Counters>::default();
        let task = LeaderTask::new(store, settings, queue, events, counters.clone());
        (Self { jobs, counters }, task.run())
    }

    async fn ask<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T, Problem> {
        let gone = || {
            Problem::new(
                Code::Unavailable,
                "this registry is stopping or no longer leads: try again",
            )
        };
        let (reply, answer) = oneshot::channel();
        self.jobs.send(job(reply)).await.map_err(|_| gone())?;
        answer.await.map_err(|_| gone())?
    }

    /// A report that waits is answered after `hold` at the latest.
    pub async fn sync_instance(
        &self,
        config: ConfigName,
        name: InstanceName,
        report: Box<InstanceReport>,
        hold: Option<Span>,
    ) -> Result<Assignment, Problem> {
        self.ask(|reply| Job::Instance(config, name, report, hold, reply))
            .await
    }

    pub async fn sync_router(&self, report: RouterReport) -> Result<Feed, Problem> {
        self.ask(|reply| Job::Router(Box::new(report), reply)).await
    }

    /// Runs a decision, and returns its answer once its changes are durable.
    pub async fn decide<T: Send + 'static>(
        &self,
        decision: impl FnOnce(&mut Control, Timestamp) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Problem> {
        self.ask(|reply| {
            Job::Decide(Box::new(move |control, now| {
                let answer = control.and_then(|control| Ok(decision(control, now)?));
                Box::new(move |committed| drop(reply.send(committed.and(answer))))
            }))
        })
        .await
    }

    /// Adds `groups` to the next commit, and returns once they are durable. If this fails they may
    /// still land, but not after any later call of this method has succeeded, even an empty one.
    pub async fn write(&self, groups: Vec<Group>) -> Result<(), Problem> {
        self.ask(|reply| Job::Write(groups, reply)).await
    }

    /// Reads the committed state. This works even while the store takes no writes.
    pub async fn read<T: Send + 'static>(
        &self,
        reading: impl FnOnce(&Control, Timestamp) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Problem> {
        self.ask(|reply| {
            Job::Read(Box::new(move |control, now| {
                drop(reply.send(control.and_then(|control| Ok(reading(control, now)?))));
            }))
        })
        .await
    }
}
