//! The durable record of one config: its pointer, its generations and its rollout.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::{operations::Operation, rollout::Rollout};
use crate::{
    protocol::{ActiveStatus, Outgoing, RolloutStatus},
    rollouts::Plan,
    values::{
        ConfigName, Digest, Generation, Incarnation, MembershipEpoch, Revision, Role, RolloutEpoch,
        Span, Zone,
    },
};

/// How many revoked generations are remembered by number and content.
const REVOKED_KEPT: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// The incarnation that it was written under. Loading it under a greater one freezes it.
    pub incarnation: Incarnation,
    /// Of the last decision about the pointer or the rollout.
    pub revision: Revision,
    pub frozen: Option<String>,
    /// The incarnation under which an operator last confirmed the pointer.
    pub confirmed: Option<Incarnation>,
    pub latest: Generation,
    pub active: Option<ActiveStatus>,
    /// The last pointer move was a rollback.
    pub rolled_back: bool,
    pub retained: BTreeMap<Generation, Retained>,
    /// With the content, unless that has been promoted since.
    pub revoked: BTreeMap<Generation, Option<Digest>>,
    pub outgoing: Option<Outgoing>,
    /// Generations that left the routing table at a revision. Instances keep them until every live
    /// router has applied it.
    pub lingering: BTreeMap<Generation, Revision>,
    pub membership_epoch: MembershipEpoch,
    pub rollout_epoch: RolloutEpoch,
    pub required_zones: BTreeSet<Zone>,
    pub required_roles: BTreeSet<Role>,
    pub rollout: Option<Rollout>,
    pub last_rollout: Option<RolloutStatus>,
    pub default_plan: Option<Plan>,
    pub receipts: u64,
    pub events: u64,
    pub operations: VecDeque<Operation>,
}

/// What decisions need of a release whose files are kept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Retained {
    pub content: Content,
    pub health_window: Span,
    pub predecessor: Option<Generation>,
    pub was_active: bool,
}

/// What makes two releases equal: not their build id, message or plan.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Content {
    pub digest: Digest,
    pub signature: Option<String>,
    pub requires: BTreeMap<ConfigName, Generation>,
    pub stands_in_for: BTreeSet<Generation>,
}

impl Ledger {
    pub fn active(&self) -> Option<Generation> {
        self.active.as_ref().map(|active| active.generation)
    }

    /// The rollout, while its generation is not yet active.
    pub fn candidacy(&self) -> Option<&Rollout> {
        self.rollout
            .as_ref()
            .filter(|rollout| !rollout.is_promoted())
    }

    pub fn candidate(&self) -> Option<Generation> {
        self.candidacy().map(|rollout| rollout.expected.generation)
    }

    pub fn content(&self, generation: Generation) -> Option<&Content> {
        self.retained
            .get(&generation)
            .map(|retained| &retained.content)
    }

    /// Whether the pointer may return to `generation` without a quorum.
    pub fn can_return_to(&self, generation: Generation) -> bool {
        let was_active = self
            .retained
            .get(&generation)
            .is_some_and(|kept| kept.was_active);
        was_active && !self.revoked.contains_key(&generation)
    }

    /// The nearest retained, unrevoked generation that was active before the present one.
    pub fn predecessor(&self) -> Option<Generation> {
        let before = |generation: &Generation| self.retained.get(generation)?.predecessor;
        std::iter::successors(self.active(), before)
            .skip(1)
            .find(|generation| self.can_return_to(*generation))
    }

    /// The generations that routers may send requests to.
    pub fn routable(&self) -> BTreeSet<Generation> {
        let outgoing = self.outgoing.map(|outgoing| outgoing.generation);
        [
            self.active(),
            self.candidate(),
            outgoing,
            self.predecessor(),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    pub fn revoke(&mut self, generation: Generation) {
        let digest = self.content(generation).map(|content| content.digest);
        self.revoked.insert(generation, digest);
        while self.revoked.len() > REVOKED_KEPT {
            if let Some((oldest, _)) = self.revoked.pop_first() {
                // Once its revocation is forgotten, nothing may return to it.
                self.retained.remove(&oldest);
            }
        }
    }

    /// Keeps the newest `count` generations and all that are in use.
    pub fn retain(&mut self, count: usize) {
        let mut kept = self.routable();
        kept.extend(self.lingering.keys());
        kept.extend(self.retained.keys().rev().take(count));
        self.retained
            .retain(|generation, _| kept.contains(generation));
    }
}
