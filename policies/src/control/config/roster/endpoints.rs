//! The instances as routers see them, and the log of changes that lets a router catch up by deltas.

use std::collections::{BTreeSet, VecDeque};

use super::{Ledger, Record, Roster};
use crate::{
    protocol::{ConfigFeed, Endpoint, GenerationStatus, Holding, Presence},
    values::{InstanceName, Revision},
};

/// A router further behind than this many endpoint changes, and as many more for each instance, takes
/// a snapshot.
const CHANGES_KEPT: usize = 1000;
const CHANGES_KEPT_PER_INSTANCE: usize = 3;

#[derive(Debug, Default)]
pub(super) struct EndpointLog {
    changes: VecDeque<(Revision, InstanceName)>,
    /// Changes up to this revision may have been dropped from the log.
    compacted_at: Revision,
}

impl EndpointLog {
    pub fn note(&mut self, name: &InstanceName, revision: Revision, instances: usize) {
        self.changes.push_back((revision, name.clone()));
        while self.changes.len() > CHANGES_KEPT + CHANGES_KEPT_PER_INSTANCE * instances
            && let Some((revision, _)) = self.changes.pop_front()
        {
            self.compacted_at = revision;
        }
    }
}

impl Roster {
    pub fn endpoints_changed_since(&self, revision: Revision) -> bool {
        let latest = self.log.changes.back();
        latest.is_some_and(|(at, _)| *at > revision)
    }

    pub fn has_deltas_since(&self, revision: Revision) -> bool {
        self.log.compacted_at <= revision
    }

    /// The endpoints that changed after `since`, or all of them. The caller adds the routing.
    pub fn feed(&self, since: Option<Revision>) -> ConfigFeed {
        let names: BTreeSet<_> = match since {
            Some(since) => {
                let changes = self.log.changes.iter().rev();
                let newer = changes.take_while(|(at, _)| *at > since);
                newer.map(|(_, name)| name).collect()
            }
            None => self.instances.keys().collect(),
        };
        let mut feed = ConfigFeed::default();
        for name in names {
            match self.get(name).and_then(|one| one.endpoint.clone()) {
                Some(endpoint) => drop(feed.endpoints.insert(name.clone(), endpoint)),
                None if since.is_some() => feed.removed.push(name.clone()),
                None => {}
            }
        }
        feed
    }
}

/// The entry that routers get for an instance, if it has an address.
pub(super) fn endpoint(record: &Record, ledger: &Ledger) -> Option<Endpoint> {
    let is_held = |status: &&GenerationStatus| {
        let is_genuine = ledger.digest(status.generation) == Some(status.digest);
        record.status.presence == Presence::Serving && status.state.is_applied() && is_genuine
    };
    let holding = |status: &GenerationStatus| Holding {
        generation: status.generation,
        healthy: status.state.is_healthy(),
    };
    let held = record.status.generations.iter().filter(is_held);
    let profile = &record.profile;
    Some(Endpoint {
        address: profile.address.clone()?,
        boot: record.boot.clone(),
        zone: profile.zone.clone(),
        role: profile.role.clone(),
        weight: profile.weight,
        labels: profile.labels.clone(),
        holds: held.map(holding).collect(),
        lapsed: record.lapsed_at.is_some(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_as_long_as_its_fleet_needs_and_knows_what_it_dropped() {
        let (mut log, name) = (EndpointLog::default(), "web".parse().unwrap());
        for revision in 1..=5000 {
            log.note(&name, Revision::new(revision), 1000);
        }
        assert_eq!(log.compacted_at, Revision::new(1000));
        log.note(&name, Revision::new(5001), 1);
        assert_eq!(log.compacted_at, Revision::new(3998));
        assert_eq!(log.changes[0].0, Revision::new(3999));
    }
}
