//! Requires a fleet without faults to finish its rollout and follow the pointer.

use quorate_policies::{
    protocol::{Action, RolloutState, Status},
    requests::RawStamp,
    values::InstanceName,
};

use super::{STEP, World};
use crate::simulation::{operator, scene::Violation, truth::Nature};

/// A rollout that waits for a killed member pauses on its deadline, is resumed, and pauses again.
/// The third is for the manual stage before that, and for converting the fleet back after the abort.
const STEPS_TO_CONVERGE: u64 = 3 * operator::DEADLINE.millis() / STEP.millis();

impl World {
    fn status(&self) -> Option<Status> {
        self.registries
            .last()?
            .control
            .as_ref()?
            .status(&self.scene.config, self.scene.now)
            .ok()
    }

    /// Whether every seat is taken by an instance that the registry counts as live.
    fn is_staffed(&self) -> bool {
        let control = self
            .registries
            .last()
            .and_then(|registry| registry.control.as_ref());
        let listed =
            control.and_then(|control| control.instances(&self.scene.config, self.scene.now).ok());
        let is_up =
            |name: &InstanceName| self.instances.iter().any(|instance| instance.name == *name);
        listed.is_some_and(|listed| {
            let live: Vec<_> = listed.iter().filter(|one| one.live).collect();
            live.iter().all(|one| is_up(&one.name))
                && self
                    .seats
                    .iter()
                    .all(|(name, _)| live.iter().any(|one| one.name == *name))
        })
    }

    /// Steps until the rollout has ended and every router and instance follows the pointer. An
    /// operator does only what a rollout is meant to wait for.
    pub(super) fn settle(&mut self, what: &str, publishes: bool) -> Result<(), Violation> {
        let (mut wanted, mut has_resumed) = (None, false);
        for round in 0..STEPS_TO_CONVERGE / 5 {
            (0..5).try_for_each(|_| self.step())?;
            if self.status().is_some_and(|status| status.frozen.is_some()) {
                operator::order(Action::Confirm { to: None }, &mut self.scene);
                continue;
            }
            if publishes && wanted.is_none() && self.is_staffed() {
                let plan = operator::plan(Some(Vec::new()));
                wanted = Some(operator::publish(
                    Nature::Good,
                    plan,
                    false,
                    &mut self.truth,
                    &mut self.scene,
                ));
            }
            let Some(status) = self.status() else {
                continue;
            };
            match &status.rollout {
                Some(rollout) if rollout.state == RolloutState::Paused && round % 2 == 0 => {
                    let is_active = self.truth.active == Some(rollout.generation.get());
                    let give_up = if is_active {
                        Action::Rollback { to: None }
                    } else {
                        Action::Abort
                    };
                    operator::order(
                        if has_resumed { give_up } else { Action::Resume },
                        &mut self.scene,
                    );
                    has_resumed = true;
                }
                Some(rollout)
                    if rollout.state == RolloutState::Canary
                        && rollout
                            .stage
                            .is_some_and(|index| rollout.stages[index].manual) =>
                {
                    operator::order(Action::Advance, &mut self.scene);
                }
                _ if self.has_converged(&status)
                    && (!publishes || wanted == status.active.map(|active| active.digest)) =>
                {
                    return Ok(());
                }
                _ => {}
            }
        }
        let rollout = self.status().and_then(|status| status.rollout);
        let rollout = rollout.map(|rollout| {
            (
                rollout.state,
                Vec::from_iter(rollout.blockers.into_iter().map(|one| one.message)),
            )
        });
        let currents = Vec::from_iter(self.instances.iter().map(|one| {
            (
                one.name.as_str(),
                one.machine.current().map(|current| current.get()),
            )
        }));
        let routing = &self.routers[0].routing;
        self.scene.require(false, format_args!("waited in vain for {what}\nrollout: {rollout:?}\ninstances: {currents:?}\n{routing:?}"));
        self.scene.verdict()
    }

    fn has_converged(&self, status: &Status) -> bool {
        let active = status.active.as_ref().map(|active| active.generation);
        let content = status
            .active
            .as_ref()
            .map(|active| (active.generation, active.digest));
        active.is_some()
            && status.routers_applied
            && status.routers.len() == self.routers.len()
            && status
                .rollout
                .as_ref()
                .is_some_and(|rollout| rollout.state.has_ended())
            && self
                .routers
                .iter()
                .all(|router| (router.routing.active, router.routing.outgoing) == (active, None))
            && self
                .instances
                .iter()
                .all(|instance| instance.execute(RawStamp::default()).ok() == content)
    }
}
