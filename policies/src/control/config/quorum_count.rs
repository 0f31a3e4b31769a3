//! Counts a rollout's quorum from what its members report, and names who is missing.

use std::{borrow::Cow, collections::BTreeSet};

use super::{
    Config,
    rollout::{Phase, Rollout},
    roster::Instance,
    witness::{has_departed, witness},
};
use crate::{
    control::env::Env,
    protocol::{Blocker, BlockerCode, Concern, Lifecycle},
    rollouts::{Group, GroupReport, Member, Membership, NoEvidence, QuorumReport},
    values::{Generation, InstanceName},
};

/// How many instances a blocker or a status names.
pub(super) const CONCERNS_SHOWN: usize = 10;

/// A member that gave no evidence, and why.
type Missing = (InstanceName, Member, NoEvidence);

/// A count of the quorum, with the members that it lacks.
pub(super) struct QuorumCount {
    pub report: QuorumReport,
    missing: Vec<Missing>,
}

impl Config {
    fn count(
        &self,
        rollout: &Rollout,
        membership: &Membership,
        needs_ack: bool,
        env: &Env,
    ) -> QuorumCount {
        let (mut missing, mut find) = (Vec::new(), self.roster.ascending());
        let report = QuorumReport::count(membership, &rollout.plan().quorum, |name, member| {
            witness(rollout, find(name), member, needs_ack, env)
                .map_err(|why| missing.push((name.clone(), member.clone(), why)))
                .is_ok()
        });
        QuorumCount { report, missing }
    }

    /// The quorum that promotion needs.
    pub(super) fn promotion_count(&self, rollout: &Rollout, env: &Env) -> QuorumCount {
        self.count(rollout, &self.membership, true, env)
    }

    /// The quorum that the present phase needs. That of a canary stage is counted over the members
    /// that were told to apply the candidate.
    pub(super) fn phase_count(&self, rollout: &Rollout, env: &Env) -> QuorumCount {
        let membership = self.phase_membership(rollout);
        self.count(rollout, &membership, !rollout.is_shadow(), env)
    }

