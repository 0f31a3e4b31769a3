//! An urgent release takes all traffic as fast as instances load it, and keeps it while the pointer
//! waits for quorum. Nothing judges its answers. It fails only if it does not run.

use std::collections::BTreeSet;

use super::{Config, capacity::traffic_weight, rollout::Rollout, roster::Instance};
use crate::{
    control::env::Env,
    rollouts::Plan,
    values::{Generation, Role, Span, Weight},
};

/// An instance that has said nothing of the release this long after it was told is probably dead,
/// though its lease still runs.
const SIGN_OF_LIFE: Span = Span::from_secs(1);
/// An instance that restarts this often while it runs the release has been crashed by it.
const RESTARTS: u32 = 3;

/// Keeps only the quorum of `plan`, since the pointer still needs that.
pub(super) fn plan_from(plan: Plan) -> Plan {
    Plan {
        quorum: plan.quorum,
        stage: Some(Vec::new()),
        guard: Span::ZERO,
        ..Plan::default()
    }
}

pub(super) fn fails_on(instance: &Instance, generation: Generation) -> bool {
    let (restarted_on, restarts) = instance.restarts;
    instance.has_rejected(generation) || restarted_on == generation && restarts >= RESTARTS
}

impl Config {
    /// Holders take at most twice their usual load, so all traffic moves once half of the live
    /// capacity holds the release. Health is not asked for, as a kill switch may fail on purpose.
    pub(super) fn urgent_weight(&self, rollout: &Rollout, env: &Env) -> Weight {
        let candidate = rollout.generation();
        let is_early = env.now - rollout.started_at() < SIGN_OF_LIFE;
        let is_able = |one: &Instance| {
            one.is_live()
                && !one.has_rejected(candidate)
                && (is_early || one.status_of(candidate).is_some())
        };
        let able = traffic_weight(self.roster.iter(), |_, one| is_able(one));
        let held = traffic_weight(self.roster.iter(), |_, one| {
            is_able(one) && one.has_applied(candidate)
        });
        let share = |(role, able)| Weight::ratio(2 * held.get(role).unwrap_or(&0), able);
        able.into_iter().map(share).min().unwrap_or_default()
    }

    /// Converts one in-place instance of each role, and all the others once that one runs it.
    pub(super) fn convert_urgently(&mut self, candidate: Generation, env: &Env) {
        let (mut proven, mut trying) = (BTreeSet::<&Role>::new(), BTreeSet::new());
        let mut waiting = Vec::new();
        for (name, instance) in self.roster.in_place() {
            let role = &instance.profile().role;
            let is_trying = || {
                instance.status_of(candidate).is_some()
                    || env.now - instance.pinned_at < SIGN_OF_LIFE
            };
            if instance.record.pinned != Some(candidate) {
                waiting.push((name, instance));
            } else if instance.has_applied(candidate) {
                proven.insert(role);
            } else if instance.is_live() && is_trying() && !self.is_hosts_fault(instance, candidate)
            {
                trying.insert(role);
            }
        }
        waiting.sort_by_key(|(_, instance)| std::cmp::Reverse(instance.heard_at));
        let (mut started, mut unconverted) = (Vec::new(), 0);
        for (name, instance) in waiting {
            let role = &instance.profile().role;
            if proven.contains(role) || instance.is_live() && trying.insert(role) {
                started.push(name.clone());
            } else {
                unconverted += u64::from(instance.is_live());
            }
        }
        self.unconverted = unconverted;
        for name in started {
            self.roster.pin(&name, candidate, &self.ledger, env);
        }
    }

    /// Why the release must fail, if it does on most of the live instances that were told to run it.
    /// Hosts that are at fault themselves count only if there are no others.
    pub(super) fn urgent_failure(&self, candidate: Generation) -> Option<String> {
        let is_sound = |one: &Instance| !self.is_hosts_fault(one, candidate);
        let has_sound = self.roster.live().any(|(_, one)| is_sound(one));
        let (failing, others): (Vec<_>, Vec<_>) = self
            .roster
            .live()
            .filter(|(_, one)| one.may_hold(candidate) && (!has_sound || is_sound(one)))
            .partition(|(_, one)| fails_on(one, candidate));
        let (name, _) = failing.first().filter(|_| failing.len() > others.len())?;
        let error = self.last_error(name, candidate);
        Some(format!(
            "it does not run on {} of the {} instances that tried it; {name}: {}",
            failing.len(),
            failing.len() + others.len(),
            error.as_deref().unwrap_or("it restarts again and again")
        ))
    }
}
