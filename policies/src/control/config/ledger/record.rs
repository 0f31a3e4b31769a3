//! What a ledger stores, and the questions that can be asked of it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::{
    super::{blame::Blame, rollout::Rollout},
    operations::Operation,
};
use crate::{
    control::env::Env,
    protocol::{ActiveStatus, Lock, Outgoing, RolloutStatus},
    rollouts::{Allowance, Plan, Policy},
    values::{
        ConfigName, Digest, Generation, Incarnation, MembershipEpoch, Revision, Role, RolloutEpoch,
        Span, Zone,
    },
};

/// How many revoked generations are remembered by number and content.
const REVOKED_KEPT: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The incarnation that it was created or last unfrozen under. A later restore freezes it.
    pub incarnation: Incarnation,
    /// The revision of the last decision about the pointer or the rollout.
    pub revision: Revision,
    /// Why the config waits for an operator to confirm its pointer.
    pub frozen: Option<String>,
    /// While it is frozen, the greatest incarnation of a peer that is ahead of the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_incarnation: Option<Incarnation>,
    /// The incarnation under which an operator last confirmed the pointer.
    pub confirmed: Option<Incarnation>,
    /// The highest generation number that has been given out or skipped.
    pub latest: Generation,
    pub active: Option<ActiveStatus>,
    /// The last pointer move was a rollback.
    pub rolled_back: bool,
    pub retained: BTreeMap<Generation, Retained>,
    /// Each revoked generation. It has its digest if its content was at fault, and has not been
    /// promoted since.
    pub revoked: BTreeMap<Generation, Option<Digest>>,
    /// For those that failed over a changed answer, the allowance that would have let it pass.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub revoked_for: BTreeMap<Generation, Allowance>,
    pub outgoing: Option<Outgoing>,
    /// Generations that left the routing table at a revision. Instances keep them until every live
    /// router has applied it.
    pub lingering: BTreeMap<Generation, Revision>,
    pub membership_epoch: MembershipEpoch,
    pub rollout_epoch: RolloutEpoch,
    /// The zones and roles that took part in a promotion. Later rollouts wait for them.
    pub required_zones: BTreeSet<Zone>,
    pub required_roles: BTreeSet<Role>,
    pub rollout: Option<Rollout>,
    pub last_rollout: Option<RolloutStatus>,
    pub default_plan: Option<Plan>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<Policy>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lock: Option<Lock>,
    /// Only its counters are left, so that no number is reused if the name returns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// How many receipts and events have been written.
    pub receipts: u64,
    pub events: u64,
    /// How many of those events the fleet caused, and the numbers of the ones that are still
    /// stored.
    #[serde(default)]
    pub fleet_events: u64,
    #[serde(default)]
    pub stored_fleet_events: VecDeque<u64>,
    pub operations: VecDeque<Operation>,
}

/// What decisions need of a release whose files are kept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Retained {
    pub content: Content,
    pub health_window: Span,
    pub predecessor: Option<Generation>,
    pub was_active: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_urgent: bool,
}

/// The parts of a release that decide whether two are equal. The build id, the message and the plan
/// are not among them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub digest: Digest,
    pub signature: Option<String>,
    pub requires: BTreeMap<ConfigName, Generation>,
    pub stands_in_for: BTreeSet<Generation>,
}

/// A generation that the pointer can move to.
#[derive(Debug, Clone, Copy)]
pub struct Target {
    pub generation: Generation,
    pub digest: Digest,
}

impl Record {
    pub fn active(&self) -> Option<Generation> {
        self.active.as_ref().map(|active| active.generation)
    }

    /// The rollout, while its generation is not yet active.
    pub fn candidacy(&self) -> Option<&Rollout> {
        self.rollout.as_ref().filter(|one| !one.is_promoted())
    }

    pub fn is_in_guard(&self) -> bool {
        self.rollout.as_ref().is_some_and(Rollout::is_promoted)
    }

    pub fn candidate(&self) -> Option<Generation> {
        self.candidacy().map(|rollout| rollout.generation())
    }

    /// The candidate, if it is urgent and has started.
    pub fn urgent_candidate(&self) -> Option<Generation> {
        let rollout = self.candidacy()?;
        (rollout.is_urgent() && !rollout.is_shadow()).then(|| rollout.generation())
    }

    pub fn outgoing(&self) -> Option<Generation> {
        Some(self.outgoing?.generation)
    }

    pub fn content(&self, generation: Generation) -> Option<&Content> {
        Some(&self.retained.get(&generation)?.content)
    }

    pub fn digest(&self, generation: Generation) -> Option<Digest> {
        Some(self.content(generation)?.digest)
    }

    /// The generation that was active when `generation` was published.
    pub fn predecessor_of(&self, generation: Generation) -> Option<Generation> {
        self.retained.get(&generation)?.predecessor
    }

    /// Returns `generation` if the pointer may go back to it without a quorum.
    pub fn way_back_to(&self, generation: Generation) -> Option<Target> {
        let retained = self.retained.get(&generation)?;
        let digest = retained.content.digest;
        let is_safe = retained.was_active && !self.revoked.contains_key(&generation);
        is_safe.then_some(Target { generation, digest })
    }

    /// The nearest retained, unrevoked generation that was active before the present one.
    pub fn predecessor(&self) -> Option<Target> {
        let before = |generation: &Generation| self.predecessor_of(*generation);
        let mut earlier = std::iter::successors(self.active(), before).skip(1);
        earlier.find_map(|generation| self.way_back_to(generation))
    }

    /// The generations that routers may send requests to.
    pub fn routable(&self) -> BTreeSet<Generation> {
        let predecessor = self.predecessor().map(|target| target.generation);
        let all = [
            self.active(),
            self.candidate(),
            self.outgoing(),
            predecessor,
        ];
        all.into_iter().flatten().collect()
    }

    pub fn is_urgent(&self, generation: Generation) -> bool {
        self.retained
            .get(&generation)
            .is_some_and(|one| one.is_urgent)
    }

    pub(super) fn revoke(&mut self, generation: Generation, blame: Blame) {
        let at_fault = self.digest(generation).filter(|_| blame == Blame::Content);
        self.revoked.insert(generation, at_fault);
        while self.revoked.len() > REVOKED_KEPT {
            if let Some((oldest, _)) = self.revoked.pop_first() {
                // Once its revocation is forgotten, nothing may return to it.
                self.retained.remove(&oldest);
                self.revoked_for.remove(&oldest);
            }
        }
    }

    /// Notes which generations have left the routing table since `before`, and forgets those that
    /// are neither in use nor among the newest.
    pub(super) fn drop_unused(&mut self, before: &Self, env: &Env) {
        let mut kept = self.routable();
        let routed = before.routable().into_iter();
        self.lingering
            .extend(routed.map(|generation| (generation, env.pending().revision)));
        self.lingering
            .retain(|generation, _| !kept.contains(generation));
        kept.extend(self.lingering.keys());
        kept.extend(self.retained.keys().rev().take(env.settings.retain));
        self.retained
            .retain(|generation, _| kept.contains(generation));
    }
}
