//! The changes that can be made to a ledger's pointer, generations and rollout.

use super::{
    super::{
        blame::Blame,
        rollout::{Rollout, Start},
    },
    Author, Ledger, PROMOTER, Record, Target,
    record::Retained,
};
use crate::{
    control::{
        env::Env,
        keys::{self, Archive},
    },
    protocol::{ActiveStatus, EventKind, Lock, Outgoing, Retiree, RolloutState, RolloutStatus},
    releases::Release,
    rollouts::{Expected, Membership, Plan, Policy, QuorumReport, Receipt, ReceiptKind, Verdict},
    values::{Generation, Incarnation, Weight},
};

/// Why the pointer moves.
pub enum Move {
    Promotion(QuorumReport, Box<Verdict>),
    Rollback,
    Confirmation,
}

impl Ledger {
    /// The only place that changes the pointer. Returns the number of the receipt that it writes.
    pub fn move_pointer(&mut self, to: Target, how: Move, author: Author, env: &Env) -> u64 {
        let (kind, quorum, verdict) = match how {
            Move::Promotion(quorum, verdict) => {
                (ReceiptKind::Promotion, Some(quorum), Some(*verdict))
            }
            Move::Rollback => (ReceiptKind::Rollback, None, None),
            Move::Confirmation => (ReceiptKind::Confirmation, None, None),
        };
        let (record, Target { generation, digest }) = (self.record.edit(), to);
        let from = record.active();
        let retained = record.retained.entry(generation);
        retained.and_modify(|retained| retained.was_active = true);
        if kind == ReceiptKind::Promotion {
            // This content has passed a quorum, so publishing it again needs no flag.
            for content in record.revoked.values_mut() {
                content.take_if(|revoked| *revoked == digest);
            }
        } else {
            record.rollout_epoch = record.rollout_epoch.next();
        }
        record.receipts += 1;
        record.rolled_back = kind == ReceiptKind::Rollback;
        record.active = Some(ActiveStatus {
            generation,
            digest,
            since: env.now,
            receipt: record.receipts,
        });
        if from != Some(generation) {
            record.outgoing = from.map(outgoing);
        }

        let publication = record.rollout.as_ref().and_then(Rollout::publication);
        let publication = publication.filter(|_| kind == ReceiptKind::Promotion);
        let receipt = Receipt {
            config: self.config.clone(),
            number: record.receipts,
            kind,
            from,
            to: generation,
            digest,
            rollout_epoch: record.rollout_epoch,
            at: env.now,
            by: author.by.to_owned(),
            reason: author.reason.map(str::to_owned),
            published_by: publication.map(|one| one.by.clone()),
            message: publication.and_then(|one| one.message.clone()),
            quorum,
            verdict,
        };
        self.archive(Archive::Receipt, receipt.number, &receipt);
        receipt.number
    }

    /// Stores a release and starts its rollout.
    pub fn start_rollout(&mut self, release: Release, start: Start, env: &Env) {
        let (generation, digest) = (release.generation, release.digest);
        self.archive(Archive::Release, generation.get(), &release);
        let health_window = release.plan.quorum.health_window;
        let record = self.record.edit();
        (record.latest, record.deleted) = (generation, false);
        record.membership_epoch = release.membership_epoch;
        record.rollout_epoch = record.rollout_epoch.next();
        let retained = Retained {
            content: start.content.clone(),
            health_window,
            predecessor: release.predecessor,
            was_active: false,
            is_urgent: release.urgent,
        };
        record.retained.insert(generation, retained);
        let expected = Expected {
            generation,
            digest,
            validator: release.terms.validator.clone(),
            membership_epoch: record.membership_epoch,
            rollout_epoch: record.rollout_epoch,
            health_window,
        };
        record.rollout = Some(Rollout::new(expected, &release, &start));
        let (digest, remarks) = (digest.short(), start.remarks);
        let message = format!("published generation {generation} ({digest}){remarks}");
        let author = Author {
            by: &release.published_by,
            reason: release.message.as_deref(),
        };
        self.log(EventKind::Published, author, &message, env);
    }

    pub fn rollout_mut(&mut self) -> Option<&mut Rollout> {
        self.record.edit().rollout.as_mut()
    }

    /// Replaces the running rollout with `status`, which says how it ended. A candidate that was
    /// never promoted is revoked.
    pub fn end_rollout(&mut self, status: RolloutStatus, blame: Blame, author: Author, env: &Env) {
        let (generation, state) = (status.generation, status.state);
        self.archive(Archive::Rollout, generation.get(), &status);
        let record = self.record.edit();
        let cause = status.verdict.findings.first();
        if let Some(cause) = cause.and_then(|finding| finding.may_change.clone())
            && state != RolloutState::Complete
        {
            record.revoked_for.insert(generation, cause);
        }
        record.last_rollout = Some(status);
        if let Some(rollout) = record.rollout.take().filter(|one| !one.is_promoted()) {
            if rollout.has_taken_traffic() {
                record.outgoing = Some(outgoing(generation));
            }
            record.revoke(generation, blame);
        }
        let message = format!("the rollout of generation {generation} ended: {state}");
        self.log(EventKind::Ended, author, &message, env);
    }

