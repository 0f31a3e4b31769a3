//! Fits a plan to a fleet: writes out the default stages, refuses a plan that cannot finish, and
//! says what each stage will mean.

use std::collections::BTreeSet;

use super::{Config, Env, capacity::Capacity, rollout::Reach};
use crate::{
    Budget, MAX_STAGES, Membership, Plan, Refusal, Selector, Span, Stage, StagePreview, Weight,
};

/// Refuses a plan that this registry could not follow on any fleet.
pub(super) fn check(plan: &Plan, env: &Env) -> Result<(), Refusal> {
    plan.check()?;
    match plan.gate.first().filter(|_| !env.settings.can_query_gates) {
        Some(gate) => Err(Refusal::PlanCannotFinish(format!(
            "gate {:?} needs a registry that was started with --prometheus",
            gate.name
        ))),
        None => Ok(()),
    }
}

impl Config {
    /// The plan as the release will bind it.
    pub(super) fn fit(&self, mut plan: Plan, membership: &Membership) -> Result<Plan, Refusal> {
        if self.ledger.active.is_none() {
            // There is nothing to compare a first release with, and nothing to go back to.
            let (stage, gate, budget) = (Some(Vec::new()), Vec::new(), Budget::default());
            return Ok(Plan {
                stage,
                gate,
                budget,
                guard: Span::ZERO,
                ..plan
            });
        }
        let cannot = |fault: String| Err(Refusal::PlanCannotFinish(fault));
        let has_instances = self.roster.values().any(|instance| instance.is_live());
        if has_instances && membership.members.is_empty() {
            return cannot(format!(
                "no live instance matches its target {}",
                plan.target
            ));
        }
        for (number, stage) in (1..).zip(plan.stages()) {
            if has_instances && !self.selects_any(membership, &stage.select) {
                return cannot(format!(
                    "stage {number} selects {}, which no live instance matches",
                    stage.select
                ));
            }
        }
        let stages = plan
            .stage
            .take()
            .unwrap_or_else(|| self.default_stages(membership, plan.bake));
        let timed = stages.iter().filter(|stage| !stage.manual);
        let least = timed.fold(plan.quorum.health_window, |sum, stage| sum + stage.bake);
        if least >= plan.deadline {
            return cannot(format!(
                "its bakes and health window take {least}: raise its deadline of {}",
                plan.deadline
            ));
        }
        let sends_nothing = stages
            .iter()
            .all(|stage| stage.weight == Weight::ZERO && !stage.manual);
        let has_in_place = self
            .roster
            .values()
            .any(|instance| instance.profile().is_in_place());
        let needs_sample =
            !stages.is_empty() && plan.budget.min_requests > 0 && membership.takes_traffic();
        if needs_sample && sends_nothing && !has_in_place {
            return cannot(
                "no stage sends traffic: give one a weight, or set budget.min_requests = 0"
                    .to_owned(),
            );
        }
        Ok(Plan {
            stage: Some(stages),
            ..plan
        })
    }

    fn selects_any(&self, membership: &Membership, selector: &Selector) -> bool {
        let mut members = membership
            .members
            .keys()
            .filter_map(|name| self.roster.get(name));
        members.any(|instance| instance.profile().matches(selector))
    }

