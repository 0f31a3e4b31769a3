//! What routers are told of a config, and the log that lets them catch up by deltas.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use super::{Config, ledger::Ledger, roster::Record};
use crate::{
    protocol::{
        Candidate, ConfigFeed, Endpoint, GenerationStatus, Holding, Presence, Routable, Routing,
    },
    values::{InstanceName, Revision},
};

/// A router further behind than this many endpoint changes takes a snapshot.
const CHANGES_KEPT: usize = 32_768;

#[derive(Debug, Default)]
pub(super) struct Table {
    pub routing: Arc<Routing>,
    pub routing_at: Revision,
    changes: VecDeque<(Revision, InstanceName)>,
    /// Changes up to this revision may have been dropped from the log.
    compacted_at: Revision,
}

impl Table {
    pub fn note(&mut self, name: &InstanceName, revision: Revision) {
        self.changes.push_back((revision, name.clone()));
        if self.changes.len() > CHANGES_KEPT
            && let Some((revision, _)) = self.changes.pop_front()
        {
            self.compacted_at = revision;
        }
    }
}

pub(super) fn routing(ledger: &Ledger) -> Routing {
    let routable = |generation| {
        let content = ledger.content(generation)?;
        Some(Routable {
            generation,
            digest: content.digest,
            stands_in_for: content.stands_in_for.clone(),
        })
    };
    Routing {
        active: ledger.active(),
        candidate: ledger.candidacy().map(|rollout| Candidate {
            generation: rollout.expected.generation,
            weight: rollout.effective,
            live: rollout.live,
        }),
        outgoing: ledger.outgoing,
        generations: ledger.routable().into_iter().filter_map(routable).collect(),
        revoked: ledger.revoked.keys().copied().collect(),
        latest: ledger.latest,
    }
}

pub(super) fn endpoint(record: &Record, ledger: &Ledger) -> Option<Endpoint> {
    let is_held = |status: &&GenerationStatus| {
        let is_genuine = ledger
            .content(status.generation)
            .is_some_and(|kept| kept.digest == status.digest);
        record.status.presence == Presence::Serving && status.state.is_applied() && is_genuine
    };
    let holding = |status: &GenerationStatus| Holding {
        generation: status.generation,
        healthy: status.state.is_healthy(),
    };
    let profile = &record.profile;
    Some(Endpoint {
        address: profile.address.clone()?,
        boot: record.boot.clone(),
        zone: profile.zone.clone(),
        role: profile.role.clone(),
        weight: profile.weight,
        labels: profile.labels.clone(),
        holds: record
            .status
            .generations
            .iter()
            .filter(is_held)
            .map(holding)
            .collect(),
        lapsed: record.lapsed_at.is_some(),
    })
}

impl Config {
    pub fn table_changed_since(&self, revision: Revision) -> bool {
        let latest = self.table.changes.back().map(|(at, _)| *at);
        self.table.routing_at > revision || latest.is_some_and(|at| at > revision)
    }

    pub fn has_deltas_since(&self, revision: Revision) -> bool {
        self.table.compacted_at <= revision
    }

    /// The changes after `since`, or everything.
    pub fn feed(&self, since: Option<Revision>) -> ConfigFeed {
        let names: BTreeSet<_> = match since {
            Some(since) => {
                let newer = self
                    .table
                    .changes
                    .iter()
                    .rev()
                    .take_while(|(at, _)| *at > since);
                newer.map(|(_, name)| name).collect()
            }
            None => self.roster.keys().collect(),
        };
        let mut feed = ConfigFeed {
            routing: self.table.routing.clone(),
            ..ConfigFeed::default()
        };
        for name in names {
            match self
                .roster
                .get(name)
                .and_then(|instance| instance.endpoint.clone())
            {
                Some(endpoint) => drop(feed.endpoints.insert(name.clone(), endpoint)),
                None if since.is_some() => feed.removed.push(name.clone()),
                None => {}
            }
        }
        feed
    }
}
