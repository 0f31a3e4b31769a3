//! What routers are told of a config: which generations may serve, and who holds them.

use super::{Config, ledger::Ledger, rollout::Rollout};
use crate::{
    protocol::{Candidate, ConfigFeed, Routable, Routing},
    values::Revision,
};

pub(super) fn routing(ledger: &Ledger) -> Routing {
    let routable = |generation| {
        let content = ledger.content(generation)?;
        Some(Routable {
            generation,
            digest: content.digest,
            stands_in_for: content.stands_in_for.clone(),
            is_unconfirmed: false,
        })
    };
    let (rollout, candidacy) = (ledger.rollout.as_ref(), ledger.candidacy());
    let begun = candidacy.map_or_default(Rollout::stages_begun).iter();
    let newest = [ledger.candidate(), ledger.active()].into_iter().flatten();
    let in_guard = ledger.predecessor().filter(|_| ledger.is_in_guard());
    Routing {
        audiences: begun.filter_map(|stage| stage.audience.clone()).collect(),
        previews: candidacy.map_or_default(Rollout::previews).to_vec(),
        urgent: newest.filter(|one| ledger.is_urgent(*one)).max(),
        active: ledger.active(),
        candidate: candidacy.map(|rollout| Candidate {
            generation: rollout.generation(),
            weight: rollout.effective(),
            live: rollout.has_taken_traffic(),
        }),
        outgoing: ledger.outgoing,
        generations: ledger.routable().into_iter().filter_map(routable).collect(),
        revoked: ledger.revoked.keys().copied().collect(),
        latest: ledger.latest,
        predecessor_in_guard: in_guard.map(|target| target.generation),
        may_change: rollout.map_or_default(|one| one.plan().may_change.clone()),
    }
}

impl Config {
    pub fn table_changed_since(&self, revision: Revision) -> bool {
        self.routed_at > revision || self.roster.endpoints_changed_since(revision)
    }

    pub fn has_deltas_since(&self, revision: Revision) -> bool {
        self.roster.has_deltas_since(revision)
    }

    /// The table's changes after `since`, or the whole table.
    pub fn feed(&self, since: Option<Revision>) -> ConfigFeed {
        ConfigFeed {
            routing: self.routing.clone(),
            ..self.roster.feed(since)
        }
    }
}
