//! What the registry knows of one instance.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    protocol::{Endpoint, GenerationStatus, InstanceStatus, Lifecycle, Presence, Profile},
    values::{BootId, Generation, Revision, Timestamp},
};

/// The part of an instance that is stored. A heartbeat changes none of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub boot: BootId,
    /// The last few boots that held this name, so that a late report from one is not taken for a
    /// new boot.
    pub former_boots: Vec<BootId>,
    pub sequence: u64,
    pub profile: Profile,
    pub status: InstanceStatus,
    /// When its lease ran out. The next report clears it.
    pub lapsed_at: Option<Timestamp>,
    /// The generation that an in-place instance was told to hold.
    pub pinned: Option<Generation>,
    /// A candidate that it rejected or was unhealthy on. Neither a restart nor a departure clears
    /// it.
    pub failed_on: Option<Generation>,
    /// Every live router has learned that it is draining or leaving.
    pub drain_confirmed: bool,
}

impl Record {
    /// Remembers that the instance has failed on `candidate`, until it acknowledges it after all.
    pub(super) fn note_failure(&mut self, candidate: Option<Generation>) {
        let status = candidate.and_then(|candidate| self.status.of(candidate));
        match status.map(|status| &status.state) {
            Some(Lifecycle::HealthyAcked { .. }) => self.failed_on = None,
            // Health may well fail during a shutdown that the candidate did not cause.
            Some(Lifecycle::Applied { .. }) if self.status.presence == Presence::Leaving => {}
            Some(Lifecycle::Rejected { .. } | Lifecycle::Applied { healthy: false }) => {
                self.failed_on = candidate;
            }
            _ => {}
        }
    }

    pub fn has_applied(&self, generation: Generation) -> bool {
        let status = self.status.of(generation);
        status.is_some_and(|status| status.state.is_applied())
    }

    /// Whether `boot` has replaced a process that never said it was leaving.
    pub fn is_cut_short_by(&self, boot: &BootId) -> bool {
        self.boot != *boot && self.status.presence != Presence::Leaving
    }

    /// Whether `other` is the same process, saying the same of itself and of taking traffic.
    pub(super) fn has_same_standing(&self, other: &Self) -> bool {
        (&self.boot, &self.profile, self.status.presence)
            == (&other.boot, &other.profile, other.status.presence)
    }
}

/// The roster lends instances out for reading only, so these fields change only through it.
#[derive(Debug)]
pub struct Instance {
    pub record: Record,
    /// When it last reported. Unset until it reports to this registry process.
    pub heard_at: Option<Timestamp>,
    /// The revision at which a change to its record last changed its assignment.
    pub assigned_at: Revision,
    pub pinned_at: Timestamp,
    /// Its entry in the routers' table. A worker has none.
    pub endpoint: Option<Arc<Endpoint>>,
    /// A candidate, and how many boots ended without leaving while they ran it.
    pub restarts: (Generation, u32),
    /// The former boot whose late report was last logged.
    pub(super) late_boot: Option<BootId>,
}

impl Instance {
    pub(super) fn new(record: Record, now: Timestamp) -> Self {
        Self {
            record,
            heard_at: None,
            assigned_at: Revision::default(),
            pinned_at: now,
            endpoint: None,
            restarts: Default::default(),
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

    pub fn has_applied(&self, generation: Generation) -> bool {
        self.record.has_applied(generation)
    }

    /// False for an in-place instance that was told to hold another generation.
    pub fn may_hold(&self, generation: Generation) -> bool {
        !self.profile().is_in_place() || self.record.pinned == Some(generation)
    }

    /// Counts a restart if `old`, the record before the present one, was another boot's.
    pub(super) fn note_restart(&mut self, old: &Record, candidate: Option<Generation>) {
        if let Some(candidate) = candidate.filter(|candidate| old.has_applied(*candidate))
            && old.is_cut_short_by(&self.record.boot)
        {
            let (generation, count) = self.restarts;
            let before = if generation == candidate { count } else { 0 };
            self.restarts = (candidate, before.saturating_add(1));
        }
    }

    pub fn has_left(&self) -> bool {
        self.record.status.presence == Presence::Leaving
    }

    /// Whether its lease still runs and it has not said that it is leaving.
    pub fn is_live(&self) -> bool {
        self.record.lapsed_at.is_none() && !self.has_left()
    }

    /// Whether it is live, and holds `generation` healthily and with the right digest.
    pub fn serves(&self, generation: Generation) -> bool {
        let mut holds = self.endpoint.iter().flat_map(|endpoint| &endpoint.holds);
        self.is_live() && holds.any(|held| held.generation == generation && held.healthy)
    }
}
