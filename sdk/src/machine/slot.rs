//! The state of one generation on an instance, from its assignment until it is dropped.

use quorate_policies::{
    protocol::{Ack, Assigned, Assignment, Exits, Failure, GenerationStatus, Lifecycle},
    releases::Validator,
    values::{Span, Timestamp, Version},
};

use super::{Attempt, Outcome, standby::Standby};

/// A generation is rejected at this many crashes, unless it ran for `STEADY_RUN` between them.
const CRASH_LOOP: u32 = 3;
const STEADY_RUN: Span = Span::from_secs(60);
const FIRST_PAUSE_MS: u64 = 200;
const LONGEST_PAUSE_MS: u64 = 60_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Phase {
    /// No attempt runs, and none starts before this time.
    Idle(Timestamp),
    Preparing(Lifecycle),
    Staged,
    /// The host has been bringing it up since this time.
    Starting(Timestamp),
    Applied {
        sequence: u64,
        since: Timestamp,
        healthy_since: Option<Timestamp>,
    },
    Stopping,
}

#[derive(Debug, Clone)]
pub(super) struct Slot {
    pub assigned: Assigned,
    pub attempt: Attempt,
    pub phase: Phase,
    /// The version of the last assignment that listed it.
    pub listed_at: Version,
    /// Why it was rejected. This stays through retries, until one of them is applied.
    pub rejection: Option<Box<Failure>>,
    /// Whether this attempt has been applied once. Applying the generation again then counts as a
    /// new attempt.
    pub spent: bool,
    pub standby: Standby,
    pub warnings: Vec<String>,
    validator: Option<Validator>,
    failures: u32,
}

impl Slot {
    pub fn new(assigned: Assigned) -> Self {
        Self {
            assigned,
            attempt: Attempt {
                generation: assigned.generation,
                number: 0,
            },
            phase: Phase::Idle(Timestamp::default()),
            listed_at: Version::default(),
            rejection: None,
            spent: false,
            standby: Standby::default(),
            warnings: Vec::new(),
            validator: None,
            failures: 0,
        }
    }

    pub fn is_applied(&self) -> bool {
        matches!(self.phase, Phase::Applied { .. })
    }

    /// Whether it takes up one of the instance's `max_generations`.
    pub fn is_running(&self) -> bool {
        self.is_applied() || matches!(self.phase, Phase::Starting(_) | Phase::Stopping)
    }

    /// Whether it was rejected, and no retry has staged it since.
    pub fn is_unusable(&self) -> bool {
        self.rejection.is_some() && matches!(self.phase, Phase::Idle(_) | Phase::Preparing(_))
    }

    /// Moves to the phase that `outcome` leads to. If that is `Applied`, `sequence` is its number
    /// among the applies of this boot.
    pub fn record(&mut self, outcome: Outcome, sequence: u64, now: Timestamp) {
        match (outcome, &mut self.phase) {
            (Outcome::Downloaded, Phase::Preparing(state)) => *state = Lifecycle::Downloaded,
            (Outcome::Validated(validator), Phase::Preparing(state)) => {
                *state = Lifecycle::Validated;
                self.validator = Some(validator);
            }
            (Outcome::Staged, Phase::Preparing(_))
            | (Outcome::Stopped | Outcome::Crashed(_), Phase::Stopping) => {
                self.phase = Phase::Staged
            }
            (Outcome::Ready, Phase::Starting(_)) => {
                self.phase = Phase::Applied {
                    sequence,
                    since: now,
                    healthy_since: Some(now),
                };
                self.rejection = None;
                self.spent = true;
                self.standby.is_idle = false;
            }
            (Outcome::Idle(is_idle), _) => self.standby.is_idle = is_idle,
            (Outcome::Healthy, Phase::Applied { healthy_since, .. }) => {
                healthy_since.get_or_insert(now);
            }
            (Outcome::Unhealthy(_), Phase::Applied { healthy_since, .. }) => *healthy_since = None,
            (Outcome::Warnings(warnings), _) => self.warnings = warnings,
            (Outcome::Crashed(failure), _) => {
                self.pause(0, now);
                if self.failures >= CRASH_LOOP {
                    self.rejection = Some(failure);
                }
            }
            (Outcome::Failed(failure), phase) => {
                // An instance that switches in place serves nothing while it tries, so it pauses
                // ten times as long as the failed try took.
                let spent = if let Phase::Starting(since) = *phase {
                    (now - since).millis()
                } else {
                    0
                };
                self.pause(10 * spent, now);
                self.rejection = Some(failure);
            }
            _ => {}
        }
    }

    fn pause(&mut self, least_ms: u64, now: Timestamp) {
        if matches!(self.phase, Phase::Applied { since, .. } if now - since >= STEADY_RUN) {
            self.failures = 0;
        }
        let pause = (FIRST_PAUSE_MS << self.failures.min(16))
            .max(least_ms)
            .min(LONGEST_PAUSE_MS);
        self.failures = self.failures.saturating_add(1);
        self.phase = Phase::Idle(now + Span::from_millis(pause));
    }

    /// Returns the time at which its pause or its health window ends.
    pub fn wake_at(&self) -> Option<Timestamp> {
        match self.phase {
            Phase::Idle(until) => Some(until),
            Phase::Applied { healthy_since, .. } => {
                Some(healthy_since? + Span::from_millis(self.assigned.health_window_ms))
            }
            _ => None,
        }
    }

    pub fn status(&self, assignment: &Assignment, now: Timestamp) -> GenerationStatus {
        let state = match (&self.rejection, &self.phase) {
            (Some(failure), _) => Lifecycle::Rejected {
                failure: failure.clone(),
            },
            (_, Phase::Idle(_)) => Lifecycle::Discovered,
            (_, Phase::Preparing(state)) => state.clone(),
            (_, Phase::Staged | Phase::Starting(_) | Phase::Stopping) => Lifecycle::Staged,
            (_, Phase::Applied { sequence, .. }) => match self.wake_at() {
                Some(window_end) if window_end <= now => Lifecycle::HealthyAcked {
                    ack: Ack {
                        membership_epoch: assignment.membership_epoch,
                        rollout_epoch: assignment.rollout_epoch,
                        apply_sequence: *sequence,
                        healthy_ms: self.assigned.health_window_ms,
                    },
                },
                window_end => Lifecycle::Applied {
                    healthy: window_end.is_some(),
                },
            },
        };
        GenerationStatus {
            generation: self.assigned.generation,
            digest: self.assigned.digest,
            validator: self.validator.clone(),
            state,
            ends: Exits::default(),
        }
    }
}
