//! Instances that stop the predecessor after the guard, and start it again for a rollback.

use super::world::*;

fn stopping_fleet() -> World {
    let mut world = World::empty();
    world.start("a1").report.profile.stops_predecessor = true;
    world.run(1);
    world.activate("one");
    world
}

fn goal_of_first(world: &mut World) -> Goal {
    let assigned = world.puppet("a1").assignment.generations.iter();
    let mut first = assigned.filter(|one| one.generation.get() == 1);
    first.next().unwrap().goal
}

fn outgoing(world: &World) -> Option<Generation> {
    world.routing.outgoing.map(|outgoing| outgoing.generation)
}

#[test]
fn it_must_run_through_the_guard_and_then_for_the_longest_pin_at_most() {
    let mut world = stopping_fleet();
    world.router.configs.get_mut("checkout").unwrap().pin_for = Some(Span::from_secs(90));
    world.publish("two", "stage = []\nguard = '1m'");
    while world.rollout().state != RolloutState::Complete {
        assert_eq!(goal_of_first(&mut world), Goal::Apply);
        world.beat();
    }
    let standby = Goal::Standby { pin_for_ms: 90_000 };
    assert_eq!(goal_of_first(&mut world), standby);
}

#[test]
fn a_rollback_warns_of_the_start_and_the_revoked_generation_serves_until_then() {
    let mut world = stopping_fleet();
    world.activate("two");
    let done = world.order(Action::Rollback { to: None }).unwrap();
    assert!(done.warnings[0].contains("start it again"), "{done:?}");
    while world.status().starts.pending > 0 {
        world.beat();
        let has_started = world.status().starts.pending == 0;
        assert!(has_started || outgoing(&world) == generation(2));
    }
    world.run(1);
    assert_eq!(outgoing(&world), None);
}

#[test]
fn a_rollback_that_crosses_the_report_of_the_stop_keeps_the_revoked_generation_routable() {
    let mut world = stopping_fleet();
    world.publish("two", QUICK);
    world.run_until(RolloutState::Complete);
    // The instance has been told that it may stop generation 1, and does so in the next beat.
    world.order(Action::Rollback { to: None }).unwrap();
    assert_eq!(world.status().starts.pending, 0);
    world.beat();
    assert_eq!(world.status().starts.pending, 1);
    assert_eq!(outgoing(&world), generation(2));
    world.run(1);
    assert_eq!(outgoing(&world), None);
}

#[test]
fn the_cause_of_an_exit_is_cut_short_like_any_other_error() {
    let mut world = stopping_fleet();
    world.puppet("a1").edit = |status| status.ends.record(Exit::Crash, "x".repeat(240_000));
    world.run(1);
    let cause = world.status().exits.remove(0).ends.last_exit.unwrap();
    assert!(cause.len() < 10_000 && cause.ends_with('…'));
}
