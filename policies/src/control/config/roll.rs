//! Finds a rollout's members in the roster, and says whether each gives evidence.

use std::{collections::btree_map, iter::Peekable};

use super::{Config, Env, rollout::Rollout, roster::Instance};
use crate::{
    rollouts::{Member, NoEvidence},
    values::{InstanceName, Timestamp},
};

/// One walk down the roster. A search for each member would cost a large fleet several times more.
pub(super) struct Roll<'a>(Peekable<btree_map::Iter<'a, InstanceName, Instance>>);

impl Config {
    pub(super) fn roll(&self) -> Roll<'_> {
        Roll(self.roster.iter().peekable())
    }
}

impl<'a> Roll<'a> {
    /// Names must be asked for in ascending order, which is a membership's.
    pub fn find(&mut self, name: &InstanceName) -> Option<&'a Instance> {
        loop {
            let (found, instance) = self.0.next_if(|(next, _)| *next <= name)?;
            if found == name {
                return Some(instance);
            }
        }
    }
}

/// The member's instance, if that is still around to give evidence.
pub(super) fn attendance<'a>(
    instance: Option<&'a Instance>,
    member: &Member,
) -> Result<&'a Instance, NoEvidence> {
    let instance = instance.filter(|instance| !instance.has_left());
    let instance = instance.ok_or(NoEvidence::Departed)?;
    let profile = instance.profile();
    if instance.record.lapsed_at.is_some() {
        Err(NoEvidence::DeadBoot)
    } else if (&profile.zone, &profile.role) != (&member.zone, &member.role) {
        Err(NoEvidence::Moved)
    } else {
        Ok(instance)
    }
}

/// The member's instance if it gives evidence: an ACK or, for a shadow stage, a staged bundle.
pub(super) fn witness<'a>(
    rollout: &Rollout,
    instance: Option<&'a Instance>,
    member: &Member,
    needs_ack: bool,
    env: &Env,
) -> Result<&'a Instance, NoEvidence> {
    let instance = attendance(instance, member)?;
    // Leases are marked as lapsed only now and then, and not at all for a while after a stall.
    let is_fresh = |at: &Timestamp| env.now - *at < env.settings.lease;
    instance
        .heard_at
        .filter(is_fresh)
        .ok_or(NoEvidence::NotHeardFrom)?;
    let status = instance.status_of(rollout.expected.generation);
    let checked = if needs_ack {
        rollout.expected.acknowledged(status)
    } else {
        rollout.expected.staged(status)
    };
    checked.map(|()| instance)
}
