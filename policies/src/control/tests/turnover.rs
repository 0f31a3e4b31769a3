//! Rollouts while the fleet scales and is replaced.

use super::world::*;
use crate::*;

fn canary(zones: &str, per_zone: usize) -> World {
    let mut world = World::new(zones, per_zone, 3);
    world.publish("two", MANUAL);
    world.run(5);
    world
}

fn members(world: &World) -> u64 {
    world.rollout().quorum.groups.last().unwrap().total
}

#[test]
fn a_rollout_finishes_while_the_fleet_doubles_halves_and_is_replaced() {
    let mut world = canary("ab", 2);
    for name in ["a3", "a4", "b3", "b4"] {
        world.start(name);
    }
    world.run(5);
    assert_eq!(members(&world), 4);
    world.stop_gracefully(&["a1", "a2", "a3", "b1", "b2", "b3"]);
    world.run(25);
    assert_eq!(members(&world), 4);
    world.run(10);
    assert_eq!(members(&world), 2);
    world.stop_gracefully(&["a4", "b4"]);
    world.run(60);
    world.order(Action::Advance).unwrap();
    assert_eq!((members(&world), world.active()), (2, 1));
    world.start("a5");
    world.start("b5");
    world.run_until(RolloutState::Complete);
}

#[test]
fn losing_a_zone_never_satisfies_it() {
    for is_graceful in [true, false] {
        let mut world = canary("abc", 2);
        if is_graceful {
            world.stop_gracefully(&["c1", "c2"])
        } else {
            world.kill(&["c1", "c2"])
        }
        world.start("a3");
        world.start("a4");
        world.run(11);
        world.order(Action::Advance).unwrap();
        world.run(900);
        assert!(
            world
                .blocker(BlockerCode::ZoneBelowThreshold)
                .message
                .starts_with("zone c: 0 of")
        );
    }
}

#[test]
fn a_member_that_failed_on_the_candidate_is_not_replaced() {
    let mut world = canary("ab", 1);
    world.puppet("b1").edit = |status| {
        status.state = Lifecycle::Applied {
            healthy: status.generation.get() == 1,
        }
    };
    world.beat();
    world.stop_gracefully(&["b1"]);
    world.start("b2");
    world.order(Action::Advance).unwrap();
    world.run(120);
    assert_eq!(
        world.blocker(BlockerCode::ZoneBelowThreshold).instances[0]
            .name
            .as_str(),
        "b1"
    );
    world
        .order(Action::Retire(Retiree::Instance("b1".parse().unwrap())))
        .unwrap();
    world.run_until(RolloutState::Complete);
}

#[test]
fn silent_members_are_retired_only_on_request() {
    for (timeout, active) in [("", 1), ("quorum.retire_silent_after = '20s'", 2)] {
        let mut world = World::new("a", 4, 3);
        world.kill(&["a1", "a2"]);
        world.publish("two", &format!("{QUICK}\n{timeout}"));
        world.run(60);
        assert_eq!(world.active(), active);
    }
}

#[test]
fn retiring_everyone_never_passes() {
    let mut world = canary("a", 1);
    world
        .order(Action::Retire(Retiree::Zone("a".parse().unwrap())))
        .unwrap();
    world
        .order(Action::Retire(Retiree::Role(Role::default())))
        .unwrap();
    world.order(Action::Advance).unwrap();
    world.run(30);
    world.blocker(BlockerCode::TooFewInstances);
}
