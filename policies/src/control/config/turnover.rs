//! Freezes a rollout's membership, and changes it when the fleet does.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Author, Config, Env, PROMOTER,
    roll::attendance,
    rollout::{Phase, Rollout},
    roster::Instance,
};
use crate::{
    protocol::EventKind,
    rollouts::{Group, Member, Membership, NoEvidence, Plan, QuorumReport},
    values::InstanceName,
};

impl Config {
    /// The live instances in the plan's target, and the zones and roles that must answer for them.
    pub(super) fn gather_membership(&self, plan: &Plan) -> Membership {
        let mut membership = Membership {
            zones: self.ledger.required_zones.clone(),
            roles: self.ledger.required_roles.clone(),
            ..Membership::default()
        };
        // Nobody could ever answer for a zone or role that the target rules out.
        membership
            .zones
            .retain(|zone| plan.target.allows("zone", zone.as_str()));
        membership
            .roles
            .retain(|role| plan.target.allows("role", role.as_str()));
        let present = self
            .roster
            .iter()
            .filter(|(_, instance)| !instance.has_left());
        let (targeted, others): (Vec<_>, Vec<_>) =
            present.partition(|(_, one)| one.profile().matches(&plan.target));
        for (_, instance) in others {
            membership.zones.remove(&instance.profile().zone);
            membership.roles.remove(&instance.profile().role);
        }
        for (name, instance) in targeted {
            if instance.is_live() {
                membership.admit(name.clone(), instance.profile().into());
            } else if self.ledger.active.is_some() {
                // A zone that went silent before the publish still counts.
                membership.zones.insert(instance.profile().zone.clone());
                membership.roles.insert(instance.profile().role.clone());
            }
        }
        membership
    }

    /// Gives the changed membership a new epoch, which voids the ACKs so far.
    pub(super) fn renew_membership(&mut self, author: Author, message: &str, env: &Env) {
        self.ledger.membership_epoch = self.ledger.membership_epoch.next();
        if let Some(rollout) = &mut self.ledger.rollout {
            rollout.expected.membership_epoch = self.ledger.membership_epoch;
            rollout.capacity.clear();
        }
        let message = format!(
            "membership epoch {}: {message}",
            self.ledger.membership_epoch
        );
        self.log(EventKind::MembershipChanged, author, &message, env);
    }

    /// It went away in good order. One that failed on the candidate first stays in the count.
    pub(super) fn has_departed(&self, name: &InstanceName, member: &Member) -> bool {
        matches!(
            attendance(self.roster.get(name), member),
            Err(NoEvidence::Departed | NoEvidence::Moved)
        ) && !self.has_failed(name)
    }

    fn has_failed(&self, name: &InstanceName) -> bool {
        let failed_on = self
            .roster
            .get(name)
            .and_then(|instance| instance.record.failed_on);
        failed_on.is_some() && failed_on == self.ledger.candidate()
    }