    /// Revokes the active generation, and returns the pointer to `to`. That needs no quorum.
    pub fn roll_back(&mut self, to: Target, author: Author, env: &Env) {
        let Some(failed) = self.active() else { return };
        let record = self.record.edit();
        // A rollout that had passed its guard was archived as complete, which is no longer true.
        if let Some(last) = &mut record.last_rollout
            && last.generation == failed
            && last.state != RolloutState::RolledBack
        {
            last.state = RolloutState::RolledBack;
            last.reason = author.reason.map(str::to_owned);
            last.effective_weight = Weight::ZERO;
            let key = Archive::Rollout.key(&self.config, failed.get());
            self.attached.push(keys::put(key, last));
        }
        record.revoke(failed, Blame::for_withdrawing(record.is_urgent(failed)));
        let receipt = self.move_pointer(to, Move::Rollback, author, env);
        let to = to.generation;
        let message = format!("rolled back from generation {failed} to {to} (receipt {receipt})");
        self.log(EventKind::RolledBack, author, &message, env);
    }

    /// Starts a new membership epoch, which voids the ACKs so far.
    pub fn renew_membership(&mut self, author: Author, message: &str, env: &Env) {
        let record = self.record.edit();
        record.membership_epoch = record.membership_epoch.next();
        if let Some(rollout) = &mut record.rollout {
            rollout.enter_epoch(record.membership_epoch);
        }
        let message = format!("membership epoch {}: {message}", record.membership_epoch);
        self.log(EventKind::MembershipChanged, author, &message, env);
    }

    /// Makes later rollouts wait for every zone and role of `membership`.
    pub fn require_groups(&mut self, membership: Membership) {
        self.record.edit().required_zones.extend(membership.zones);
        self.record.edit().required_roles.extend(membership.roles);
    }

    /// Stops later rollouts from waiting for a zone or role, and returns whether they would have.
    pub fn release_group(&mut self, retiree: &Retiree) -> bool {
        match retiree {
            Retiree::Zone(zone) => self.record.edit().required_zones.remove(zone),
            Retiree::Role(role) => self.record.edit().required_roles.remove(role),
            Retiree::Instance(_) => false,
        }
    }

    pub fn set_default_plan(&mut self, plan: Option<Plan>) {
        let record = self.record.edit();
        (record.default_plan, record.deleted) = (plan, false);
    }

    pub fn set_policy(&mut self, policy: Option<Policy>) {
        let record = self.record.edit();
        (record.policy, record.deleted) = (policy, false);
    }

    pub fn set_lock(&mut self, lock: Option<Lock>) {
        self.record.edit().lock = lock;
    }

    /// Forgets everything but the counters.
    pub fn delete(&mut self) {
        let record = self.record.edit();
        *record = Record {
            deleted: true,
            incarnation: record.incarnation,
            revision: record.revision,
            latest: record.latest,
            membership_epoch: record.membership_epoch,
            rollout_epoch: record.rollout_epoch,
            receipts: record.receipts,
            events: record.events,
            fleet_events: record.fleet_events,
            stored_fleet_events: std::mem::take(&mut record.stored_fleet_events),
            ..Record::default()
        };
    }

    pub fn set_outgoing(&mut self, outgoing: Option<Outgoing>) {
        self.record.edit().outgoing = outgoing;
    }

    /// Lets instances drop each generation that no live router routes to any more.
    pub fn release_lingering(&mut self, env: &Env) {
        let lingering = &mut self.record.edit().lingering;
        // A restored store counts its revisions anew, so a stored one may lie far ahead.
        let latest = env.committed.revision;
        lingering.retain(|_, left_at| !env.routers_have(&self.config, latest.min(*left_at)));
    }

    /// Makes sure that no later release gets a number up to `generation`.
    pub fn skip_to(&mut self, generation: Generation) {
        if generation > self.latest {
            self.record.edit().latest = generation;
        }
    }

    /// `peer` is the incarnation of the instance or router that is ahead, if that is the cause.
    pub fn freeze(&mut self, why: &str, peer: Option<Incarnation>, env: &Env) {
        if peer > self.peer_incarnation {
            self.record.edit().peer_incarnation = peer;
        }
        if self.frozen.is_none() {
            self.record.edit().frozen = Some(why.to_owned());
            let message = format!("froze the config: {why}");
            self.log(EventKind::Frozen, PROMOTER, &message, env);
        }
    }

    pub fn unfreeze(&mut self, incarnation: Incarnation) {
        let record = self.record.edit();
        (record.frozen, record.peer_incarnation) = (None, None);
        (record.incarnation, record.confirmed) = (incarnation, Some(incarnation));
    }
}

fn outgoing(generation: Generation) -> Outgoing {
    let spill = Weight::ZERO;
    Outgoing { generation, spill }
}
