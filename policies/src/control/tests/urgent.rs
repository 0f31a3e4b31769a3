//! Urgent releases while zones die, hosts fail and hours pass.

use super::world::*;

fn publish_urgently(world: &mut World, content: &str) {
    let publish = Publish {
        urgent: true,
        message: Some("outage".into()),
        ..World::request(content, "")
    };
    world.send(&publish).unwrap();
}

fn told_to_run(world: &World, number: u64) -> usize {
    let puppets = world.puppets.values();
    puppets
        .filter(|one| one.assignment.current == generation(number))
        .count()
}

#[test]
fn it_keeps_all_traffic_for_hours_while_it_fails_requests_and_zones_die() {
    for max_generations in [1, 3] {
        let mut world = World::new("abc", 2, max_generations);
        world.kill(&["c1", "c2"]);
        world.failing.insert(2, 1.0);
        publish_urgently(&mut world, "off");
        world.run(2);
        assert_eq!(
            (world.routing.mandatory(), told_to_run(&world, 2)),
            (generation(2), 4)
        );
        world.kill(&["a1", "b1", "b2"]);
        world.requests = 1;
        world.run(15);
        world.now = world.now + Span::from_secs(5 * 3600);
        world.restart();
        world.run(15);
        assert_eq!(
            (world.routing.mandatory(), world.active()),
            (generation(2), 1)
        );
        for name in ["a1", "b1", "b2", "c1", "c2"] {
            world.start(name).report.profile.max_generations = max_generations;
        }
        world.run_until(RolloutState::Complete);
    }
}

#[test]
fn it_does_not_wait_for_the_leases_of_zones_that_have_just_died() {
    let mut world = World::new("abc", 2, 3);
    world.kill(&["b1", "b2", "c1", "c2"]);
    publish_urgently(&mut world, "off");
    world.run(2);
    assert_eq!(world.routing.mandatory(), generation(2));
}

#[test]
fn an_instance_that_stops_the_active_generation_for_it_is_not_troubled() {
    let mut world = World::new("ab", 1, 3);
    world.start("a1").report.profile.stops_predecessor = true;
    world.run(5);
    world.kill(&["b1"]);
    publish_urgently(&mut world, "off");
    world.run(15);
    let active = world.puppet("a1").report.status.of(Generation::new(1));
    assert_eq!(active.unwrap().state, Lifecycle::Staged);
    assert_eq!(world.status().troubled, []);
}

#[test]
fn one_that_does_not_load_is_given_to_one_in_place_instance_only() {
    let mut world = World::new("ab", 3, 1);
    world
        .puppets
        .values_mut()
        .for_each(|one| one.edit = reject_second);
    publish_urgently(&mut world, "broken");
    world.beat();
    assert_eq!(told_to_run(&world, 2), 1);
    world.beat();
    assert_eq!(
        (world.rollout().state, told_to_run(&world, 2)),
        (RolloutState::Failed, 0)
    );
}

#[test]
fn a_zones_only_host_cannot_take_it_from_the_others() {
    let mut world = World::new("abc", 1, 3);
    world.puppet("c1").edit = reject_second;
    publish_urgently(&mut world, "off");
    world.run(30);
    assert_eq!(
        (world.routing.mandatory(), world.active()),
        (generation(2), 1)
    );
}

#[test]
fn one_that_crashes_its_instance_again_and_again_fails() {
    let mut world = World::new("a", 1, 3);
    publish_urgently(&mut world, "crashes");
    for _ in 0..3 {
        world.run(1);
        assert_eq!(world.rollout().state, RolloutState::AwaitingQuorum);
        world.start("a1");
    }
    world.run(1);
    assert_eq!(world.rollout().state, RolloutState::Failed);
    let again = world.send(&World::request("crashes", QUICK));
    assert_eq!(again, Err(Refusal::RevokedContent(Generation::new(2))));
}

#[test]
fn a_second_one_takes_over_without_a_moment_on_the_active_generation() {
    let mut world = World::new("ab", 2, 3);
    world.kill(&["b1", "b2"]);
    publish_urgently(&mut world, "off");
    world.run(15);
    publish_urgently(&mut world, "still off");
    for _ in 0..20 {
        world.beat();
        let spill = world.routing.outgoing.map(|one| one.spill);
        assert!(spill == Some(Weight::FULL) || world.routing.mandatory() == generation(3));
    }
    assert_eq!(world.routing.mandatory(), generation(3));
}

#[test]
fn content_that_is_active_already_loses_its_guard() {
    let mut world = World::new("a", 2, 3);
    world.publish("off", "stage = []");
    world.run_until(RolloutState::Guard);
    publish_urgently(&mut world, "off");
    assert_eq!(
        (world.active(), world.rollout().state),
        (2, RolloutState::Complete)
    );
}

#[test]
fn a_stranded_router_serves_what_fences_run_after_one_was_taken_back() {
    let mut world = World::new("a", 1, 3);
    publish_urgently(&mut world, "off");
    world.run(1);
    world.router.resync = true;
    let mut table = world
        .control
        .feed(&world.router)
        .configs
        .remove("checkout")
        .unwrap();
    assert_eq!(table.routing.mandatory(), generation(2));
    let ActiveStatus {
        generation, digest, ..
    } = world.status().active.unwrap();
    let endpoint = table.endpoints.get_mut("a1").unwrap();
    assert!(crate::requests::Current { generation, digest }.amend(
        &mut table.routing,
        endpoint,
        || 0
    ));
    assert_eq!(table.routing.mandatory(), None);
}

#[test]
fn an_abort_says_revoked_only_of_content_that_then_needs_a_flag() {
    let mut world = World::new("ab", 1, 3);
    world.kill(&["b1"]);
    publish_urgently(&mut world, "off");
    let told = world.order(Action::Abort).unwrap().message;
    assert_eq!(
        told,
        "aborted generation 2; its content may be published again"
    );
    world.publish("off", QUICK);
    let told = world.order(Action::Abort).unwrap().message;
    assert_eq!(told, "aborted and revoked generation 3");
    let again = world.send(&World::request("off", QUICK));
    assert_eq!(again, Err(Refusal::RevokedContent(Generation::new(3))));
}

#[test]
fn its_verdict_is_never_a_pass() {
    let mut world = World::new("a", 2, 3);
    publish_urgently(&mut world, "off");
    let running = world.rollout().verdict;
    world.run_until(RolloutState::Complete);
    for verdict in [running, world.rollout().verdict] {
        assert_eq!(verdict.outcome, crate::rollouts::Outcome::Pending);
        assert_eq!(verdict.reason.unwrap(), "an urgent release is not judged");
    }
}
