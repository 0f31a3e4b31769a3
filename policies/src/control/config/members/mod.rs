//! The instances that a rollout counts its quorum over.
//!
//! They are fixed when the release is published, so that losing instances cannot lower the bar.
//! Each later change starts a new membership epoch, which voids the ACKs so far.

mod replacement;

use std::ops::Deref;

use super::{
    ledger::{Author, Ledger},
    rollout::Start,
    roster::Roster,
    tracked::Tracked,
};
use crate::{
    control::{
        env::Env,
        keys::{self, Write},
    },
    releases::Release,
    rollouts::{Membership, Plan},
    values::{ConfigName, Timestamp},
};

/// The membership of the running rollout, or of the last one. Anyone may read it, but it changes
/// only together with the ledger's membership epoch.
#[derive(Debug, Default)]
pub(super) struct Members {
    membership: Tracked<Membership>,
    /// Since when too few members have been present for a quorum.
    short_since: Option<Timestamp>,
}

impl Deref for Members {
    type Target = Membership;

    fn deref(&self) -> &Membership {
        &self.membership
    }
}

impl Members {
    pub fn load(&mut self, membership: Membership) {
        self.membership = Tracked::new(membership);
    }

    /// Starts the rollout of `release` over the membership that `start` has gathered.
    pub fn start(&mut self, release: Release, mut start: Start, ledger: &mut Ledger, env: &Env) {
        *self.membership.edit() = std::mem::take(&mut start.membership);
        self.short_since = None;
        ledger.start_rollout(release, start, env);
    }

    /// Changes the membership of the running rollout. `message` tells the audit log how.
    pub fn replace(
        &mut self,
        membership: Membership,
        author: Author,
        message: &str,
        ledger: &mut Ledger,
        env: &Env,
    ) {
        *self.membership.edit() = membership;
        ledger.renew_membership(author, message, env);
    }

    /// Returns the write that stores the membership, if that has changed since the last commit.
    pub fn seal(&mut self, config: &ConfigName) -> Option<Write> {
        let membership = self.membership.take_edit()?;
        Some(keys::put(keys::membership(config), membership))
    }

    /// If there are too few members for a rollout to start, returns how many there are and how many
    /// it needs.
    pub fn shortage(&self, plan: &Plan, ledger: &Ledger) -> Option<(u64, u64)> {
        let need = match ledger.active {
            None => plan.quorum.min_instances.max(1),
            Some(_) => 1,
        };
        let have = self.members.len() as u64;
        (have < need.into()).then_some((have, need.into()))
    }
}

/// The membership that a rollout under `plan` starts with: the live instances in its target, and
/// the zones and roles that must each reach a quorum.
pub(super) fn gather(plan: &Plan, roster: &Roster, ledger: &Ledger) -> Membership {
    let mut membership = Membership::default();
    // A zone or role that the plan's target rules out could never reach a quorum.
    let (zones, roles) = (ledger.required_zones.iter(), ledger.required_roles.iter());
    let zones = zones.filter(|zone| plan.target.allows("zone", zone.as_str()));
    let roles = roles.filter(|role| plan.target.allows("role", role.as_str()));
    membership.zones.extend(zones.cloned());
    membership.roles.extend(roles.cloned());
    let present = roster.iter().filter(|(_, instance)| !instance.has_left());
    let (targeted, others): (Vec<_>, Vec<_>) =
        present.partition(|(_, one)| one.profile().matches(&plan.target));
    for (_, instance) in others {
        membership.zones.remove(&instance.profile().zone);
        membership.roles.remove(&instance.profile().role);
    }
    for (name, instance) in targeted {
        if instance.is_live() {
            membership.admit(name.clone(), instance.profile().into());
        } else if ledger.active.is_some() {
            // A zone that went silent before the publish still counts.
            membership.zones.insert(instance.profile().zone.clone());
            membership.roles.insert(instance.profile().role.clone());
        }
    }
    membership
}
