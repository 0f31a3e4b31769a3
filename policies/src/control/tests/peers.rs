//! What a mistaken or lying instance or router can and cannot do to the registry.

use super::world::*;

fn cart() -> ConfigName {
    "cart".parse().unwrap()
}

/// A worker that leaves at once reports to `config` that it follows `seen`.
fn claim(world: &mut World, config: &ConfigName, seen: Version) -> Result<(), Refusal> {
    let mut report = Puppet::new("liar", 1.into()).report;
    (report.seen, report.status.presence) = (Some(seen), Presence::Leaving);
    let name = "liar".parse().unwrap();
    let heard = world
        .control
        .hear_instance(config, &name, report, world.now);
    world.commit();
    heard
}

fn ahead(world: &World) -> Version {
    Version {
        revision: Revision::new(u64::MAX),
        ..world.control.version()
    }
}

fn order_cart(world: &mut World, action: Action) {
    let ordered = world
        .control
        .order(&cart(), &action.into(), "sre", world.now);
    ordered.unwrap();
    world.commit();
}

#[test]
fn a_version_of_another_store_or_of_format_1_freezes_nothing() {
    let mut world = World::new("a", 2, 3);
    let own = world.control.version();
    for store in [Some(StoreId::new(7)), None] {
        for incarnation in [1, own.incarnation.get() + 1, u64::MAX].map(Incarnation::new) {
            let seen = Version {
                store,
                incarnation,
                ..ahead(&world)
            };
            claim(&mut world, &config(), seen).unwrap();
        }
    }
    world.activate("two");
    assert_eq!(
        (world.active(), world.control.version().incarnation),
        (2, own.incarnation)
    );
}

#[test]
fn a_peer_without_a_store_id_is_known_by_its_incarnation() {
    let mut world = World::new("a", 1, 3);
    let (name, seen) = ("a1".parse().unwrap(), world.puppet("a1").report.seen);
    let seen = seen.map(|seen| Version {
        store: None,
        ..seen
    });
    assert!(!world.control.has_news_for_instance(&config(), &name, seen));
    let seen = Version {
        store: None,
        ..ahead(&world)
    };
    claim(&mut world, &config(), seen).unwrap();
    assert!(world.status().frozen.is_some());
}

#[test]
fn a_lie_reaches_no_other_config_and_neither_does_the_confirmation() {
    let mut world = World::new("a", 2, 3);
    world.router.configs.insert(cart(), RouterView::default());
    let seen = ahead(&world);
    claim(&mut world, &cart(), seen).unwrap();
    world.activate("two");
    assert_eq!(world.routing.active, generation(2));
    assert!(world.router.kept.keys().eq([&cart()]));

    order_cart(&mut world, Action::Confirm { to: None });
    assert!(seen.precedes(world.control.version()));
    world.restart();
    world.activate("three");
    assert_eq!(world.routing.active, generation(3));
}

#[test]
fn a_peer_that_is_ahead_is_noticed_after_another_config_has_been_confirmed() {
    let mut world = World::new("a", 1, 3);
    let seen = ahead(&world);
    claim(&mut world, &cart(), seen).unwrap();
    order_cart(&mut world, Action::Confirm { to: None });
    world.restart();
    claim(&mut world, &config(), seen).unwrap();
    assert!(world.status().frozen.is_some());
}

#[test]
fn an_abort_and_a_rollback_reach_the_routers_although_a_peer_keeps_lying() {
    for action in [Action::Abort, Action::Rollback { to: None }] {
        let mut world = World::new("a", 2, 3);
        match action {
            Action::Abort => drop(world.publish("two", MANUAL)),
            _ => world.activate("two"),
        }
        world.run(2);
        let lie = |world: &mut World| claim(world, &config(), ahead(world)).unwrap();
        lie(&mut world);
        assert!(matches!(
            world.order(Action::Pause),
            Err(Refusal::Frozen(_))
        ));
        assert!(world.order(action).unwrap().warnings[0].contains("was frozen"));
        lie(&mut world);
        world.run(1);
        assert_eq!(
            (world.routing.active, world.routing.candidate),
            (generation(1), None)
        );
        assert!(world.status().routers_applied);
    }
}

#[test]
fn a_router_that_keeps_a_table_of_another_store_confirms_nothing() {
    let mut world = World::new("a", 1, 3);
    world.restart_from(Default::default());
    world.run(1);
    assert_eq!(world.router.applied, Some(world.control.version()));
    assert!(!world.status().routers_applied);
}

#[test]
fn instances_push_only_their_own_events_out_of_the_audit_log() {
    let mut world = World::new("a", 1, 3);
    let decisions: Vec<Event> = world.archived(Archive::Event);
    let (name, mut report) = ("a1".parse().unwrap(), world.puppet("a1").report.clone());
    for boot in 1000..102_000 {
        report.supersedes = Some(std::mem::replace(&mut report.boot, boot.into()));
        let heard = world
            .control
            .hear_instance(&config(), &name, report.clone(), world.now);
        heard.unwrap();
        if boot % 5000 == 0 {
            world.commit();
        }
    }
    world.order(Action::DefaultPlan(None)).unwrap();
    let events: Vec<Event> = world.archived(Archive::Event);
    let is_by_operator = |event: &&Event| event.by == "ci";
    assert!(
        events
            .iter()
            .filter(is_by_operator)
            .eq(decisions.iter().filter(is_by_operator))
    );
    assert_eq!(events.iter().filter(|event| event.by == "a1").count(), 1000);
}

#[test]
fn a_crash_loop_pushes_only_events_of_instances_out_of_the_audit_log() {
    let mut world = World::new("a", 1, 3);
    let (name, mut report) = ("a1".parse().unwrap(), world.puppet("a1").report.clone());
    for round in 0..3000 {
        report.sequence += 1;
        report.status.generations[0].ends.exits = round % 2;
        let heard = world
            .control
            .hear_instance(&config(), &name, report.clone(), world.now);
        heard.unwrap();
    }
    world.commit();
    let events: Vec<Event> = world.archived(Archive::Event);
    assert_eq!(events.iter().filter(|event| event.by == "a1").count(), 1000);
}

#[test]
fn a_dead_name_is_forgotten_through_restarts_once_no_router_reaches_it() {
    let mut world = World::new("a", 3, 3);
    world.kill(&["a2", "a3"]);
    let view = world.router.configs.get_mut("checkout").unwrap();
    view.unreachable.insert("a2".parse().unwrap());
    for _ in 0..7 {
        assert_eq!(
            world.control.instances(&config(), world.now).unwrap().len(),
            3
        );
        world.restart();
        world.run(90);
    }
    let endpoints = &world.control.feed(&world.router).configs["checkout"].endpoints;
    let listed = endpoints
        .iter()
        .map(|(name, one)| (name.as_str(), one.lapsed));
    assert_eq!(Vec::from_iter(listed), [("a1", false), ("a3", true)]);
}

#[test]
fn a_stored_plan_with_a_low_threshold_loads_and_starts_no_rollout() {
    let mut world = World::new("a", 1, 3);
    let key = keys::ledger(&config());
    let mut ledger: serde_json::Value = serde_json::from_slice(&world.store[&key]).unwrap();
    ledger["default_plan"] = serde_json::json!({ "quorum": { "role": "0%" } });
    world.store.insert(key, ledger.to_string().into());
    world.restart();
    let publish = Publish {
        plan: None,
        ..World::request("two", QUICK)
    };
    let refusal = world.send(&publish).unwrap_err().to_string();
    assert!(refusal.contains("quorum.role is 0%"), "{refusal}");
    world.publish("two", "quorum.role = '50%'");
}
