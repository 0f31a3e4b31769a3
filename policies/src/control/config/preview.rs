//! Tells a publisher what a plan will mean for today's fleet.

use std::collections::BTreeSet;

use super::{Config, capacity::Capacity, estimate::Forecast, rollout::Reach, roster::Instance};
use crate::{
    control::env::Env,
    releases::StagePreview,
    rollouts::{Membership, Plan, QuorumReport, Stage},
    values::Span,
};

impl Config {
    pub(super) fn preview(&self, plan: &Plan, membership: &Membership) -> Vec<StagePreview> {
        let mut capacity = Capacity::new();
        self.measure(membership, &mut capacity);
        let mut converted = BTreeSet::new();
        let preview = |(index, stage): (usize, &Stage)| {
            let reach = Reach::of(&plan.target, &plan.stages()[..=index]);
            let is_converted = |name: &_, _: &_| converted.contains(name);
            converted = self.choose(is_converted, &reach, stage.weight, &capacity);
            let holds = |name: &_, instance: &Instance| match instance.profile().is_in_place() {
                true => converted.contains(name),
                false => instance.is_live() && reach.rank(instance.profile()).is_some(),
            };
            let holders = self.roster.iter().filter(|(name, one)| holds(*name, one));
            StagePreview {
                select: stage.select.clone(),
                shadow: stage.shadow,
                manual: stage.manual,
                bake: stage.bake,
                instances: holders.count() as u64,
                audience: stage.audience.clone(),
                requested: stage.weight,
                effective: self.bounds(&capacity, holds).clamp(stage.weight),
            }
        };
        plan.stages().iter().enumerate().map(preview).collect()
    }

    /// How long `stages` will take to promote, and a note if they will wait for requests.
    pub(super) fn forecast(
        &self,
        plan: &Plan,
        membership: &Membership,
        stages: &[StagePreview],
        env: &Env,
    ) -> (Option<Span>, Option<String>) {
        let everyone = QuorumReport::count(membership, &plan.quorum, |_, _| true);
        if stages.is_empty() || stages.iter().any(|stage| stage.manual) || !everyone.is_met() {
            return (None, None);
        }
        let need = plan.sample_size(membership);
        let rate = self.request_rate.per_second(env.now);
        let lengths = stages
            .iter()
            .map(|one| (one.bake + plan.quorum.health_window, one.effective));
        let forecast = Forecast::new(lengths, need, rate);
        let note = (forecast.sample != Some(Span::ZERO)).then(|| {
let mut note = format!("At {rate:.2} requests a second, the stages will end before the release has served the {need} requests that a verdict needs. The rollout then waits for them.");
if forecast.total().is_none_or(|total| total > plan.deadline) {
note += &format!(" After {} it pauses and asks.", plan.deadline);
}
note
});
        (forecast.total(), note)
    }

    /// What the publisher should know beyond the table of stages.
    pub(super) fn notes(
        &self,
        membership: &Membership,
        stages: &[StagePreview],
        env: &Env,
    ) -> Vec<String> {
        let mut notes = Vec::new();
        if self.ledger.active.is_none() {
            let note = "A first release has no stages, budgets or guard: it is promoted on quorum.";
            notes.push(note.to_owned());
        }
        if membership.members.is_empty() {
            notes.push("No instance is live, so the rollout waits for one to register.".to_owned());
        }
        for zone in &membership.zones {
            if !membership.members.values().any(|one| one.zone == *zone) {
                notes.push(format!(
                    "Zone {zone} is required and has no live instance: \
                     promotion waits until it returns or is retired."
                ));
            }
        }
        for (number, stage) in (1..).zip(stages) {
            notes.extend(stage_notes(number, stage, membership));
        }
        let name = &self.name;
        let has_router = env.routers.of(name).next().is_some();
        if !stages.is_empty() && membership.takes_traffic() && !has_router {
            notes.push(format!(
                "No live router routes {name}, so the rollout waits for one."
            ));
        }
        notes
    }
}

fn stage_notes(number: usize, stage: &StagePreview, membership: &Membership) -> Vec<String> {
    let (requested, effective) = (stage.requested, stage.effective);
    let mut notes = Vec::new();
    if effective > requested {
        let (instances, fleet) = (stage.instances, membership.members.len());
        notes.push(format!(
            "Stage {number} asks for {requested}, but an in-place instance converts whole: \
             {instances} of {fleet} take {effective}."
        ));
    } else if effective < requested && membership.takes_traffic() {
        notes.push(format!(
            "Stage {number} asks for {requested}, but its instances can carry only {effective}."
        ));
    }
    if stage.manual && stage.bake > Span::ZERO {
        notes.push(format!(
            "Stage {number} is manual, so `quorate advance` ends it and not its bake."
        ));
    }
    notes
}
