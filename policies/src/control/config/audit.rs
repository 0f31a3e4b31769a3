//! Writes a config's audit log.

use super::{Config, Env};
use crate::{
    control::keys::{self, Archive},
    protocol::{Event, EventKind},
    values::InstanceName,
};

/// The audit log keeps this many events of each config. Receipts are kept for ever.
const EVENTS_KEPT: u64 = 100_000;

/// Who made a decision, and why.
#[derive(Clone, Copy)]
pub(super) struct Author<'a> {
    pub by: &'a str,
    pub reason: Option<&'a str>,
}

/// The author of decisions that nobody asked for.
pub(super) const PROMOTER: Author = Author {
    by: "promoter",
    reason: None,
};

impl<'a> Author<'a> {
    pub fn because(self, reason: &'a str) -> Self {
        Self {
            reason: Some(reason),
            ..self
        }
    }
}

impl Config {
    /// Records a decision, in one transaction with its effects.
    pub(super) fn log(&mut self, kind: EventKind, author: Author, message: &str, env: &Env) {
        self.ledger.revision = env.pending.revision;
        let event = self.next_event(kind, author, message, env);
        self.archive(Archive::Event, event.number, &event);
        self.journal.events.push(event);
    }

    /// Records something that an instance did. A whole fleet may do so within one commit, so it
    /// stays out of the ledger's transaction.
    pub(super) fn log_instance(
        &mut self,
        kind: EventKind,
        name: &InstanceName,
        message: &str,
        env: &Env,
    ) {
        let author = Author {
            by: name.as_str(),
            reason: None,
        };
        let event = self.next_event(kind, author, message, env);
        let key = Archive::Event.key(&self.name, event.number);
        self.journal.separate.push(keys::put(key, &event));
    }

    /// Numbers an event, and deletes the one that it pushes out of the log.
    fn next_event(&mut self, kind: EventKind, author: Author, message: &str, env: &Env) -> Event {
        self.journal.is_touched = true;
        let ledger = &mut self.ledger;
        ledger.events += 1;
        if ledger.events > EVENTS_KEPT {
            let oldest = Archive::Event.key(&self.name, ledger.events - EVENTS_KEPT);
            self.journal.separate.push((oldest, None));
        }
        let (generation, state) = match (&ledger.rollout, &ledger.last_rollout) {
            (Some(running), _) => Some((running.expected.generation, running.state())),
            (None, ended) => ended.as_ref().map(|last| (last.generation, last.state)),
        }
        .unzip();
        Event {
            config: self.name.clone(),
            number: ledger.events,
            at: env.now,
            kind,
            by: author.by.to_owned(),
            message: message.to_owned(),
            reason: author.reason.map(str::to_owned),
            generation,
            state,
        }
    }
}