    fn phase_membership(&self, rollout: &Rollout) -> Cow<'_, Membership> {
        if rollout.is_shadow() || !matches!(rollout.phase(), Phase::Stage { .. }) {
            return Cow::Borrowed(&*self.membership);
        }
        let reach = rollout.reach();
        let applies = |instance: &Instance| match instance.profile().is_in_place() {
            true => instance.record.pinned == Some(rollout.generation()),
            false => reach.rank(instance.profile()).is_some(),
        };
        let mut find = self.roster.ascending();
        let is_reached = |(name, member): &(&InstanceName, &Member)| {
            let instance = find(name);
            instance.is_some_and(applies) && !has_departed(instance, member, rollout)
        };
        let reached = self.membership.members.iter().filter(is_reached);
        let reached = reached.map(|(name, member)| (name.clone(), member.clone()));
        Cow::Owned(Membership {
            members: reached.collect(),
            ..Membership::default()
        })
    }

    /// Why the rollout must fail, if rejections have put its quorum or its stage's out of reach.
    pub(super) fn rejection(&self, rollout: &Rollout) -> Option<String> {
        let candidate = rollout.generation();
        if rollout.is_urgent() {
            return self.urgent_failure(candidate);
        }
        let rejecting = self
            .roster
            .iter()
            .filter(|(_, one)| one.has_rejected(candidate));
        let rejecting = BTreeSet::from_iter(rejecting.map(|(name, _)| name));
        if rejecting.is_empty() {
            return None;
        }
        let failure = |membership: &Membership| {
            let may_ack = |name: &InstanceName, _: &Member| !rejecting.contains(name);
            let reachable = QuorumReport::count(membership, &rollout.plan().quorum, may_ack);
            let lost = &reachable.shortfalls().find(|one| one.total > 0)?.group;
            let mut members = membership.members.iter();
            let (name, _) =
                members.find(|(name, one)| lost.contains(one) && !may_ack(name, one))?;
            let error = self.last_error(name, candidate).unwrap_or_default();
            Some(format!("too much of {lost} rejected it; {name}: {error}"))
        };
        failure(&self.membership).or_else(|| failure(&self.phase_membership(rollout)))
    }

    pub(super) fn last_error(&self, name: &InstanceName, generation: Generation) -> Option<String> {
        let instance = self.roster.get(name)?;
        match instance.state_of(generation) {
            Some(Lifecycle::Rejected { failure }) => Some(failure.to_string()),
            _ => instance.record.status.last_error.clone(),
        }
    }

    pub(super) fn concern(
        &self,
        name: &InstanceName,
        reason: NoEvidence,
        generation: Generation,
    ) -> Concern {
        Concern {
            name: name.clone(),
            reason,
            last_error: self.last_error(name, generation),
        }
    }

    /// A blocker for each group that `count` leaves short.
    pub(super) fn shortfalls(&self, rollout: &Rollout, count: &QuorumCount) -> Vec<Blocker> {
        let is_staging = rollout.is_shadow();
        let noun = if is_staging { "staged" } else { "acknowledged" };
        let shortfall = |report: &GroupReport| {
            let (group, have, need) = (&report.group, report.have, report.need);
            let mut missing = Vec::from_iter(&count.missing);
            missing.retain(|(_, member, _)| group.contains(member));
            missing.sort_by_key(|(.., why)| why.passes_with_time());
            let coming = missing.iter().filter(|(.., why)| why.passes_with_time());
            let coming: u64 = coming.map(|(_, member, _)| group.size_of(member)).sum();
            let remedy = self.remedy(rollout, group, &missing);
            let is_retirement = remedy.iter().any(|one| one.starts_with("quorate retire"));
            let concern =
                |(name, _, why): &&Missing| self.concern(name, *why, rollout.generation());
            Blocker {
                code: match group {
                    Group::Zone(_) => BlockerCode::ZoneBelowThreshold,
                    Group::Role(_) => BlockerCode::RoleBelowThreshold,
                    Group::Weight => BlockerCode::WeightBelowThreshold,
                },
                message: match report.total {
                    0 => format!("{group} is required and has no live instance"),
                    total => format!("{group}: {have} of {total} {noun}, {need} needed"),
                },
                have,
                need,
                instances: missing.iter().take(CONCERNS_SHOWN).map(concern).collect(),
                more: missing.len().saturating_sub(CONCERNS_SHOWN) as u64,
                try_first: is_retirement.then(|| "bring the instances back".to_owned()),
                remedy,
                progress: report.total > 0 && have + coming >= need,
            }
        };
        count.report.shortfalls().map(shortfall).collect()
    }

    fn remedy(&self, rollout: &Rollout, group: &Group, missing: &[&Missing]) -> Option<String> {
        use NoEvidence::{DeadBoot, Departed, Moved};
        let is_gone = |(.., why): &&Missing| matches!(why, DeadBoot | Departed | Moved);
        let (gone, present): (Vec<_>, Vec<_>) = missing.iter().copied().partition(is_gone);
        // A stage counts only a part of the group, so retiring the whole group is suggested only
        // when all of its members are gone.
        let is_all_gone = gone.len() == self.membership.within(group).count();
        // A group that still has a live instance serves users, and must stay in the quorum.
        let mut live = self.roster.live();
        let is_serving = live.any(|(_, one)| group.contains(&one.profile().into()));
        let is_all_gone = is_all_gone && (!is_serving || gone.is_empty());
        let is_failing = present.iter().any(|(.., why)| !why.passes_with_time());
        let config = &self.name;
        let retiree = match group {
            // An abort would take an urgent release away from the users who need it.
            _ if is_failing && rollout.is_urgent() => return self.command("instances"),
            _ if is_failing => return self.command("abort"),
            Group::Zone(zone) if is_all_gone => format!("--zone {zone}"),
            Group::Role(role) if is_all_gone => format!("--role {role}"),
            _ => gone.first()?.0.to_string(),
        };
        Some(format!("quorate retire {config} {retiree} --reason \"…\""))
    }
}
