//! An instance that does as it is told.

use std::collections::BTreeMap;

use super::world::BEAT;
use crate::{protocol::*, releases::*, values::*};

pub struct Puppet {
    pub report: InstanceReport,
    pub assignment: Assignment,
    pub is_silent: bool,
    /// Has the last word on what it reports of each generation.
    pub edit: fn(&mut GenerationStatus),
    applied_at: BTreeMap<Generation, Timestamp>,
}

impl Puppet {
    /// In the zone that is the first letter of `name`.
    pub fn new(name: &str, boot: BootId) -> Self {
        let profile = Profile {
            address: "10.0.0.1:80".parse().ok(),
            zone: name[..1].parse().unwrap(),
            ..Profile::default()
        };
        let status = InstanceStatus::default();
        let report = InstanceReport {
            boot,
            supersedes: None,
            sequence: 0,
            seen: None,
            wait: false,
            profile,
            status,
        };
        Self {
            report,
            assignment: Assignment::default(),
            is_silent: false,
            edit: |_| {},
            applied_at: BTreeMap::new(),
        }
    }

    /// Applies a generation one beat after it is assigned; an in-place instance drains in between.
    /// It stops a generation on standby as soon as the current one runs.
    pub fn follow(&mut self, now: Timestamp) {
        let assignment = &self.assignment;
        let runs = |generation| {
            self.applied_at
                .get(&generation)
                .is_some_and(|at| *at <= now)
        };
        let is_wanted = |assigned: &&Assigned| match assigned.goal {
            Goal::Apply => true,
            Goal::Standby { .. } => {
                runs(assigned.generation) && !assignment.current.is_some_and(runs)
            }
            Goal::Stage => false,
        };
        let wanted: Vec<_> = assignment
            .generations
            .iter()
            .filter(is_wanted)
            .map(|one| one.generation)
            .collect();
        self.applied_at
            .retain(|generation, _| wanted.contains(generation));
        let mut generations = Vec::new();
        for assigned in &assignment.generations {
            let since = wanted.contains(&assigned.generation).then(|| {
                *self
                    .applied_at
                    .entry(assigned.generation)
                    .or_insert(now + BEAT)
            });
            let ack = Ack {
                membership_epoch: assignment.membership_epoch,
                rollout_epoch: assignment.rollout_epoch,
                apply_sequence: 1,
                healthy_ms: assigned.health_window_ms,
            };
            let state = match since.filter(|since| *since <= now) {
                Some(since) if (now - since).millis() >= ack.healthy_ms => {
                    Lifecycle::HealthyAcked { ack }
                }
                Some(_) => Lifecycle::Applied { healthy: true },
                None => Lifecycle::Staged,
            };
            let validator = Some(Validator::none());
            let mut status = GenerationStatus {
                generation: assigned.generation,
                digest: assigned.digest,
                validator,
                state,
                ends: Default::default(),
            };
            (self.edit)(&mut status);
            generations.push(status);
        }
        if generations != self.report.status.generations {
            self.report.status.generations = generations;
            self.report.sequence += 1;
        }
    }
}

pub fn reject_second(status: &mut GenerationStatus) {
    if status.generation.get() == 2 {
        let failure = Failure {
            code: "invalid".into(),
            stage: "validate".into(),
            message: "no such product".into(),
            ..Failure::default()
        };
        status.state = Lifecycle::Rejected {
            failure: Box::new(failure),
        };
    }
}
