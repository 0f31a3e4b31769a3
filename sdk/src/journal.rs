//! What became of an instance's attempts and activation events.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use quorate_policies::{protocol::Failure, values::Generation};

use crate::{Stage, SubscriberRecord};

const KEPT_ATTEMPTS: usize = 16;

/// What became of an instance's attempts. [`Instance::journal`](crate::Instance::journal) returns
/// it.
#[derive(Debug, Clone, Default)]
pub struct Journal {
    /// The latest 16 attempts, newest first.
    pub attempts: VecDeque<AttemptRecord>,
    /// The latest attempt that brought its generation into service.
    pub last_success: Option<AttemptRecord>,
    /// The latest attempt that failed. A later success does not erase it.
    pub last_failure: Option<AttemptRecord>,
    /// How many attempts have brought their generation into service.
    pub committed: u64,
    /// How many attempts have failed.
    pub failed: u64,
    /// How many attempts were cancelled.
    pub cancelled: u64,
    /// How far each subscriber has come, by name.
    pub subscribers: BTreeMap<String, SubscriberRecord>,
}

/// One try at bringing a generation into service.
#[derive(Debug, Clone)]
pub struct AttemptRecord {
    /// The boot id and the attempt's number.
    pub id: String,
    /// The generation that was tried.
    pub generation: Generation,
    /// The stages that have ended, with the time that each took.
    pub timings: Vec<(Stage, Duration)>,
    /// How many bytes arrived, including those of transfers that broke off.
    pub downloaded_bytes: u64,
    /// How many files arrived whole.
    pub downloaded_files: u64,
    /// How many files the instance had already.
    pub reused_files: u64,
    /// How the attempt ended, or `None` if it has not.
    pub ending: Option<Ending>,
    running: Option<(Stage, Instant)>,
}

/// How an attempt ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ending {
    /// The generation came into service.
    Committed,
    /// A stage failed.
    Failed(Box<Failure>),
    /// The attempt was given up before it ended.
    Cancelled {
        /// Why it was given up, such as "generation 85 replaced it".
        reason: String,
    },
}

impl AttemptRecord {
    /// Ends the running stage, and starts `stage` if there is one.
    pub(crate) fn enter(&mut self, stage: Option<Stage>) {
        let ended = std::mem::replace(
            &mut self.running,
            stage.map(|stage| (stage, Instant::now())),
        );
        self.timings
            .extend(ended.map(|(stage, since)| (stage, since.elapsed())));
    }
}

impl Journal {
    /// Finds the attempt's record, or starts it.
    pub(crate) fn record(&mut self, id: &str, generation: Generation) -> &mut AttemptRecord {
        let found = self.attempts.iter().position(|record| record.id == id);
        if found.is_none() {
            self.attempts.truncate(KEPT_ATTEMPTS - 1);
            self.attempts.push_front(AttemptRecord {
                id: id.to_owned(),
                generation,
                timings: Vec::new(),
                downloaded_bytes: 0,
                downloaded_files: 0,
                reused_files: 0,
                ending: None,
                running: None,
            });
        }
        &mut self.attempts[found.unwrap_or(0)]
    }

    pub(crate) fn end(&mut self, id: &str, generation: Generation, ending: Ending) {
        let record = self.record(id, generation);
        record.enter(None);
        record.ending = Some(ending.clone());
        let record = record.clone();
        match ending {
            Ending::Committed => {
                let AttemptRecord {
                    downloaded_bytes,
                    downloaded_files,
                    reused_files,
                    timings,
                    ..
                } = &record;
                tracing::info!(attempt = id, %generation, downloaded_bytes, downloaded_files, reused_files, ?timings, "applied");
                self.committed += 1;
                self.last_success = Some(record);
            }
            Ending::Failed(failure) => {
                tracing::warn!(attempt = id, %generation, failure = ?failure.to_string(), "failed");
                self.failed += 1;
                self.last_failure = Some(record);
            }
            Ending::Cancelled { reason } => {
                self.cancelled += 1;
                tracing::info!(attempt = id, %generation, reason, "cancelled")
            }
        }
    }
}
