//! Lets an operator take an instance, a zone or a role out of the count of a quorum.

use super::{Answer, Author, Config, roster::Instance};
use crate::{
    control::env::Env,
    protocol::{EventKind, Refusal, Retiree},
    rollouts::Member,
    values::InstanceName,
};

impl Config {
    /// Takes an instance, a zone or a role out of the count, now and for later rollouts.
    pub(super) fn retire(&mut self, retiree: &Retiree, author: Author, env: &Env) -> Answer {
        let covers = |name: &InstanceName, member: &Member| match retiree {
            Retiree::Instance(retired) => retired == name,
            Retiree::Zone(zone) => *zone == member.zone,
            Retiree::Role(role) => *role == member.role,
        };
        let is_running = self.ledger.candidacy().is_some();
        let mut membership = self.membership.clone();
        let (what, is_counted) = match retiree {
            Retiree::Instance(name) => (format!("instance {name}"), false),
            Retiree::Zone(zone) => (format!("zone {zone}"), membership.zones.remove(zone)),
            Retiree::Role(role) => (format!("role {role}"), membership.roles.remove(role)),
        };
        let was_required = self.ledger.release_group(retiree) || is_running && is_counted;
        let is_retired = |name: &_, member: &mut _| is_running && covers(name, member);
        let members: Vec<_> = membership.members.extract_if(.., is_retired).collect();
        let is_dead = |(name, one): &(&InstanceName, &Instance)| {
            !one.is_live() && covers(name, &one.profile().into())
        };
        let dead = self.roster.iter().filter(is_dead);
        let forgotten: Vec<_> = dead.map(|(name, _)| name.clone()).collect();
        if !was_required && members.is_empty() && forgotten.is_empty() {
            return Err(Refusal::WrongState(format!(
                "{what} is neither counted by a rollout nor silent: see `quorate instances {}`",
                self.name
            )));
        }
        forgotten
            .iter()
            .for_each(|name| self.roster.forget(name, env));
        if let Some(rollout) = self.ledger.rollout_mut() {
            rollout.retire(members.into_iter().map(|(name, _)| name));
        }
        let message = format!("retired {what}");
        if is_running {
            self.membership
                .replace(membership, author, &message, &mut self.ledger, env);
        } else {
            self.ledger
                .log(EventKind::MembershipChanged, author, &message, env);
        }
        Ok(message)
    }
}
