//! The stored state of one config: its pointer, its generations, its rollout and its audit log.
//!
//! Anyone may read the [`Record`] through a [`Ledger`], but only the ledger's methods can change
//! it. The ledger collects the writes that each change needs, and adds them to the next commit.

mod audit;
mod edits;
mod operations;
mod record;

use std::ops::Deref;

use serde::Serialize;

pub(super) use self::{
    audit::{Author, PROMOTER},
    edits::Move,
    record::{Content, Record, Target},
};
use super::tracked::Tracked;
use crate::{
    control::{
        changes::Changes,
        env::Env,
        keys::{self, Archive, Write},
    },
    protocol::Event,
    values::ConfigName,
};

#[derive(Debug)]
pub(super) struct Ledger {
    config: ConfigName,
    record: Tracked<Record>,
    /// The record as the store holds it.
    committed: Record,
    /// The record is part of the commit that is under way.
    is_sealed: bool,
    /// A commit that would have promoted the candidate may or may not have landed.
    is_promotion_unknown: bool,
    /// Writes that must land in one transaction with the record.
    attached: Vec<Write>,
    /// Writes that land after the record, each on its own.
    separate: Vec<Write>,
    /// Decisions to announce once they are durable.
    decisions: Vec<Event>,
}

impl Deref for Ledger {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl Ledger {
    /// Starts from a record that the store holds, or from a blank one.
    pub fn new(config: ConfigName, record: Record) -> Self {
        Self {
            config,
            committed: record.clone(),
            record: Tracked::new(record),
            is_sealed: false,
            is_promotion_unknown: false,
            attached: Vec::new(),
            separate: Vec::new(),
            decisions: Vec::new(),
        }
    }

    pub fn config(&self) -> &ConfigName {
        &self.config
    }

    pub fn archive(&mut self, series: Archive, number: u64, entry: &impl Serialize) {
        let key = series.key(&self.config, number);
        self.attached.push(keys::put(key, entry));
    }

    pub fn has_changes(&self) -> bool {
        self.record.is_edited()
    }

    pub fn is_promotion_unknown(&self) -> bool {
        self.is_promotion_unknown
    }

    /// Adds the record to `changes`, in one transaction with `membership`, if either has changed.
    /// Returns whether it did.
    pub fn seal(&mut self, membership: Option<Write>, changes: &mut Changes, env: &Env) -> bool {
        let mut group = std::mem::take(&mut self.attached);
        group.extend(membership);
        let differs = self.record.is_edited() && *self.record != self.committed;
        let is_due = differs || !group.is_empty();
        if is_due {
            let record = self.record.edit();
            record.drop_unused(&self.committed, env);
            group.push(keys::put(keys::ledger(&self.config), record));
            changes.groups.push(group);
            self.is_sealed = true;
        }
        self.record.take_edit();
        let separate = self.separate.drain(..).map(|write| vec![write]);
        changes.groups.extend(separate);
        changes.events.append(&mut self.decisions);
        is_due
    }

    pub fn mark_committed(&mut self) {
        if std::mem::take(&mut self.is_sealed) {
            self.committed = self.record.clone();
        }
    }

    /// Goes back to what the store is known to hold, after a commit that may not have landed.
    pub fn revert(&mut self, is_unknown: bool) {
        let candidate = self.committed.candidate();
        self.is_promotion_unknown = is_unknown && candidate.is_some() && self.active() == candidate;
        self.record = Tracked::new(self.committed.clone());
    }
}
