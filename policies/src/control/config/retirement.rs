//! An operator's way to take something out of the count.

use super::{Author, Config, Env, roster::Instance};
use crate::{
    protocol::{EventKind, Refusal, Retiree},
    rollouts::{Group, Member},
    values::InstanceName,
};

impl Config {
    /// Takes an instance, a zone or a role out of the count, now and for later rollouts.
    pub(super) fn retire(
        &mut self,
        retiree: &Retiree,
        author: Author,
        env: &Env,
    ) -> Result<String, Refusal> {
        let (what, group) = match retiree {
            Retiree::Instance(name) => (format!("instance {name}"), None),
            Retiree::Zone(zone) => (format!("zone {zone}"), Some(Group::Zone(zone.clone()))),
            Retiree::Role(role) => (format!("role {role}"), Some(Group::Role(role.clone()))),
        };
        let covers = |name: &InstanceName, member: &Member| match (retiree, &group) {
            (Retiree::Instance(retired), _) => retired == name,
            (_, group) => group.as_ref().is_some_and(|group| group.contains(member)),
        };
        let is_running = self.ledger.candidacy().is_some();
        let (ledger, membership) = (&mut self.ledger, &mut self.membership);
        let was_required = match retiree {
            Retiree::Instance(_) => false,
            Retiree::Zone(zone) => {
                ledger.required_zones.remove(zone) | (is_running && membership.zones.remove(zone))
            }
            Retiree::Role(role) => {
                ledger.required_roles.remove(role) | (is_running && membership.roles.remove(role))
            }
        };
        let members: Vec<_> = membership
            .members
            .extract_if(.., |name, member| is_running && covers(name, member))
            .collect();
        let is_dead = |name: &InstanceName, one: &mut Instance| {
            !one.is_live() && covers(name, &one.profile().into())
        };
        let forgotten: Vec<_> = self.roster.extract_if(.., is_dead).collect();
        if !was_required && members.is_empty() && forgotten.is_empty() {
            return Err(Refusal::WrongState(format!(
                "{what} is neither counted by a rollout nor silent: see `quorate instances {}`",
                self.name
            )));
        }
        forgotten.iter().for_each(|(name, _)| self.touch(name, env));
        if let Some(rollout) = &mut self.ledger.rollout {
            rollout
                .retired
                .extend(members.into_iter().map(|(name, _)| name));
        }
        let message = format!("retired {what}");
        if is_running {
            self.renew_membership(author, &message, env);
        } else {
            self.log(EventKind::MembershipChanged, author, &message, env);
        }
        Ok(message)
    }
}
