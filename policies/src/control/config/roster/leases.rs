//! Notices instances that have gone silent, and forgets those that are gone for good.

use super::{Ledger, Roster};
use crate::{control::env::Env, rollouts::Membership, values::Span};

/// How long an instance that no router can reach stays listed after its lease has run out.
const FORGET_AFTER: Span = Span::from_secs(600);
const LEASE_CHECK_EVERY: Span = Span::from_millis(100);

impl Roster {
    /// Marks each instance whose lease has run out, and removes those that have left or have long
    /// been unreachable. An instance that a rollout counts stays listed, so that status can name
    /// it.
    pub fn expire_leases(&mut self, membership: &Membership, ledger: &Ledger, env: &Env) {
        if env.now < self.lease_check_due {
            return;
        }
        let mut longest_silence = Span::ZERO;
        let (mut lapsed, mut gone) = (Vec::new(), Vec::new());
        let is_counted =
            |name| ledger.candidacy().is_some() && membership.members.contains_key(name);
        for (name, instance) in &self.instances {
            let silence = env.now - instance.heard_at.unwrap_or_default().max(env.awake_since);
            longest_silence = longest_silence.max(silence);
            if silence < env.settings.lease {
                continue;
            }
            let is_unreachable =
                || instance.endpoint.is_none() || env.routers.none_reach(ledger.config(), name);
            // The lapse is stored, so the time counts on through restarts of the registry.
            let lapsed_at = instance.record.lapsed_at;
            let is_long_dead = lapsed_at.is_some_and(|at| env.now - at >= FORGET_AFTER);
            if (instance.has_left() || is_long_dead && is_unreachable()) && !is_counted(name) {
                gone.push(name.clone());
            } else if lapsed_at.is_none() {
                lapsed.push(name.clone());
            }
        }
        // The instance that has been silent for longest is the first whose lease can run out.
        self.lease_check_due =
            env.now + LEASE_CHECK_EVERY.max(env.settings.lease - longest_silence);
        gone.iter().for_each(|name| self.forget(name, env));
        for name in &lapsed {
            self.edit(name, ledger, env, |record| record.lapsed_at = Some(env.now));
        }
    }
}
