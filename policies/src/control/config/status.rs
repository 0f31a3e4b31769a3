//! Shows a config to operators.

use std::collections::BTreeMap;

use super::{
    Config,
    blockers::blocker,
    quorum_count::CONCERNS_SHOWN,
    rollout::{Phase, Rollout},
    roster::Instance,
};
use crate::{
    control::{env::Env, routers::Router},
    protocol::{
        BlockerCode, Concern, FleetCount, InstanceView, RolloutState, RolloutStatus, RolloutStep,
        RouterStatus, Status, Warning,
    },
    rollouts::NoEvidence,
    values::{ConfigName, Generation, InstanceName, RouterName},
};

impl Config {
    pub fn status(&self, env: &Env) -> Status {
        let ledger = &self.ledger;
        let live = || self.roster.live();
        let present = self.roster.values().filter(|one| !one.has_left());
        let by_exit_code = live().filter(|(_, one)| one.profile().proof_by_exit_code);
        let troubled = live().filter_map(|(name, one)| self.trouble(name, one));
        let router = |(name, router): (&RouterName, &Router)| RouterStatus {
            name: name.clone(),
            applied: router.has_applied(&self.name, env.version_at(self.routed_at)),
            shares_name: env.routers.is_name_shared(&self.name, name),
            last_heard: router.heard_at.map(|at| env.now - at),
        };
        Status {
            config: self.name.clone(),
            revision: ledger.revision,
            active: ledger.active.clone(),
            rollout: match &ledger.rollout {
                Some(rollout) => Some(self.rollout_status(rollout, env)),
                None => ledger.last_rollout.clone(),
            },
            membership_epoch: ledger.membership_epoch,
            rollout_epoch: ledger.rollout_epoch,
            frozen: ledger.frozen.clone(),
            retained: self.retained(),
            default_plan: ledger.default_plan.clone(),
            policy: ledger.policy.clone(),
            lock: ledger.lock.clone(),
            live: live().count() as u64,
            fleet: self.fleet_counts(),
            silent: present.filter(|one| !one.is_live()).count() as u64,
            proof_by_exit_code: by_exit_code.count() as u64,
            warnings: Warning::tally(live().map(|(_, one)| &one.record.status)),
            troubled: troubled.take(CONCERNS_SHOWN).collect(),
            exits: self.fleet_exits(),
            starts: self.starts(),
            routers: env.routers.of(&self.name).map(router).collect(),
            routers_applied: env.routers_have(&self.name, self.routed_at),
        }
    }

    fn fleet_counts(&self) -> Vec<FleetCount> {
        let mut counts = BTreeMap::<_, u64>::new();
        for (_, instance) in self.roster.live() {
            let zone = &instance.profile().zone;
            for status in &instance.record.status.generations {
                let key = (zone, status.generation, status.state.name());
                *counts.entry(key).or_default() += 1;
            }
        }
        let counts = counts.into_iter();
        counts
            .map(|((zone, generation, state), instances)| FleetCount {
                zone: zone.clone(),
                generation,
                state: state.to_owned(),
                instances,
            })
            .collect()
    }

    /// The generations whose files must be kept.
    pub fn retained(&self) -> Vec<Generation> {
        self.ledger.retained.keys().copied().collect()
    }

    /// What is wrong with the instance's hold on the generation that it should be serving.
    pub(super) fn trouble(&self, name: &InstanceName, instance: &Instance) -> Option<Concern> {
        let pinned = instance.record.pinned;
        let generation = (pinned.filter(|_| instance.profile().is_in_place()))
            .or(self.ledger.urgent_candidate())
            .or(self.ledger.active())
            .filter(|generation| self.ledger.retained.contains_key(generation))?;
        let reason = match instance.status_of(generation) {
            Some(status) if status.state.is_applied() => self.fault(status)?,
            _ if instance.has_rejected(generation) => NoEvidence::Rejected,
            _ => NoEvidence::NotApplied,
        };
        Some(self.concern(name, reason, generation))
    }

    pub(super) fn rollout_status(&self, rollout: &Rollout, env: &Env) -> RolloutStatus {
        let generation = rollout.generation();
        let is_weighed =
            !rollout.is_promoted() && !rollout.is_urgent() && self.ledger.active.is_some();
        let bounds = is_weighed.then(|| self.present_bounds(rollout.capacity(), generation));
        let mut blockers = self.blockers(rollout, env);
        let step = match rollout.phase() {
            Phase::Pending => RolloutStep::Start,
            Phase::Stage { .. } => RolloutStep::Stage,
            Phase::Quorum => RolloutStep::Promotion,
            Phase::Guard { .. } if blockers.is_empty() => RolloutStep::End,
            Phase::Guard { .. } => RolloutStep::Guard,
        };
        if let Some(why) = &env.outage {
            blockers.insert(0, blocker(BlockerCode::StoreUnavailable, why, None));
        }
        RolloutStatus {
            generation,
            digest: rollout.expected().digest,
            state: if self.ledger.is_promotion_unknown() {
                RolloutState::PromotionUnknown
            } else {
                rollout.state()
            },
            reason: rollout.paused().map(|pause| pause.reason.clone()),
            started_at: rollout.started_at(),
            stages: rollout.plan().stages().to_vec(),
            stage: rollout.stage().map(|_| rollout.stages_begun().len() - 1),
            requested_weight: rollout.requested(),
            effective_weight: rollout.effective(),
            weight_reason: bounds.and_then(|bounds| bounds.explain(rollout.requested())),
            remaining: rollout.remaining(env.now),
            deadline_in: rollout.deadline_in(env.now),
            estimate: self.estimate(rollout, env.now),
            urgent: rollout.is_urgent(),
            approval: rollout.approval().cloned(),
            quorum: self.promotion_count(rollout, env).report,
            verdict: self.verdict(rollout, env),
            blockers,
            step: Some(step),
            comparison: self.analysis.comparison().map(Box::new),
        }
    }

    pub fn instances(&self, env: &Env) -> Vec<InstanceView> {
        let view = |(name, instance)| self.view(name, instance, env);
        self.roster.iter().map(view).collect()
    }

    pub fn instance(&self, name: &InstanceName, env: &Env) -> Option<InstanceView> {
        Some(self.view(name, self.roster.get(name)?, env))
    }

    fn view(&self, name: &InstanceName, instance: &Instance, env: &Env) -> InstanceView {
        InstanceView {
            name: name.clone(),
            boot: instance.record.boot.clone(),
            live: instance.is_live(),
            member: self.ledger.rollout.is_some() && self.membership.members.contains_key(name),
            last_heard: instance.heard_at.map(|at| env.now - at),
            profile: instance.profile().clone(),
            status: instance.record.status.clone(),
        }
    }

    /// The highest generation of `other` that the active generation or the candidate requires, and
    /// which of the two does.
    pub fn requirement_on(&self, other: &ConfigName) -> Option<(Generation, Generation)> {
        let need = |generation: Option<Generation>| {
            let requires = &self.ledger.content(generation?)?.requires;
            Some((*requires.get(other)?, generation?))
        };
        need(self.ledger.active()).max(need(self.ledger.candidate()))
    }
}
