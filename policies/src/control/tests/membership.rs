//! Rollouts while the fleet scales and is replaced.

use super::world::*;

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

#[test]
fn a_silent_member_that_blocks_only_a_stage_is_retired_alone() {
    let mut world = World::new("a", 4, 3);
    let labels = &mut world.start("a5").report.profile.labels;
    labels.insert("ring".into(), "internal".into());
    world.run(5);
    world.kill(&["a5"]);
    world.publish("two", "quorum.retire_silent_after = '20s'");
    world.run(15);
    let remedy = world
        .blocker(BlockerCode::ZoneBelowThreshold)
        .remedy
        .unwrap();
    assert!(
        remedy.starts_with("quorate retire checkout a5 "),
        "{remedy}"
    );
    world.run_until(RolloutState::Complete);
}

#[test]
fn an_empty_zone_or_role_that_the_target_rules_out_is_not_waited_for() {
    for (name, role, target) in [
        ("b1", "default", "zone = 'a'"),
        ("a3", "batch", "role = 'default'"),
    ] {
        let mut world = World::new("a", 2, 3);
        world.start(name).report.profile.role = role.parse().unwrap();
        world.run(5);
        world.activate("two");
        world.stop_gracefully(&[name]);
        world.publish("three", &format!("target.{target}\n{QUICK}"));
        world.run_until(RolloutState::Complete);
    }
}

#[test]
fn a_config_that_was_never_published_is_forgotten_with_its_last_instance() {
    let mut world = World::empty();
    world.is_router_silent = true;
    world.start("a1");
    world.run(1);
    assert_eq!(world.control.configs().count(), 1);
    world.stop_gracefully(&["a1"]);
    world.run(11);
    assert_eq!(world.control.configs().count(), 0);
}
