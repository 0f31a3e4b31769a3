//! A config's instances: what is known of each, and their leases.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Config, Env};
use crate::{
    protocol::{Endpoint, GenerationStatus, InstanceStatus, Lifecycle, Presence, Profile},
    values::{BootId, Generation, InstanceName, Revision, Span, Timestamp},
};

/// How long a silent instance that no router can reach stays listed.
const FORGET_AFTER: Span = Span::from_secs(600);
const LEASE_CHECK_EVERY: Span = Span::from_millis(100);

/// What is stored of an instance. Heartbeats change none of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub boot: BootId,
    /// Lets a superseded boot be told from a new one.
    pub former_boots: Vec<BootId>,
    pub sequence: u64,
    pub profile: Profile,
    pub status: InstanceStatus,
    pub lapsed_at: Option<Timestamp>,
    /// The generation that an in-place instance was told to hold.
    pub pinned: Option<Generation>,
    /// A candidate that it rejected or was unhealthy on. Neither a restart nor a departure clears
    /// it.
    pub failed_on: Option<Generation>,
    pub drain_confirmed: bool,
}

#[derive(Debug)]
pub(super) struct Instance {
    pub record: Record,
    /// Unset until it reports to this registry process.
    pub heard_at: Option<Timestamp>,
    /// When something that concerns its assignment alone last changed.
    pub assigned_at: Revision,
    pub pinned_at: Timestamp,
    pub endpoint: Option<Arc<Endpoint>>,
    /// The former boot whose late report was last logged.
    pub late_boot: Option<BootId>,
}

impl Instance {
    pub fn new(mut record: Record, now: Timestamp) -> Self {
        // The leader that stored it may have had a wall clock that was ahead.
        record.lapsed_at = record.lapsed_at.map(|at| at.min(now));
        Self {
            record,
            heard_at: None,
            assigned_at: Revision::default(),
            pinned_at: now,
            endpoint: None,
            late_boot: None,
        }
    }

    pub fn profile(&self) -> &Profile {
        &self.record.profile
    }

    pub fn status_of(&self, generation: Generation) -> Option<&GenerationStatus> {
        self.record.status.of(generation)
    }

    pub fn state_of(&self, generation: Generation) -> Option<&Lifecycle> {
        self.status_of(generation).map(|status| &status.state)
    }

    pub fn has_rejected(&self, generation: Generation) -> bool {
        matches!(self.state_of(generation), Some(Lifecycle::Rejected { .. }))
    }

    pub fn has_left(&self) -> bool {
        self.record.status.presence == Presence::Leaving
    }

    /// Neither silent nor gone.
    pub fn is_live(&self) -> bool {
        self.record.lapsed_at.is_none() && !self.has_left()
    }

    /// Whether it can take requests for `generation`, whose digest it has been checked against.
    pub fn serves(&self, generation: Generation) -> bool {
        let holds = self.endpoint.iter().flat_map(|endpoint| &endpoint.holds);
        self.is_live()
            && holds
                .into_iter()
                .any(|held| held.generation == generation && held.healthy)
    }
}

impl Config {
    /// Follows up a change to an instance's record.
    pub(super) fn touch(&mut self, name: &InstanceName, env: &Env) {
        self.needs_step = true;
        self.touched_at = env.now;
        self.journal.instances.insert(name.clone());
        let Some(record) = self
            .roster
            .get_mut(name)
            .map(|instance| &mut instance.record)
        else {
            self.draining.remove(name);
            self.in_place.remove(name);
            self.table.note(name, env.pending.revision);
            return;
        };
        if let Some(status) = self
            .ledger
            .candidate()
            .and_then(|candidate| record.status.of(candidate))
        {
            match status.state {
                Lifecycle::HealthyAcked { .. } => record.failed_on = None,
                Lifecycle::Rejected { .. } => record.failed_on = Some(status.generation),
                // Health may well fail during a shutdown that the candidate did not cause.
                Lifecycle::Applied { healthy: false }
                    if record.status.presence != Presence::Leaving =>
                {
                    record.failed_on = Some(status.generation);
                }
                _ => {}
            }
        }
        self.index(name, env.pending.revision);
    }

    /// Brings what is derived from an instance's record up to date.
    pub(super) fn index(&mut self, name: &InstanceName, revision: Revision) {
        let Some(instance) = self.roster.get_mut(name) else {
            return;
        };
        let record = &instance.record;
        if record.status.presence != Presence::Serving && !record.drain_confirmed {
            self.draining.entry(name.clone()).or_insert(revision);
        }
        if record.profile.is_in_place() {
            self.in_place.insert(name.clone());
        } else {
            self.in_place.remove(name);
        }
        let endpoint = super::table::endpoint(record, &self.ledger);
        if endpoint.as_ref() != instance.endpoint.as_deref() {
            instance.endpoint = endpoint.map(Arc::new);
            self.table.note(name, revision);
        }
    }

    pub(super) fn confirm_drains(&mut self, env: &Env) {
        let is_known = |_: &InstanceName, at: &mut Revision| env.routers_have(&self.name, *at);
        let confirmed: Vec<_> = self.draining.extract_if(.., is_known).collect();
        for (name, _) in confirmed {
            if let Some(instance) = self.roster.get_mut(&name) {
                instance.record.drain_confirmed = true;
            }
            self.reassign(&name, env);
        }
    }

    /// Follows up a change to the part of an instance's record that its assignment shows.
    pub(super) fn reassign(&mut self, name: &InstanceName, env: &Env) {
        if let Some(instance) = self.roster.get_mut(name) {
            instance.assigned_at = env.pending.revision;
        }
        self.journal.reassigned.insert(name.clone());
        self.touch(name, env);
    }

    /// Marks instances whose lease ran out, and forgets those that are gone for good.
    pub(super) fn expire_leases(&mut self, env: &Env) {
        if env.now < self.lease_check_due {
            return;
        }
        let mut longest_silence = Span::ZERO;
        let (mut lapsed, mut gone) = (Vec::new(), Vec::new());
        let is_counted =
            |name| self.ledger.candidacy().is_some() && self.membership.members.contains_key(name);
        for (name, instance) in &mut self.roster {
            let silence = env.now - instance.heard_at.unwrap_or_default().max(env.awake_since);
            longest_silence = longest_silence.max(silence);
            if silence < env.settings.lease {
                continue;
            }
            if instance.record.lapsed_at.is_none() {
                instance.record.lapsed_at = Some(env.now);
                lapsed.push(name.clone());
            }
            let is_unreachable =
                || instance.endpoint.is_none() || env.routers.none_reach(&self.name, name);
            if (instance.has_left() || silence >= FORGET_AFTER && is_unreachable())
                && !is_counted(name)
            {
                gone.push(name.clone());
            }
        }
        // No lease can run out before that of the longest silent.
        self.lease_check_due =
            env.now + LEASE_CHECK_EVERY.max(env.settings.lease - longest_silence);
        gone.iter().for_each(|name| drop(self.roster.remove(name)));
        lapsed
            .iter()
            .chain(&gone)
            .for_each(|name| self.touch(name, env));
    }
}
