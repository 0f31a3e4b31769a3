//! Moves the active pointer, always with a receipt, and ends rollouts.

use super::{
    Author, Config, Env, PROMOTER,
    analysis::Analysis,
    roll::witness,
    rollout::{Phase, Rollout},
};
use crate::{
    control::keys::{self, Archive},
    protocol::{ActiveStatus, EventKind, Outgoing, RolloutState},
    rollouts::{Evidence, Grounds, QuorumReport, Receipt, ReceiptKind, Verdict},
    values::{Generation, Weight},
};

/// Why the pointer moves.
pub(super) enum Move {
    Promotion(QuorumReport, Box<Verdict>),
    Rollback,
    Confirmation,
}

impl Config {
    /// The only place that changes the pointer. Returns the number of the receipt.
    pub(super) fn move_pointer(
        &mut self,
        to: Generation,
        how: Move,
        author: Author,
        env: &Env,
    ) -> Option<u64> {
        let (kind, quorum, verdict) = match how {
            Move::Promotion(quorum, verdict) => {
                (ReceiptKind::Promotion, Some(quorum), Some(*verdict))
            }
            Move::Rollback => (ReceiptKind::Rollback, None, None),
            Move::Confirmation => (ReceiptKind::Confirmation, None, None),
        };
        let ledger = &mut self.ledger;
        let from = ledger.active();
        let retained = ledger.retained.get_mut(&to)?;
        retained.was_active = true;
        let digest = retained.content.digest;
        if kind != ReceiptKind::Promotion {
            ledger.rollout_epoch = ledger.rollout_epoch.next();
        }
        ledger.receipts += 1;
        ledger.rolled_back = kind == ReceiptKind::Rollback;
        ledger.active = Some(ActiveStatus {
            generation: to,
            digest,
            since: env.now,
            receipt: ledger.receipts,
        });
        let left = from.filter(|from| *from != to);
        ledger.outgoing = left.map(|generation| Outgoing {
            generation,
            spill: Weight::ZERO,
        });

        let receipt = Receipt {
            config: self.name.clone(),
            number: ledger.receipts,
            kind,
            from,
            to,
            digest,
            rollout_epoch: ledger.rollout_epoch,
            at: env.now,
            by: author.by.to_owned(),
            reason: author.reason.map(str::to_owned),
            quorum,
            verdict,
        };
        self.archive(Archive::Receipt, receipt.number, &receipt);
        Some(receipt.number)
    }

    /// The single acceptance point. The caller has just found nothing to block it, and the commit
    /// that follows is conditional on the revision that this state was read at.
    pub(super) fn promote(&mut self, env: &Env) {
        let Some(rollout) = self.ledger.candidacy() else {
            return;
        };
        let (generation, digest) = (rollout.expected.generation, rollout.expected.digest);
        let grounds = self.grounds(rollout, env);
        let verdict = Box::new(self.verdict(rollout, env));
        let how = Move::Promotion(self.roll_call(rollout, env).report, verdict);
        let author = Author {
            reason: rollout.waived.then_some("the minimum sample was waived"),
            ..PROMOTER
        };
        let receipt = self
            .move_pointer(generation, how, author, env)
            .unwrap_or_default();
        self.archive(Archive::Grounds, receipt, &grounds);
        let ledger = &mut self.ledger;
        ledger.required_zones.extend(grounds.membership.zones);
        ledger.required_roles.extend(grounds.membership.roles);
        // This content has now passed a quorum, so publishing it again needs no flag.
        for content in ledger.revoked.values_mut() {
            content.take_if(|revoked| *revoked == digest);
        }
        self.analysis.judge.retire_baseline();
        if let Some(rollout) = &mut ledger.rollout {
            rollout.phase = Phase::Guard {
                until: rollout.clock.read(env.now) + rollout.plan.guard,
                baseline: self.analysis.judge.baseline().clone(),
            };
            rollout.request(Weight::FULL, None, env.now);
            rollout.effective = Weight::FULL;
        }
        let acks = grounds.acks.len();
        let message =
            format!("generation {generation} is active on {acks} ACKs (receipt {receipt})");
        self.log(EventKind::Promoted, PROMOTER, &message, env);
    }

