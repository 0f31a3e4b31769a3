//! Pauses, deadlines, aborts and rollbacks.

use super::world::*;

const BACK: Action = Action::Rollback { to: None };

fn held(world: &mut World, name: &str) -> Vec<u64> {
    let generations = &world.puppet(name).assignment.generations;
    generations
        .iter()
        .map(|assigned| assigned.generation.get())
        .collect()
}

#[test]
fn a_rollback_needs_no_quorum_and_a_second_one_needs_a_target() {
    let mut world = World::new("ab", 1, 3);
    world.activate("two");
    world.activate("three");
    world.kill(&["a1", "b1"]);
    let epoch = world.status().rollout_epoch;
    let order = Order {
        reason: Some("bad prices".into()),
        ..BACK.into()
    };
    assert_eq!(world.order(order).unwrap().receipt, Some(4));
    let receipt = world.archived::<Receipt>(Archive::Receipt).remove(3);
    assert_eq!(
        (receipt.from, receipt.to.get(), receipt.rollout_epoch),
        (generation(3), 2, epoch.next())
    );
    assert_eq!(
        (receipt.by.as_str(), receipt.reason.as_deref()),
        ("sre", Some("bad prices"))
    );
    assert_eq!(world.rollout().state, RolloutState::RolledBack);
    assert!(
        world
            .order(BACK)
            .unwrap_err()
            .to_string()
            .contains("--to 1")
    );
    assert!(world.order(Action::Rollback { to: generation(3) }).is_err());
    world.order(Action::Rollback { to: generation(1) }).unwrap();
    assert_eq!(world.active(), 1);
}

#[test]
fn a_rollback_never_lands_on_a_generation_that_no_quorum_accepted() {
    let mut world = World::new("a", 2, 3);
    world.publish("two", MANUAL);
    assert!(
        world
            .order(BACK)
            .unwrap_err()
            .to_string()
            .contains("quorate abort checkout")
    );
    world.order(Action::Abort).unwrap();
    world.activate("three");
    assert!(world.order(Action::Rollback { to: generation(2) }).is_err());
    world.order(BACK).unwrap();
    assert_eq!(world.active(), 1);
}

#[test]
fn instances_keep_a_revoked_generation_until_every_router_knows() {
    let mut world = World::new("a", 2, 3);
    world.activate("two");
    world.is_router_silent = true;
    world.order(BACK).unwrap();
    world.run(5);
    assert_eq!(
        (held(&mut world, "a1"), world.status().routers_applied),
        (vec![1, 2], false)
    );
    world.is_router_silent = false;
    world.run(1);
    assert_eq!(
        (held(&mut world, "a1"), world.status().routers_applied),
        (vec![1], true)
    );
    assert_eq!(
        (world.routing.outgoing, world.routing.revoked.len()),
        (None, 1)
    );
}

#[test]
fn pauses_and_manual_stages_stop_the_clock_and_the_deadline_fails_the_rest() {
    let mut world = World::new("ab", 1, 3);
    world.publish("two", "deadline = '1m'\n[[stage]]\nweight = '5%'\nbake = '20s'\n[[stage]]\nweight = '10%'\nmanual = true");
    world.run(10);
    world.order(Action::Pause).unwrap();
    world.run(100);
    assert_eq!(
        (world.rollout().state, world.rollout().stage),
        (RolloutState::Paused, Some(0))
    );
    world.order(Action::Resume).unwrap();
    world.run(10);
    assert_eq!(world.rollout().stage, Some(0));
    world.run(100);
    world.blocker(BlockerCode::ManualStage);
    world.kill(&["b1"]);
    world.run(11);
    world.order(Action::Advance).unwrap();
    world.run(40);
    assert_eq!(world.rollout().state, RolloutState::Failed);
    assert_eq!(
        world.rollout().reason.unwrap(),
        "it missed its deadline of 1m"
    );
}