    fn newcomers<'a>(
        &'a self,
        rollout: &'a Rollout,
    ) -> impl Iterator<Item = (InstanceName, Member)> + 'a {
        let is_newcomer = move |(name, instance): &(&InstanceName, &Instance)| {
            instance.is_live()
                && instance.profile().matches(&rollout.plan.target)
                && !self.membership.members.contains_key(*name)
                && !rollout.retired.contains(*name)
        };
        self.roster
            .iter()
            .filter(is_newcomer)
            .map(|(name, one)| (name.clone(), one.profile().into()))
    }

    /// Makes the next change to the membership that the fleet calls for, if there is one.
    pub(super) fn turn_over(&mut self, env: &Env) {
        let Some(rollout) = self.ledger.candidacy() else {
            return;
        };
        let change =
            if rollout.phase == Phase::Pending && self.lacks_instances(&rollout.plan).is_some() {
                let membership = self.gather_membership(&rollout.plan);
                let message = format!("{} instances have registered", membership.members.len());
                (membership.members != self.membership.members).then_some((membership, message))
            } else {
                let (policy, mut roll) = (&rollout.plan.quorum, self.roll());
                let present = QuorumReport::count(&self.membership, policy, |name, member| {
                    attendance(roll.find(name), member).is_ok()
                });
                self.short_since = (!present.is_met()).then(|| self.short_since.unwrap_or(env.now));
                let repair = self.short_since.and_then(|since| {
                    self.fill_empty_groups(rollout, &present).or_else(|| {
                        self.replace_departed(rollout, &present, env.now - since >= policy.settle)
                    })
                });
                // A silent member can block a stage while the whole membership still has its quorum.
                repair.or_else(|| self.retire_silent(rollout, env))
            };
        if let Some((membership, message)) = change {
            self.membership = membership;
            self.short_since = None;
            self.renew_membership(PROMOTER, &message, env);
        }
    }

    /// How many members there are and how many a rollout starts with, if those are too few.
    pub(super) fn lacks_instances(&self, plan: &Plan) -> Option<(u64, u64)> {
        let need = if self.ledger.active.is_none() {
            plan.quorum.min_instances.max(1)
        } else {
            1
        };
        let have = self.membership.members.len() as u64;
        (have < need.into()).then_some((have, need.into()))
    }

    /// Admits the newcomers of each required zone or role that has no member.
    fn fill_empty_groups(
        &self,
        rollout: &Rollout,
        present: &QuorumReport,
    ) -> Option<(Membership, String)> {
        let empty: Vec<_> = present
            .groups
            .iter()
            .filter(|report| report.total == 0)
            .collect();
        let is_needed = |(_, member): &(InstanceName, Member)| {
            self.membership.zones.contains(&member.zone)
                && self.membership.roles.contains(&member.role)
                && empty.iter().any(|report| report.group.contains(member))
        };
        let admitted: Vec<_> = self.newcomers(rollout).filter(is_needed).collect();
        (!admitted.is_empty()).then(|| {
            let message = format!(
                "admitted {} instances to required groups that were empty",
                admitted.len()
            );
            let mut membership = self.membership.clone();
            admitted
                .into_iter()
                .for_each(|(name, member)| membership.admit(name, member));
            (membership, message)
        })
    }

    /// In groups that are short of a quorum, gives each departed member's seat to a newcomer of its
    /// zone and role. Once the group `has_settled`, seats that nobody takes are dropped.
    fn replace_departed(
        &self,
        rollout: &Rollout,
        present: &QuorumReport,
        has_settled: bool,
    ) -> Option<(Membership, String)> {
        let is_missed = |(name, member): &(&InstanceName, &Member)| {
            present
                .shortfalls()
                .any(|report| report.group.contains(member))
                && self.has_departed(name, member)
        };
        let departed: Vec<_> = self.membership.members.iter().filter(is_missed).collect();
        if departed.is_empty() {
            return None;
        }
        let mut waiting = BTreeMap::<_, Vec<_>>::new();
        for (name, member) in self.newcomers(rollout) {
            waiting
                .entry((member.zone.clone(), member.role.clone()))
                .or_default()
                .push((name, member));
        }
        let mut membership = self.membership.clone();
        let mut unreplaced = Vec::new();
        for &(name, member) in &departed {
            match waiting
                .get_mut(&(member.zone.clone(), member.role.clone()))
                .and_then(Vec::pop)
            {
                Some((newcomer, seat)) => {
                    membership.members.remove(name);
                    membership.admit(newcomer, seat);
                }
                None => unreplaced.push((name, member)),
            }
        }
        let replaced = departed.len() - unreplaced.len();
        let dropped = if has_settled {
            shrink(&mut membership, present, unreplaced)
        } else {
            0
        };
        let message =
            format!("replaced {replaced} departed members with newcomers and dropped {dropped}");
        (replaced + dropped > 0).then_some((membership, message))
    }

    fn retire_silent(&self, rollout: &Rollout, env: &Env) -> Option<(Membership, String)> {
        let timeout = rollout.plan.quorum.retire_silent_after?;
        let mut roll = self.roll();
        let is_overdue = |name: &&InstanceName| {
            let instance = roll.find(name).filter(|one| !one.has_left());
            let lapsed_at = instance.and_then(|one| one.record.lapsed_at);
            lapsed_at.is_some_and(|at| env.now - at >= timeout) && !self.has_failed(name)
        };
        let overdue: BTreeSet<_> = self.membership.members.keys().filter(is_overdue).collect();
        if overdue.is_empty() {
            return None;
        }
        let mut membership = self.membership.clone();
        membership.members.retain(|name, _| !overdue.contains(name));
        let message = format!(
            "retired {} members that were silent for {timeout}",
            overdue.len()
        );
        Some((membership, message))
    }
}

/// Drops the members that it can without emptying a zone, a role or the traffic weight, and says
/// how many.
fn shrink(
    membership: &mut Membership,
    before: &QuorumReport,
    departed: Vec<(&InstanceName, &Member)>,
) -> usize {
    let size = |group: &Group| {
        membership
            .members
            .values()
            .filter(|member| group.contains(member))
            .count()
    };
    let mut sizes: Vec<_> = before
        .groups
        .iter()
        .map(|report| (&report.group, size(&report.group)))
        .collect();
    let mut dropped = 0;
    for (name, member) in departed {
        if sizes
            .iter()
            .all(|(group, size)| *size > 1 || !group.contains(member))
        {
            sizes
                .iter_mut()
                .filter(|(group, _)| group.contains(member))
                .for_each(|(_, size)| *size -= 1);
            membership.members.remove(name);
            dropped += 1;
        }
    }
    dropped
}