    /// What a receipt needs for its quorum to be counted again offline.
    fn grounds(&self, rollout: &Rollout, env: &Env) -> Grounds {
        let mut roll = self.roll();
        let evidence = |(name, member)| {
            let instance = witness(rollout, roll.find(name), member, true, env).ok()?;
            let profile = instance.profile();
            Some(Evidence {
                instance: name.clone(),
                boot: instance.record.boot.clone(),
                program_version: profile.program_version.as_ref().map(ToString::to_string),
                program_artifact: profile.program_artifact.clone(),
                status: instance.status_of(rollout.expected.generation)?.clone(),
            })
        };
        let members = self.membership.members.iter();
        Grounds {
            expected: rollout.expected.clone(),
            policy: rollout.plan.quorum.clone(),
            membership: self.membership.clone(),
            acks: members.filter_map(evidence).collect(),
        }
    }

    /// Returns the pointer to `to`, which needs no quorum, and revokes what was active.
    pub(super) fn roll_back(&mut self, to: Generation, author: Author, env: &Env) {
        let Some(failed) = self.ledger.active() else {
            return;
        };
        self.end(RolloutState::RolledBack, author, env);
        // Past its guard, the rollout was archived as complete.
        if let Some(last) = &mut self.ledger.last_rollout
            && last.generation == failed
            && last.state != RolloutState::RolledBack
        {
            last.state = RolloutState::RolledBack;
            last.reason = author.reason.map(str::to_owned);
            last.effective_weight = Weight::ZERO;
            let key = Archive::Rollout.key(&self.name, failed.get());
            self.journal.archive.push(keys::put(key, last));
        }
        self.ledger.revoke(failed);
        self.analysis = Analysis::default();
        let receipt = self
            .move_pointer(to, Move::Rollback, author, env)
            .unwrap_or_default();
        let message = format!("rolled back from generation {failed} to {to} (receipt {receipt})");
        self.log(EventKind::RolledBack, author, &message, env);
    }

    /// Ends a rollout before its promotion and revokes its candidate.
    pub(super) fn abandon(&mut self, state: RolloutState, author: Author, env: &Env) {
        let Some(generation) = self.ledger.candidate() else {
            return;
        };
        if self.ledger.candidacy().is_some_and(|rollout| rollout.live) {
            self.ledger.outgoing = Some(Outgoing {
                generation,
                spill: Weight::ZERO,
            });
        }
        self.end(state, author, env);
        self.ledger.revoke(generation);
        self.analysis = Analysis::against(self.analysis.judge.baseline().clone());
    }

    /// Ends whatever rollout runs: a candidate's in `state`, and one in its guard as complete.
    pub(super) fn cut_short(&mut self, state: RolloutState, author: Author, env: &Env) {
        match self.ledger.candidacy() {
            Some(_) => self.abandon(state, author, env),
            None => self.complete(author, env),
        }
    }

    /// Ends a promoted rollout. What it measured is the baseline for the next.
    pub(super) fn complete(&mut self, author: Author, env: &Env) {
        self.end(RolloutState::Complete, author, env);
        self.analysis = Analysis::against(self.analysis.judge.candidate().clone());
    }

    /// Archives the rollout as it stands, so that a failed generation keeps its evidence.
    fn end(&mut self, state: RolloutState, author: Author, env: &Env) {
        let Some(rollout) = &self.ledger.rollout else {
            return;
        };
        let mut status = self.rollout_status(rollout, env);
        if state == RolloutState::Complete {
            status.blockers.clear();
        } else {
            status.effective_weight = Weight::ZERO;
            // Blockers that name instances are the evidence, but nothing can clear them any more.
            status.blockers.retain_mut(|blocker| {
                blocker.remedy = None;
                !blocker.instances.is_empty()
            });
        }
        status.state = state;
        status.reason = author.reason.map(str::to_owned);
        (status.remaining, status.deadline_in, status.weight_reason) = (None, None, None);
        self.archive(Archive::Rollout, status.generation.get(), &status);
        let message = format!(
            "the rollout of generation {} ended: {state}",
            status.generation
        );
        self.ledger.last_rollout = Some(status);
        self.ledger.rollout = None;
        self.log(EventKind::Ended, author, &message, env);
    }
}
