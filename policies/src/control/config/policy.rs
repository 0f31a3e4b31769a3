//! Holds publishers to what an admin has set: a least plan, approval, and a lock.

use std::collections::BTreeSet;

use super::{Answer, Author, Config, PROMOTER, planning, require_reason};
use crate::{
    control::env::Env,
    protocol::{Actor, EventKind, Lock, Refusal},
    rollouts::{Membership, Plan, Policy},
    values::{Generation, Timestamp, TokenName},
};

fn against_policy<T>(message: String) -> Result<T, Refusal> {
    Err(Refusal::AgainstPolicy(message))
}

fn is_among(actor: Actor, tokens: &BTreeSet<TokenName>) -> bool {
    actor.is_admin || tokens.contains(actor.token())
}

impl Config {
    pub(super) fn least_plan(&self) -> Option<&Plan> {
        self.ledger.policy.as_ref()?.least_plan.as_ref()
    }

    pub(super) fn set_policy(
        &mut self,
        policy: Option<&Policy>,
        author: Author,
        env: &Env,
    ) -> Answer {
        policy.map_or(Ok(()), Policy::check)?;
        let mut least = policy.iter().flat_map(|policy| &policy.least_plan);
        least.try_for_each(|plan| planning::check(plan, env))?;
        self.ledger.set_policy(policy.cloned());
        let message = match policy {
            Some(_) => "set the policy",
            None => "cleared the policy",
        };
        // The log is the only record of what an earlier policy said.
        let stated = policy.and_then(|policy| serde_json::to_string(policy).ok());
        let entry = stated.map_or(message.to_owned(), |json| format!("{message} to {json}"));
        self.ledger.log(EventKind::PolicySet, author, &entry, env);
        Ok(message.to_owned())
    }

    /// Refuses a plan, fitted to `membership`, that is laxer than the least plan.
    pub(super) fn check_least_plan(
        &self,
        plan: &Plan,
        membership: &Membership,
    ) -> Result<(), Refusal> {
        let least = self.least_plan().cloned();
        let faults =
            least.map_or_default(|least| plan.laxer_than(&self.write_out(least, membership)));
        if faults.is_empty() {
            return Ok(());
        }
        let (faults, name) = (faults.join("; "), &self.name);
        against_policy(format!(
            "the plan is laxer than the least plan that `quorate policy {name}` shows: {faults}"
        ))
    }

    /// Under a least plan, only an admin may cut short what that plan asks for.
    pub(super) fn check_may_skip(&self, actor: Actor, what: &str) -> Result<(), Refusal> {
        let name = &self.name;
        let fault = format!("{name} has a least plan, so only an admin may {what}");
        (self.least_plan().is_none() || actor.is_admin).ok_or(Refusal::AgainstPolicy(fault))
    }

    /// Where there is neither a policy nor a lock, an urgent publish skips nothing that its
    /// publisher could not skip anyway.
    pub(super) fn check_may_be_urgent(&self, actor: Actor) -> Result<(), Refusal> {
        let may = match &self.ledger.policy {
            Some(policy) => is_among(actor, &policy.urgent),
            None => actor.is_admin || self.ledger.lock.is_none(),
        };
        let (token, name) = (actor.token(), &self.name);
        may.ok_or_else(|| Refusal::AgainstPolicy(format!(
                "the token {token} may not publish {name} urgently: that takes an admin, or a token \
                 that `quorate policy {name}` lists under `urgent`")))
    }

    /// A generation's plan and declared changes never change, so naming it binds the approval to them.
    pub(super) fn approve(
        &mut self,
        generation: Generation,
        actor: Actor,
        author: Author,
        env: &Env,
    ) -> Answer {
        let rollout = self.ledger.candidacy();
        let Some(rollout) =
            rollout.filter(|one| one.generation() == generation && one.awaits_approval())
        else {
            return Err(Refusal::WrongState(format!(
                "generation {generation} does not await approval: see `quorate status {}`",
                self.name
            )));
        };
        let token = actor.token();
        let publisher = rollout.publication().map(|one| Actor::from(&*one.by));
        let approvers = self.ledger.policy.as_ref().map(|policy| &policy.approvers);
        if publisher.map(Actor::token) == Some(token) {
            return against_policy(format!(
                "the token {token} published generation {generation}, so another must approve it"
            ));
        } else if approvers.is_some_and(|named| !named.is_empty() && !is_among(actor, named)) {
            return against_policy(format!(
                "the token {token} is not among the approvers that `quorate policy {}` lists",
                self.name
            ));
        }
        let digest = rollout.expected().digest.short();
        let message = format!(
            "approved generation {generation} ({digest}) with its plan and declared changes"
        );
        if let Some(rollout) = self.ledger.rollout_mut() {
            rollout.approve(actor.name, env.now);
        }
        Ok(self.ledger.log(EventKind::Approved, author, &message, env))
    }

    pub(super) fn check_not_locked(&self) -> Result<(), Refusal> {
        let lock = self.ledger.lock.clone();
        lock.map_or(Ok(()), |lock| Err(Refusal::Locked(lock)))
    }

    /// The lock, if it holds the rollout. It holds neither an urgent release nor a guard.
    pub(super) fn holding_lock(&self) -> Option<&Lock> {
        self.ledger.candidacy().filter(|one| !one.is_urgent())?;
        self.ledger.lock.as_ref()
    }

    pub(super) fn lock(&mut self, until: Timestamp, author: Author, env: &Env) -> Answer {
        let reason = require_reason(author.reason, "a lock")?.to_owned();
        if until <= env.now {
            return Err(Refusal::Invalid(format!(
                "the lock's end, {until}, is in the past"
            )));
        }
        let by = author.by.to_owned();
        self.ledger.set_lock(Some(Lock { by, reason, until }));
        let message = format!("locked {} until {until}", self.name);
        Ok(self.ledger.log(EventKind::Locked, author, &message, env))
    }

    pub(super) fn unlock(&mut self, author: Author, env: &Env) -> String {
        if self.ledger.lock.is_none() {
            return format!("{} is not locked", self.name);
        }
        self.ledger.set_lock(None);
        let message = format!("unlocked {}", self.name);
        self.ledger.log(EventKind::Unlocked, author, &message, env)
    }

    pub(super) fn expire_lock(&mut self, env: &Env) {
        if let Some(lock) = &self.ledger.lock
            && lock.until <= env.now
        {
            self.unlock(PROMOTER.because("the lock reached its end"), env);
            self.needs_step = true;
        }
    }
}
