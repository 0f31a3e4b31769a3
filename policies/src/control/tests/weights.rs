//! Requested and effective weight.

use super::world::*;

fn effective(world: &World) -> String {
    world.rollout().effective_weight.to_string()
}

#[test]
fn weight_is_capped_by_the_holders_and_losing_stable_instances_never_raises_it() {
    let mut world = World::new("b", 19, 3);
    world.start("a1");
    world.run(5);
    world.publish(
        "two",
        "[[stage]]\nselect.zone = 'a'\nweight = '50%'\nmanual = true",
    );
    world.run(5);
    assert_eq!(effective(&world), "5%");
    assert!(
        world
            .rollout()
            .weight_reason
            .unwrap()
            .contains("5% of role default's capacity")
    );
    world.kill(&["b1", "b2", "b3", "b4", "b5", "b6", "b7", "b8", "b9"]);
    world.run(30);
    assert_eq!(effective(&world), "5%");
}

#[test]
fn the_scarcest_role_sets_the_cap() {
    let mut world = World::new("a", 4, 3);
    for name in ["a5", "b1", "b2", "b3"] {
        world.start(name).report.profile.role = "api".parse().unwrap();
    }
    world.run(5);
    world.publish(
        "two",
        "[[stage]]\nselect.zone = 'a'\nweight = '100%'\nmanual = true",
    );
    world.run(5);
    assert_eq!(effective(&world), "25%");
}

#[test]
fn a_candidate_is_live_only_once_it_has_had_weight() {
    let mut world = World::new("a", 2, 3);
    world.publish("two", "[[stage]]\nmanual = true");
    world.run(5);
    assert!(!world.routing.candidate.unwrap().live);
    for weight in ["100%", "0.1%", "0%"] {
        world.set_weight(weight).unwrap();
        world.beat();
        let candidate = world.routing.candidate.unwrap();
        assert_eq!(
            (candidate.weight.to_string().as_str(), candidate.live),
            (weight, true)
        );
    }
}

#[test]
fn a_weight_call_is_idempotent_checks_its_revision_and_expires() {
    let mut world = World::new("a", 2, 3);
    world.publish("two", MANUAL);
    world.run(5);
    let revision = world.status().revision;
    let call = |percent| Order {
        expect_revision: Some(revision),
        ..Action::Weight {
            weight: Weight::percent(percent),
            expires_after: Some(Span::from_secs(30)),
        }
        .into()
    };
    let assigned = world.puppet("a1").assignment.version;
    world.order(call(20)).unwrap();
    let after = world.status().revision;
    world.run(20);
    world.order(call(20)).unwrap();
    assert_eq!(world.status().revision, after);
    assert!(matches!(
        world.order(call(30)),
        Err(Refusal::OtherRevision { .. })
    ));
    world.run(29);
    assert_eq!(effective(&world), "20%");
    world.run(2);
    assert_eq!(effective(&world), "0%");
    assert_eq!(world.puppet("a1").assignment.version, assigned);
}

#[test]
fn a_weight_of_100_does_not_move_the_pointer() {
    let mut world = World::new("a", 2, 3);
    world.publish("two", MANUAL);
    world.set_weight("100").unwrap();
    world.run(60);
    assert_eq!((effective(&world).as_str(), world.active()), ("100%", 1));
}
