//! The update machine's decisions, free of IO: assignments, the results of work and the time go
//! in; work to do and the instance's status come out.

mod follow;
mod slot;
mod standby;
mod step;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use quorate_policies::{
    protocol::{
        Assigned, Assignment, Exit, Exits, Failure, GenerationStatus, InstanceStatus, Lifecycle,
        Presence,
    },
    releases::Validator,
    values::{Generation, Span, Timestamp, Version},
};

use self::slot::{Phase, Slot};

/// How many generations' counts of exits are remembered.
const EXITS_KEPT: usize = 64;

/// What an instance does when the active generation fails to load.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnFailure {
    /// Serve what it holds, and try again.
    #[default]
    Keep,
    /// Take no traffic, and try again.
    Unready,
    Exit,
}

/// One try at bringing a generation into service.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attempt {
    pub generation: Generation,
    /// Counts this boot's attempts from 1.
    pub number: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Work {
    /// Download, verify and validate. Ends in `Staged` or `Failed`.
    Prepare(Attempt, Assigned),
    /// Bring the staged generation up. Leads to `Ready`, and ends in `Stopped` or `Failed`.
    Apply(Attempt),
    /// It is no longer held: let its requests finish, then stop it. Ends in `Stopped`.
    Withdraw(Attempt),
    /// Abandon the attempt, for this reason.
    Cancel(Attempt, String),
    /// Forget what was staged.
    Discard(Generation),
    /// Everything has stopped; with the active generation's failure, if that is why.
    Exit(Option<Box<Failure>>),
}

/// News of an attempt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Downloaded,
    Validated(Validator),
    Staged,
    /// Asks to commit: the generation can execute requests.
    Ready,
    Healthy,
    Unhealthy(String),
    /// What operators should know about the generation while it is in service.
    Warnings(Vec<String>),
    /// A setback that the attempt itself retries.
    Trouble(String),
    /// The application or one of its workers ended unasked, for this cause. It is only counted.
    Exited(Exit, String),
    /// Whether requests have stopped coming, which ends a standby.
    Idle(bool),
    /// The application died. It is restarted unless that keeps happening.
    Crashed(Box<Failure>),
    Failed(Box<Failure>),
    Stopped,
}

/// The attempt lost its generation to a cancellation or to a later attempt, so its news is void.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the assignment changed while the attempt ran")]
pub struct Conflict;

/// Call [`Machine::step`] after each input and when [`Machine::wake_at`] comes.
#[derive(Debug, Clone, Default)]
pub struct Machine {
    max_generations: usize,
    /// How long routers get to confirm a drain.
    confirm_timeout: Span,
    on_failure: OnFailure,
    assignment: Option<Assignment>,
    /// The last assignment of an earlier store, while the present store has no active generation.
    inherited: Option<Assignment>,
    slots: BTreeMap<Generation, Slot>,
    /// Where unstamped requests last ran, and so what a failed switch returns to.
    pointer: Option<Generation>,
    attempts: u64,
    applies: u64,
    /// During a switch in place, when it goes ahead unconfirmed.
    switch_at: Option<Timestamp>,
    /// During a departure, when it goes ahead unconfirmed.
    leave_at: Option<Timestamp>,
    fatal: Option<Box<Failure>>,
    /// The last dropped generations that ended rejected or stale, which stay visible.
    ended: VecDeque<GenerationStatus>,
    trouble: Option<(Attempt, String)>,
    /// Kept apart from the slots, so that a count goes on when its generation is assigned again.
    exits: BTreeMap<Generation, Exits>,
    now: Timestamp,
}

impl Machine {
    pub fn new(max_generations: u8, confirm_timeout: Span, on_failure: OnFailure) -> Self {
        Self {
            max_generations: max_generations.into(),
            confirm_timeout,
            on_failure,
            ..Self::default()
        }
    }

    /// Takes in news of an attempt. With `Ready` this is the commit, which compares the attempt
    /// with the one that its generation expects and changes nothing if they differ.
    pub fn record(
        &mut self,
        attempt: Attempt,
        outcome: Outcome,
        now: Timestamp,
    ) -> Result<(), Conflict> {
        let slot = self.slots.get_mut(&attempt.generation);
        let slot = slot
            .filter(|slot| slot.attempt == attempt)
            .ok_or(Conflict)?;
        match &outcome {
            Outcome::Trouble(text) | Outcome::Unhealthy(text) => {
                self.trouble = Some((attempt, text.clone()))
            }
            Outcome::Crashed(failure) => self.trouble = Some((attempt, failure.to_string())),
            Outcome::Downloaded | Outcome::Healthy => {
                self.trouble.take_if(|(troubled, _)| *troubled == attempt);
            }
            Outcome::Exited(exit, cause) => {
                if self.exits.len() >= EXITS_KEPT && !self.exits.contains_key(&attempt.generation) {
                    self.exits.pop_first();
                }
                let exits = self.exits.entry(attempt.generation).or_default();
                exits.record(*exit, cause.clone());
            }
            Outcome::Ready => self.applies += 1,
            _ => {}
        }
        slot.record(outcome, self.applies, now);
        Ok(())
    }

