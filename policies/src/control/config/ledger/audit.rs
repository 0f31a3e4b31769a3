//! Writes a config's audit log.

use super::Ledger;
use crate::{
    control::{
        env::Env,
        keys::{self, Archive},
    },
    protocol::{Event, EventKind, RolloutState},
    values::InstanceName,
};

/// The audit log keeps at least this many decisions of each config. Receipts are kept for ever.
const DECISIONS_KEPT: u64 = 100_000;
/// Instances can cause events at will, so theirs are counted apart and push out only each other.
const FLEET_EVENTS_KEPT: usize = 1000;

/// Who made a decision, and why.
#[derive(Clone, Copy)]
pub struct Author<'a> {
    pub by: &'a str,
    pub reason: Option<&'a str>,
}

/// The author of the decisions that the registry makes by itself.
pub const PROMOTER: Author = Author {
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

impl Ledger {
    /// Records a decision, in one transaction with its effects. Returns `message`, since an order
    /// is answered in the same words.
    pub fn log(&mut self, kind: EventKind, author: Author, message: &str, env: &Env) -> String {
        self.record.edit().revision = env.pending().revision;
        // Instances that come and go make the promoter change the membership.
        let is_by_fleet = kind == EventKind::MembershipChanged && author.by == PROMOTER.by;
        let event = self.next_event(kind, author, is_by_fleet, message, env);
        self.archive(Archive::Event, event.number, &event);
        self.decisions.push(event);
        message.to_owned()
    }

    /// Records something that an instance did. A whole fleet may do the same thing within one
    /// commit, so the event stays out of the ledger's transaction, whose size a store limits.
    pub fn log_instance(&mut self, kind: EventKind, name: &InstanceName, message: &str, env: &Env) {
        let (by, reason) = (name.as_str(), None);
        let event = self.next_event(kind, Author { by, reason }, true, message, env);
        let key = Archive::Event.key(&self.config, event.number);
        self.separate.push(keys::put(key, &event));
    }

    /// Numbers an event, and deletes the one that it pushes out of the log.
    fn next_event(
        &mut self,
        kind: EventKind,
        author: Author,
        is_by_fleet: bool,
        message: &str,
        env: &Env,
    ) -> Event {
        let record = self.record.edit();
        record.events += 1;
        let oldest = if is_by_fleet {
            record.fleet_events += 1;
            let stored = &mut record.stored_fleet_events;
            stored.push_back(record.events);
            let is_full = stored.len() > FLEET_EVENTS_KEPT;
            stored.pop_front_if(|_| is_full)
        } else {
            // Only decisions move this number on, so the event that has it is never a recent
            // decision.
            (record.events - record.fleet_events).checked_sub(DECISIONS_KEPT)
        };
        let deletion = oldest.map(|number| (Archive::Event.key(&self.config, number), None));
        self.separate.extend(deletion);
        let (generation, state) = match (&record.rollout, &record.last_rollout) {
            (Some(running), _) => Some((running.generation(), running.state())),
            (None, ended) => ended.as_ref().map(|last| (last.generation, last.state)),
        }
        .unzip();
        let is_failure = kind == EventKind::Ended && state != Some(RolloutState::Complete);
        let ended = record.last_rollout.as_ref().filter(|_| is_failure);
        Event {
            config: self.config.clone(),
            number: record.events,
            at: env.now,
            kind,
            by: author.by.to_owned(),
            message: message.to_owned(),
            reason: author.reason.map(str::to_owned),
            generation,
            state,
            findings: ended.map_or_default(|last| last.verdict.findings.clone()),
            urgent: generation.is_some_and(|generation| record.is_urgent(generation)),
        }
    }
}