    /// Shadow, the internal ring, then zone by zone. A zone joins with half its share of the
    /// traffic, so its instances have headroom and the verdict always has a baseline; a step of 5%
    /// comes first, since even half a zone is a large first step.
    fn default_stages(&self, membership: &Membership, bake: Span) -> Vec<Stage> {
        let stage = |select, weight| Stage {
            select,
            weight,
            bake,
            ..Stage::default()
        };
        let mut stages = vec![Stage {
            shadow: true,
            ..Stage::default()
        }];
        let internal = Selector::only("ring", "internal");
        if self.selects_any(membership, &internal) {
            stages.push(stage(internal, Weight::percent(1)));
        }
        let size = |member: &crate::Member| u64::from(member.weight.max(1));
        let total: u64 = membership.members.values().map(size).sum();
        let (mut reached, mut is_first) = (0, true);
        for zone in membership.zones.iter().take(MAX_STAGES - 3) {
            let select = Selector::only("zone", zone.as_str());
            let in_zone: u64 = membership
                .members
                .values()
                .filter(|member| member.zone == *zone)
                .map(size)
                .sum();
            reached += in_zone;
            let weight = Weight::ratio(reached, 2 * total).max(Weight::percent(1));
            if in_zone > 0 && std::mem::take(&mut is_first) && weight > Weight::percent(5) {
                stages.push(stage(select.clone(), Weight::percent(5)));
            }
            stages.extend((in_zone > 0).then(|| stage(select, weight)));
        }
        if total == 0 {
            stages.push(stage(Selector::default(), Weight::percent(5)));
        }
        stages
    }

    pub(super) fn preview(&self, plan: &Plan, membership: &Membership) -> Vec<StagePreview> {
        let mut capacity = Capacity::new();
        self.measure(membership, &mut capacity);
        let mut chosen = BTreeSet::new();
        let preview = |(index, stage): (usize, &Stage)| {
            let reach = Reach::of(&plan.target, &plan.stages()[..=index]);
            chosen = self.choose(
                |name, _| chosen.contains(name),
                &reach,
                stage.weight,
                &capacity,
            );
            let holds = |name: &_, instance: &super::roster::Instance| match instance
                .profile()
                .is_in_place()
            {
                true => chosen.contains(name),
                false => instance.is_live() && reach.rank(instance.profile()).is_some(),
            };
            StagePreview {
                select: stage.select.clone(),
                shadow: stage.shadow,
                manual: stage.manual,
                bake: stage.bake,
                instances: self
                    .roster
                    .iter()
                    .filter(|(name, instance)| holds(*name, instance))
                    .count() as u64,
                requested: stage.weight,
                effective: self.bounds(&capacity, holds).clamp(stage.weight),
            }
        };
        plan.stages().iter().enumerate().map(preview).collect()
    }

    /// What the publisher should know beyond the table of stages.
    pub(super) fn notes(
        &self,
        plan: &Plan,
        membership: &Membership,
        stages: &[StagePreview],
        env: &Env,
    ) -> Vec<String> {
        let mut notes = Vec::new();
        if self.ledger.active.is_none() {
            notes.push(
                "A first release has no stages, budgets or guard: it is promoted on quorum."
                    .to_owned(),
            );
        }
        if membership.members.is_empty() {
            notes.push("No instance is live, so the rollout waits for one to register.".to_owned());
        }
        let has_members = |zone: &crate::Zone| {
            membership
                .members
                .values()
                .any(|member| member.zone == *zone)
        };
        notes.extend(membership.zones.iter().filter(|zone| !has_members(zone)).map(|zone| {
            format!("Zone {zone} is required and has no live instance: promotion waits until it returns or is retired.")
        }));
        for (number, stage) in (1..).zip(stages) {
            let StagePreview {
                instances,
                requested,
                effective,
                ..
            } = stage;
            if effective > requested {
                let fleet = membership.members.len();
                notes.push(format!(
                    "Stage {number} asks for {requested}, but an in-place instance converts whole: {instances} of {fleet} take {effective}."
                ));
            } else if effective < requested && membership.takes_traffic() {
                notes.push(format!("Stage {number} asks for {requested}, but its instances can carry only {effective}."));
            }
            if stage.manual && stage.bake > Span::ZERO {
                notes.push(format!(
                    "Stage {number} is manual, so `quorate advance` ends it and not its bake."
                ));
            }
        }
        if !plan.stages().is_empty()
            && membership.takes_traffic()
            && env.routers.of(&self.name).next().is_none()
        {
            notes.push(format!(
                "No live router routes {}, so the rollout waits for one.",
                self.name
            ));
        }
        notes
    }
}
