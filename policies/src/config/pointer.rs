//! Moves the active pointer, always with a receipt, and ends rollouts.

use super::{Config, Env, PROMOTER, analysis::Analysis, roll::witness, rollout::Phase};
use crate::{
    ActiveStatus, EventKind, Evidence, Generation, Grounds, Outgoing, QuorumReport, Receipt,
    ReceiptKind, RolloutState, Verdict, Weight,
    keys::{self, Archive},
};

/// Who moves the pointer, and on what.
pub(super) struct Move<'a> {
    pub kind: ReceiptKind,
    pub by: &'a str,
    pub reason: Option<&'a str>,
    pub evidence: Option<(QuorumReport, Verdict)>,
}

impl Config {
    /// The only place that changes the pointer. Returns the number of the receipt.
    pub(super) fn move_pointer(&mut self, to: Generation, how: Move, env: &Env) -> Option<u64> {
        let ledger = &mut self.ledger;
        let from = ledger.active();
        let retained = ledger.retained.get_mut(&to)?;
        retained.was_active = true;
        let digest = retained.content.digest;
        if how.kind != ReceiptKind::Promotion {
            ledger.rollout_epoch = ledger.rollout_epoch.next();
        }
        ledger.receipts += 1;
        ledger.rolled_back = how.kind == ReceiptKind::Rollback;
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
        let (quorum, verdict) = how.evidence.unzip();
        let receipt = Receipt {
            config: self.name.clone(),
            number: ledger.receipts,
            kind: how.kind,
            from,
            to,
            digest,
            rollout_epoch: ledger.rollout_epoch,
            at: env.now,
            by: how.by.to_owned(),
            reason: how.reason.map(str::to_owned),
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
        let mut roll = self.roll();
        let evidence = |(name, member)| {
            let instance = witness(rollout, roll.find(name), member, true).ok()?;
            Some(Evidence {
                instance: name.clone(),
                boot: instance.record.boot.clone(),
                program_version: instance
                    .profile()
                    .program_version
                    .as_ref()
                    .map(ToString::to_string),
                program_artifact: instance.profile().program_artifact.clone(),
                status: instance.status_of(generation)?.clone(),
            })
        };
        let grounds = Grounds {
            expected: rollout.expected.clone(),
            policy: rollout.plan.quorum.clone(),
            membership: self.membership.clone(),
            acks: self
                .membership
                .members
                .iter()
                .filter_map(evidence)
                .collect(),
        };
        let how = Move {
            kind: ReceiptKind::Promotion,
            by: PROMOTER,
            reason: rollout.waived.then_some("the minimum sample was waived"),
            evidence: Some((self.roll_call(rollout).report, self.verdict(rollout, env))),
        };
        let receipt = self.move_pointer(generation, how, env).unwrap_or_default();
        self.archive(Archive::Grounds, receipt, &grounds);
        let ledger = &mut self.ledger;
        ledger.required_zones.extend(grounds.membership.zones);
        ledger.required_roles.extend(grounds.membership.roles);
        ledger
            .revoked
            .values_mut()
            .for_each(|revoked| *revoked = revoked.filter(|revoked| *revoked != digest));
        self.analysis.judge.retire_baseline();
        if let Some(rollout) = &mut ledger.rollout {
            let until = rollout.clock.read(env.now) + rollout.plan.guard;
            rollout.phase = Phase::Guard {
                until,
                baseline: self.analysis.judge.baseline().clone(),
            };
            rollout.request(Weight::FULL, None, env.now);
            rollout.effective = Weight::FULL;
        }
        let message = format!(
            "generation {generation} is active on {} ACKs (receipt {receipt})",
            grounds.acks.len()
        );
        self.log(EventKind::Promoted, PROMOTER, message, None, env);
    }

    /// Returns the pointer to `to`, which needs no quorum, and revokes what was active.
    pub(super) fn roll_back(&mut self, to: Generation, by: &str, reason: Option<&str>, env: &Env) {
        let Some(failed) = self.ledger.active() else {
            return;
        };
        self.end(RolloutState::RolledBack, by, reason, env);
        let last = self
            .ledger
            .last_rollout
            .as_mut()
            .filter(|last| last.generation == failed);
        if let Some(last) = last.filter(|last| last.state != RolloutState::RolledBack) {
            last.state = RolloutState::RolledBack;
            last.reason = reason.map(str::to_owned);
            last.effective_weight = Weight::ZERO;
            self.journal.archive.push(keys::put(
                Archive::Rollout.key(&self.name, failed.get()),
                last,
            ));
        }
        self.ledger.revoke(failed);
        self.analysis = Analysis::default();
        let how = Move {
            kind: ReceiptKind::Rollback,
            by,
            reason,
            evidence: None,
        };
        let receipt = self.move_pointer(to, how, env).unwrap_or_default();
        let message = format!("rolled back from generation {failed} to {to} (receipt {receipt})");
        self.log(EventKind::RolledBack, by, message, reason, env);
    }

    /// Ends a rollout before its promotion and revokes its candidate.
    pub(super) fn abandon(
        &mut self,
        state: RolloutState,
        by: &str,
        reason: Option<&str>,
        env: &Env,
    ) {
        let Some(generation) = self.ledger.candidate() else {
            return;
        };
        if self.ledger.candidacy().is_some_and(|rollout| rollout.live) {
            self.ledger.outgoing = Some(Outgoing {
                generation,
                spill: Weight::ZERO,
            });
        }
        self.end(state, by, reason, env);
        self.ledger.revoke(generation);
        self.analysis = Analysis::against(self.analysis.judge.baseline().clone());
    }

    /// Ends a promoted rollout. What it measured is the baseline for the next.
    pub(super) fn complete(&mut self, by: &str, reason: Option<&str>, env: &Env) {
        self.end(RolloutState::Complete, by, reason, env);
        self.analysis = Analysis::against(self.analysis.judge.candidate().clone());
    }

    /// Archives the rollout as it stands, so that a failed generation keeps its evidence.
    fn end(&mut self, state: RolloutState, by: &str, reason: Option<&str>, env: &Env) {
        let Some(rollout) = &self.ledger.rollout else {
            return;
        };
        let mut status = self.rollout_status(rollout, env);
        if state == RolloutState::Complete {
            status.blockers.clear();
        } else {
            status.effective_weight = Weight::ZERO;
            status
                .blockers
                .retain(|blocker| !blocker.instances.is_empty());
            status
                .blockers
                .iter_mut()
                .for_each(|blocker| blocker.remedy = None);
        }
        status.state = state;
        status.reason = reason.map(str::to_owned);
        (status.remaining, status.deadline_in, status.weight_reason) = (None, None, None);
        self.archive(Archive::Rollout, status.generation.get(), &status);
        let message = format!(
            "the rollout of generation {} ended: {state}",
            status.generation
        );
        self.ledger.last_rollout = Some(status);
        self.ledger.rollout = None;
        self.log(EventKind::Ended, by, message, reason, env);
    }
}
