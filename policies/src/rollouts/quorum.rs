//! Quorum by zone, role and traffic weight, as a report that names each shortfall.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    rollouts::{Member, Membership, QuorumPolicy},
    values::{InstanceName, Role, Weight, Zone},
};

pub(super) const DEFAULT_THRESHOLD: Weight = Weight::percent(80);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct QuorumReport {
    pub groups: Vec<GroupReport>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GroupReport {
    #[serde(flatten)]
    pub group: Group,
    pub have: u64,
    pub need: u64,
    /// How many members the group has or, for the weight group, their total traffic weight.
    pub total: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "kind", content = "name", rename_all = "snake_case")]
pub enum Group {
    Zone(Zone),
    Role(Role),
    Weight,
}

impl Group {
    /// How much a member of the group counts for.
    pub fn size_of(&self, member: &Member) -> u64 {
        match self {
            Self::Weight => member.weight.into(),
            Self::Zone(_) | Self::Role(_) => 1,
        }
    }

    pub fn contains(&self, member: &Member) -> bool {
        match self {
            Self::Zone(zone) => member.zone == *zone,
            Self::Role(role) => member.role == *role,
            Self::Weight => member.weight > 0,
        }
    }
}

impl std::fmt::Display for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Zone(zone) => write!(f, "zone {zone}"),
            Self::Role(role) => write!(f, "role {role}"),
            Self::Weight => f.write_str("traffic weight"),
        }
    }
}

#[derive(Default)]
struct Tally {
    have: u64,
    total: u64,
    lightest: u64,
}

impl Tally {
    fn count(&mut self, size: u64, counts: bool) {
        if self.total == 0 || size < self.lightest {
            self.lightest = size;
        }
        self.total += size;
        self.have += if counts { size } else { 0 };
    }

    /// Works out how much the group needs. That is always at least one member, whatever its size or
    /// threshold.
    fn report(&self, group: Group, stated: Option<Weight>) -> GroupReport {
        let all_but_one = self.total - self.lightest;
        let need = match stated {
            Some(threshold) => threshold.of(self.total),
            None if all_but_one == 0 => self.total,
            None => DEFAULT_THRESHOLD.of(self.total).min(all_but_one),
        };
        GroupReport {
            group,
            have: self.have,
            need: need.max(1),
            total: self.total,
        }
    }
}

/// Required groups are reported even if they have no member.
fn tallies<T: Ord>(required: &BTreeSet<T>) -> BTreeMap<&T, Tally> {
    required.iter().map(|one| (one, Tally::default())).collect()
}

impl QuorumReport {
    /// Counts the members for which `counts` holds against each threshold.
    pub fn count(
        membership: &Membership,
        policy: &QuorumPolicy,
        mut counts: impl FnMut(&InstanceName, &Member) -> bool,
    ) -> Self {
        let (mut zones, mut roles) = (tallies(&membership.zones), tallies(&membership.roles));
        let mut weight = Tally::default();
        for (name, member) in &membership.members {
            let counts = counts(name, member);
            zones.entry(&member.zone).or_default().count(1, counts);
            roles.entry(&member.role).or_default().count(1, counts);
            if member.weight > 0 {
                weight.count(member.weight.into(), counts);
            }
        }
        let zones = zones
            .iter()
            .map(|(&zone, tally)| tally.report(Group::Zone(zone.clone()), policy.zone));
        let roles = roles
            .iter()
            .map(|(&role, tally)| tally.report(Group::Role(role.clone()), policy.role));
        let weight = (weight.total > 0).then(|| weight.report(Group::Weight, policy.weight));
        Self {
            groups: zones.chain(roles).chain(weight).collect(),
        }
    }

    pub fn shortfalls(&self) -> impl Iterator<Item = &GroupReport> {
        self.groups.iter().filter(|group| group.have < group.need)
    }

    /// An empty membership never passes.
    pub fn is_met(&self) -> bool {
        !self.groups.is_empty() && self.shortfalls().next().is_none()
    }
}

#[cfg(test)]
mod tests;