    /// Starts a graceful departure, which goes ahead once routers confirm or `patience` has passed.
    pub fn leave(&mut self, patience: Span, now: Timestamp) {
        if let (None, Some(assignment)) = (self.leave_at, &mut self.assignment) {
            // What routers confirmed was a drain; the registry has yet to hear of the departure.
            assignment.drain_confirmed = false;
        }
        let deadline = now + patience;
        self.leave_at = Some(self.leave_at.map_or(deadline, |at| at.min(deadline)));
    }

    pub fn is_leaving(&self) -> bool {
        self.leave_at.is_some()
    }

    pub fn assignment(&self) -> Option<&Assignment> {
        self.assignment.as_ref()
    }

    pub fn seen(&self) -> Option<Version> {
        self.assignment
            .as_ref()
            .map(|assignment| assignment.version)
    }

    /// What the fence admits requests to.
    pub fn held(&self) -> impl Iterator<Item = Attempt> {
        let serves = !self.is_unready();
        self.slots
            .values()
            .filter(move |slot| serves && slot.is_applied())
            .map(|slot| slot.attempt)
    }

    /// Where unstamped requests run.
    pub fn current(&self) -> Option<Generation> {
        self.pointer
            .filter(|pointer| self.held().any(|held| held.generation == *pointer))
    }

    /// Whether the status is about to change by itself, so that a report may as well wait.
    pub fn is_busy(&self) -> bool {
        self.slots.values().any(|slot| {
            matches!(
                slot.phase,
                Phase::Preparing(_) | Phase::Starting(_) | Phase::Stopping
            )
        })
    }

    /// The next moment at which time alone changes something.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let slots = self.slots.values().filter_map(Slot::wake_at);
        slots
            .chain(
                self.slots
                    .values()
                    .filter_map(|slot| slot.standby.wake_at()),
            )
            .chain(self.switch_at)
            .chain(self.leave_at)
            .filter(|at| *at > self.now)
            .min()
    }

    /// As of the last step.
    pub fn status(&self) -> InstanceStatus {
        let live = self.assignment.iter().flat_map(|assignment| {
            self.slots
                .values()
                .map(|slot| slot.status(assignment, self.now))
        });
        let with_exits = |status: GenerationStatus| GenerationStatus {
            ends: self
                .exits
                .get(&status.generation)
                .cloned()
                .unwrap_or_default(),
            ..status
        };
        InstanceStatus {
            presence: if self.leave_at.is_some() {
                Presence::Leaving
            } else if self.switch_at.is_some() || self.is_unready() {
                Presence::Draining
            } else {
                Presence::Serving
            },
            generations: live
                .chain(self.ended.iter().cloned())
                .map(with_exits)
                .collect(),
            warnings: self.warnings(),
            last_error: self.trouble.as_ref().map(|(_, text)| text.clone()),
        }
    }

    fn warnings(&self) -> Vec<String> {
        let held = self.slots.values().filter(|slot| slot.is_applied());
        let distinct: BTreeSet<_> = held.flat_map(|slot| &slot.warnings).collect();
        distinct.into_iter().cloned().collect()
    }

    fn is_unready(&self) -> bool {
        self.on_failure == OnFailure::Unready && self.active_failure().is_some()
    }

    /// Why the active generation, where this instance should run on it, does not load.
    fn active_failure(&self) -> Option<&Failure> {
        let assignment = self.assignment.as_ref()?;
        let active = assignment
            .active
            .filter(|_| assignment.active == assignment.current)?;
        self.slots.get(&active)?.rejection.as_deref()
    }

    fn remember(&mut self, mut status: GenerationStatus) {
        const KEPT: usize = 2;
        if !matches!(status.state, Lifecycle::Rejected { .. }) {
            status.state = Lifecycle::Stale;
        }
        self.ended.push_front(status);
        self.ended.truncate(KEPT);
    }
}
