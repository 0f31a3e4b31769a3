//! The frozen set of instances that a rollout counts its quorum over.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Group;
use crate::{
    protocol::Profile,
    values::{InstanceName, Role, Zone},
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Membership {
    /// The members are keyed by name, so that no instance counts twice.
    pub members: BTreeMap<InstanceName, Member>,
    /// Zones that must reach their threshold even with no member in them.
    pub zones: BTreeSet<Zone>,
    /// Roles that must reach their threshold even with no member in them.
    pub roles: BTreeSet<Role>,
}

/// An instance as it was when it became a member.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Member {
    pub zone: Zone,
    pub role: Role,
    /// Its traffic weight, which is 0 for a worker.
    pub weight: u32,
}

impl From<&Profile> for Member {
    fn from(profile: &Profile) -> Self {
        Self {
            zone: profile.zone.clone(),
            role: profile.role.clone(),
            weight: profile.address.as_ref().map_or(0, |_| profile.weight),
        }
    }
}

impl Membership {
    pub fn admit(&mut self, name: InstanceName, member: Member) {
        self.zones.insert(member.zone.clone());
        self.roles.insert(member.role.clone());
        self.members.insert(name, member);
    }

    pub fn within(&self, group: &Group) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|one| group.contains(one))
    }

    /// Whether any member takes requests through a router.
    pub fn takes_traffic(&self) -> bool {
        self.members.values().any(|member| member.weight > 0)
    }
}
