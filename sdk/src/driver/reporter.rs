//! How an attempt's task tells the driver and the journal what is happening.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

use crate::{
    AttemptRecord, Ending, Fault, Secrets, Stage,
    instance::Shared,
    machine::{Attempt, Outcome},
};

#[derive(Clone)]
pub(crate) struct Reporter {
    pub attempt: Attempt,
    pub shared: Arc<Shared>,
    /// The channel needs no bound, because an attempt sends a few outcomes and then only one for
    /// each health check or retry.
    pub outcomes: UnboundedSender<(Attempt, Outcome)>,
}

impl Reporter {
    pub fn attempt_id(&self) -> String {
        self.shared.attempt_id(self.attempt)
    }

    pub fn send(&self, outcome: Outcome) {
        // An error means that the instance has stopped.
        let _ = self.outcomes.send((self.attempt, outcome));
    }

    pub fn note(&self, change: impl FnOnce(&mut AttemptRecord)) {
        change(
            self.shared
                .journal
                .lock()
                .record(&self.attempt_id(), self.attempt.generation),
        );
    }

    pub fn enter(&self, stage: Stage) {
        self.note(|record| record.enter(Some(stage)));
    }

    pub fn end(&self, ending: Ending) {
        self.shared
            .journal
            .lock()
            .end(&self.attempt_id(), self.attempt.generation, ending);
    }

    pub fn fail(&self, fault: Fault, secrets: &Secrets) {
        let outcome = if fault.is_crash {
            Outcome::Crashed
        } else {
            Outcome::Failed
        };
        let mut failure = fault.into_failure(secrets);
        failure.attempt = self.attempt_id();
        self.end(Ending::Failed(failure.clone()));
        self.send(outcome(failure));
    }
}
