//! Ends a rollout's candidacy: by promotion, by rollback or by giving it up.

use super::{
    Author, Config, PROMOTER,
    blame::Blame,
    ledger::{Move, Target},
    rollout::Rollout,
    witness::witness,
};
use crate::{
    control::{env::Env, keys::Archive},
    protocol::{EventKind, RolloutState},
    rollouts::{Evidence, Grounds},
    values::Weight,
};

impl Config {
    /// Makes the candidate active, which nothing else does. The caller has just found no blocker,
    /// and the commit that follows lands only if the store has not changed since this state was
    /// read.
    pub(super) fn promote(&mut self, env: &Env) {
        let Some(rollout) = self.ledger.candidacy() else {
            return;
        };
        let (generation, digest) = (rollout.generation(), rollout.expected().digest);
        let grounds = self.grounds(rollout, env);
        let by = rollout.publication().map_or_default(|one| {
            let message = one.message.iter().map(|message| format!(": {message}"));
            format!(", published by {}{}", one.by, String::from_iter(message))
        });
        let verdict = Box::new(self.verdict(rollout, env));
        let how = Move::Promotion(self.promotion_count(rollout, env).report, verdict);
        let author = match rollout.is_waived() {
            true => PROMOTER.because("the minimum sample was waived"),
            false => PROMOTER,
        };
        let to = Target { generation, digest };
        let receipt = self.ledger.move_pointer(to, how, author, env);
        self.ledger.archive(Archive::Grounds, receipt, &grounds);
        self.ledger.require_groups(grounds.membership);
        if let Some(rollout) = self.ledger.rollout_mut() {
            rollout.enter_guard(self.analysis.totals().baseline().clone(), env.now);
        }
        let acks = match grounds.acks.len() {
            1 => "1 acknowledgement".to_owned(),
            count => format!("{count} acknowledgements"),
        };
        let message =
            format!("generation {generation} is active on {acks} (receipt {receipt}){by}");
        self.ledger
            .log(EventKind::Promoted, PROMOTER, &message, env);
    }

    /// Collects the ACKs and the membership, so that the receipt's quorum can be counted again
    /// offline.
    fn grounds(&self, rollout: &Rollout, env: &Env) -> Grounds {
        let mut find = self.roster.ascending();
        let evidence = |(name, member)| {
            let instance = witness(rollout, find(name), member, true, env).ok()?;
            let profile = instance.profile();
            Some(Evidence {
                instance: name.clone(),
                boot: instance.record.boot.clone(),
                program_version: profile.program_version.as_ref().map(ToString::to_string),
                program_artifact: profile.program_artifact.clone(),
                status: instance.status_of(rollout.generation())?.clone(),
            })
        };
        let members = self.membership.members.iter();
        Grounds {
            expected: rollout.expected().clone(),
            policy: rollout.plan().quorum.clone(),
            membership: self.membership.clone(),
            acks: members.filter_map(evidence).collect(),
        }
    }

    /// Ends the guard if one runs, revokes the active generation and returns the pointer to `to`.
    pub(super) fn roll_back(&mut self, to: Target, author: Author, env: &Env) {
        self.end(RolloutState::RolledBack, Blame::Content, author, env);
        self.ledger.roll_back(to, author, env);
    }

    /// Ends whatever rollout runs: a candidate's in `state`, and one in its guard as complete.
    pub(super) fn cut_short(
        &mut self,
        state: RolloutState,
        blame: Blame,
        author: Author,
        env: &Env,
    ) {
        match self.ledger.candidacy() {
            Some(_) => self.end(state, blame, author, env),
            None => self.end(RolloutState::Complete, blame, author, env),
        }
    }

    /// Ends the rollout in `state`, and chooses the traffic that the next one is judged against. A
    /// candidate that was never promoted is revoked, and `blame` says whether its content is too.
    pub(super) fn end(&mut self, state: RolloutState, blame: Blame, author: Author, env: &Env) {
        self.archive(state, blame, author, env);
        self.analysis.restart(match state {
            RolloutState::Complete => self.analysis.totals().candidate().clone(),
            RolloutState::RolledBack => Default::default(),
            _ => self.analysis.totals().baseline().clone(),
        });
    }

    /// Archives the rollout as it stands, so that a failed generation keeps its evidence.
    fn archive(&mut self, state: RolloutState, blame: Blame, author: Author, env: &Env) {
        let Some(rollout) = &self.ledger.rollout else {
            return;
        };
        let mut status = self.rollout_status(rollout, env);
        if state == RolloutState::Complete {
            status.blockers.clear();
        } else {
            status.effective_weight = Weight::ZERO;
            // Blockers that name instances show why it failed, so they stay. Their remedies no
            // longer apply.
            status.blockers.retain_mut(|blocker| {
                (blocker.try_first, blocker.remedy, blocker.progress) = (None, None, false);
                !blocker.instances.is_empty()
            });
        }
        status.state = state;
        status.reason = author.reason.map(str::to_owned);
        (status.remaining, status.deadline_in, status.weight_reason) = (None, None, None);
        status.estimate = None;
        self.ledger.end_rollout(status, blame, author, env);
    }
}
