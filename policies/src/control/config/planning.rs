//! Fits a plan to a fleet: writes out the default stages, and refuses a plan that cannot finish.

use super::Config;
use crate::{
    control::env::Env,
    protocol::Refusal,
    rollouts::{Budget, Group, MAX_STAGES, Membership, Plan, Stage},
    values::{Selector, Span, Weight},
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
    /// Returns the plan that the release will store, with its default stages written out for this
    /// fleet.
    pub(super) fn fit(&self, plan: Plan, membership: &Membership) -> Result<Plan, Refusal> {
        let plan = self.write_out(plan, membership);
        if self.ledger.active.is_some() {
            let checked = self.check_selectors(&plan, membership);
            let checked = checked.and_then(|()| self.check_stages(&plan, membership));
            checked.map_err(Refusal::PlanCannotFinish)?;
        }
        Ok(plan)
    }

    pub(super) fn write_out(&self, mut plan: Plan, membership: &Membership) -> Plan {
        if self.ledger.active.is_none() {
            // There is nothing to compare a first release with, and nothing to go back to.
            return Plan {
                stage: Some(Vec::new()),
                gate: Vec::new(),
                budget: Budget::default(),
                guard: Span::ZERO,
                ..plan
            };
        }
        if plan.stage.is_none() {
            plan.stage = Some(self.default_stages(membership, plan.bake));
        }
        plan
    }

    /// Refuses a selector that matches no instance, since that is probably a typo. If no instance
    /// has registered yet, there is no telling.
    fn check_selectors(&self, plan: &Plan, membership: &Membership) -> Result<(), String> {
        if self.roster.live().next().is_none() {
            return Ok(());
        }
        if membership.members.is_empty() {
            return Err(format!(
                "no live instance matches its target {}",
                plan.target
            ));
        }
        let mut has_side_by_side = false;
        for (number, stage) in (1..).zip(plan.stages()) {
            let select = &stage.select;
            if !self.selects_any(membership, select) {
                return Err(format!(
                    "stage {number} selects {select}, which no live instance matches"
                ));
            }
            let mut profiles = self.roster.live().map(|(_, one)| one.profile());
            has_side_by_side |=
                !stage.shadow && profiles.any(|one| !one.is_in_place() && one.matches(select));
            // An in-place instance serves everybody or nobody, so no audience alone converts one.
            if stage.audience.is_some() && stage.weight == Weight::ZERO && !has_side_by_side {
                return Err(format!(
                    "stage {number} has an audience, but only in-place instances: give it a weight"
                ));
            }
        }
        Ok(())
    }

    /// The stages must fit within the deadline, and gather the sample that the pointer waits for.
    fn check_stages(&self, plan: &Plan, membership: &Membership) -> Result<(), String> {
        let stages = plan.stages();
        let timed = stages.iter().filter(|stage| !stage.manual);
        let least = timed.fold(plan.quorum.health_window, |sum, stage| sum + stage.bake);
        if least >= plan.deadline {
            return Err(format!(
                "its bakes and health window take {least}: raise its deadline of {}",
                plan.deadline
            ));
        }

        let sends_traffic =
            |stage: &Stage| stage.weight > Weight::ZERO || stage.manual || stage.audience.is_some();
        // In-place instances take traffic as they convert, whatever the weight.
        if plan.sample_size(membership) > 0
            && !stages.iter().any(sends_traffic)
            && self.roster.in_place().next().is_none()
        {
            let fault = "no stage sends traffic: give one a weight, or set budget.min_requests = 0";
            return Err(fault.to_owned());
        }
        Ok(())
    }

    fn selects_any(&self, membership: &Membership, selector: &Selector) -> bool {
        let names = membership.members.keys();
        let mut members = names.filter_map(|name| self.roster.get(name));
        members.any(|instance| instance.profile().matches(selector))
    }

    /// Shadow, the internal ring, then zone by zone. A zone joins with half its share of the
    /// traffic, so its instances have headroom and the verdict always has a baseline; a step of 5%
    /// comes first, since even half a zone is a large first step. Workers take no traffic, so they get no
    /// weights.
    fn default_stages(&self, membership: &Membership, bake: Span) -> Vec<Stage> {
        let are_workers = !membership.members.is_empty() && !membership.takes_traffic();
        let stage = |select, weight| Stage {
            select,
            weight: if are_workers { Weight::ZERO } else { weight },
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
        let size = |member: &crate::rollouts::Member| u64::from(member.weight.max(1));
        let total: u64 = membership.members.values().map(size).sum();
        let (mut reached, mut is_first) = (0, !are_workers);
        for zone in membership.zones.iter().take(MAX_STAGES - 3) {
            let select = Selector::only("zone", zone.as_str());
            let group = Group::Zone(zone.clone());
            let in_zone: u64 = membership.within(&group).map(size).sum();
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
}
