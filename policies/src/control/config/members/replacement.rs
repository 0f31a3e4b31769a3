//! Changes a running rollout's membership when instances join, leave or stay silent.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    super::{
        ledger::PROMOTER,
        rollout::{Phase, Rollout},
        roster::Instance,
        witness::{attendance, has_departed, is_dead_untried},
    },
    Ledger, Members, Roster, gather,
};
use crate::{
    control::env::Env,
    rollouts::{Member, Membership, QuorumReport},
    values::InstanceName,
};

impl Members {
    /// Makes the next change to the membership that the fleet calls for, if there is one.
    pub fn follow_fleet(&mut self, roster: &Roster, ledger: &mut Ledger, env: &Env) {
        let Some(rollout) = ledger.candidacy() else {
            return;
        };
        let (plan, membership) = (rollout.plan(), &*self.membership);
        let change = if *rollout.phase() == Phase::Pending && self.shortage(plan, ledger).is_some()
        {
            let gathered = gather(plan, roster, ledger);
            let message = format!("{} instances have registered", gathered.members.len());
            (gathered.members != membership.members).then_some((gathered, message))
        } else {
            let mut find = roster.ascending();
            let present = QuorumReport::count(membership, &plan.quorum, |name, member| {
                attendance(find(name), member).is_ok()
            });
            self.short_since = (!present.is_met()).then(|| self.short_since.unwrap_or(env.now));
            let fleet = Fleet {
                membership,
                roster,
                rollout,
            };
            let repair = self.short_since.and_then(|since| {
                let has_settled = env.now - since >= plan.quorum.settle;
                let filled = fleet.fill_empty_groups(&present);
                filled.or_else(|| fleet.replace_departed(&present, has_settled))
            });
            // A silent member can block a stage while the whole membership still has its quorum.
            repair.or_else(|| fleet.retire_silent(env))
        };
        if let Some((membership, message)) = change {
            self.short_since = None;
            self.replace(membership, PROMOTER, &message, ledger, env);
        }
    }
}

/// What a change is worked out from. Each method that finds one returns the new membership, with a
/// sentence for the audit log.
struct Fleet<'a> {
    membership: &'a Membership,
    roster: &'a Roster,
    rollout: &'a Rollout,
}

impl Fleet<'_> {
    /// The live instances in the rollout's target that are not members and were not retired.
    fn newcomers(&self) -> impl Iterator<Item = (InstanceName, Member)> {
        let is_newcomer = |(name, instance): &(&InstanceName, &Instance)| {
            instance.profile().matches(&self.rollout.plan().target)
                && !self.membership.members.contains_key(*name)
                && !self.rollout.has_retired(name)
        };
        let newcomers = self.roster.live().filter(is_newcomer);
        newcomers.map(|(name, one)| (name.clone(), one.profile().into()))
    }

    /// Admits the newcomers of each required zone or role that has no member.
    fn fill_empty_groups(&self, present: &QuorumReport) -> Option<(Membership, String)> {
        let empty = Vec::from_iter(present.groups.iter().filter(|report| report.total == 0));
        let is_needed = |(_, member): &(InstanceName, Member)| {
            self.membership.zones.contains(&member.zone)
                && self.membership.roles.contains(&member.role)
                && empty.iter().any(|report| report.group.contains(member))
        };
        let admitted: Vec<_> = self.newcomers().filter(is_needed).collect();
        let count = admitted.len();
        (count > 0).then(|| {
            let mut membership = self.membership.clone();
            membership.members.extend(admitted);
            let message = format!("admitted {count} instances to required groups that were empty");
            (membership, message)
        })
    }

    /// In groups that are short of a quorum, replaces each departed member with a newcomer of the
    /// same zone and role, and likewise each that died before it ran the candidate. Once the group
    /// `has_settled`, departed members without a replacement are dropped.
    fn replace_departed(
        &self,
        present: &QuorumReport,
        has_settled: bool,
    ) -> Option<(Membership, String)> {
        let has_left = |(name, member): &(&InstanceName, &Member)| {
            has_departed(self.roster.get(*name), member, self.rollout)
        };
        let is_dead = |one| is_dead_untried(one, self.rollout);
        let is_missed = |seat @ (name, member): &(&InstanceName, &Member)| {
            present.shortfalls().any(|one| one.group.contains(member))
                && (has_left(seat) || self.roster.get(*name).is_some_and(is_dead))
        };
        let departed: Vec<_> = self.membership.members.iter().filter(is_missed).collect();
        if departed.is_empty() {
            return None;
        }
        let place = |member: &Member| (member.zone.clone(), member.role.clone());
        let mut waiting = BTreeMap::<_, Vec<_>>::new();
        for (name, seat) in self.newcomers() {
            waiting.entry(place(&seat)).or_default().push((name, seat));
        }
        let mut membership = self.membership.clone();
        let mut unreplaced = Vec::new();
        for &(name, member) in &departed {
            match waiting.get_mut(&place(member)).and_then(Vec::pop) {
                Some((newcomer, seat)) => {
                    membership.members.remove(name);
                    membership.admit(newcomer, seat);
                }
                None => unreplaced.push((name, member)),
            }
        }
        let replaced = departed.len() - unreplaced.len();
        unreplaced.retain(|seat| has_settled && has_left(seat));
        let dropped = shrink(&mut membership, present, unreplaced);
        let message = format!(
            "replaced {replaced} departed or dead members with newcomers and dropped {dropped}"
        );
        (replaced + dropped > 0).then_some((membership, message))
    }

    fn retire_silent(&self, env: &Env) -> Option<(Membership, String)> {
        let timeout = self.rollout.plan().quorum.retire_silent_after?;
        let mut find = self.roster.ascending();
        let may_go = |one: &&Instance| {
            !one.has_left() && one.record.failed_on != Some(self.rollout.generation())
        };
        let is_overdue = |name: &&InstanceName| {
            let silent = find(name).filter(may_go);
            let lapsed_at = silent.and_then(|one| one.record.lapsed_at);
            lapsed_at.is_some_and(|at| env.now - at >= timeout)
        };
        let overdue: BTreeSet<_> = self.membership.members.keys().filter(is_overdue).collect();
        let count = overdue.len();
        (count > 0).then(|| {
            let mut membership = self.membership.clone();
            membership.members.retain(|name, _| !overdue.contains(name));
            let message = format!("retired {count} members that were silent for {timeout}");
            (membership, message)
        })
    }
}

/// Drops the members that it can without emptying a zone, a role or the traffic weight, and says
/// how many.
fn shrink(
    membership: &mut Membership,
    before: &QuorumReport,
    departed: Vec<(&InstanceName, &Member)>,
) -> usize {
    let groups = before.groups.iter().map(|report| &report.group);
    let mut sizes = Vec::from_iter(groups.map(|one| (one, membership.within(one).count())));
    let mut dropped = 0;
    for (name, member) in departed {
        let own = Vec::from_iter(sizes.iter_mut().filter(|(one, _)| one.contains(member)));
        if own.iter().all(|(_, size)| *size > 1) {
            own.into_iter().for_each(|(_, size)| *size -= 1);
            membership.members.remove(name);
            dropped += 1;
        }
    }
    dropped
}
