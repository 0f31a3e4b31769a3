//! Restarts, stalls, lost commits and stores that are behind their fleet.

use super::world::*;

#[test]
fn after_a_restart_the_table_is_whole_and_no_ack_counts_until_its_boot_is_heard() {
    let mut world = World::new("ab", 1, 3);
    world.publish("two", &format!("budget.min_requests = 0\n{MANUAL}"));
    world.run(5);
    let table = world.control.feed(&world.router).configs;
    world.kill(&["b1"]);
    world.now = world.now + Span::from_secs(600);
    world.restart();
    world.run(9);
    assert_eq!(world.control.feed(&world.router).configs, table);
    world.order(Action::Advance).unwrap();
    assert_eq!(
        world.blocker(BlockerCode::ZoneBelowThreshold).instances[0].reason,
        NoEvidence::NotHeardFrom
    );
    world.puppet("b1").is_silent = false;
    world.run_until(RolloutState::Complete);
}

#[test]
fn each_lease_ends_on_time() {
    let mut world = World::new("abc", 1, 3);
    world.kill(&["a1"]);
    world.run(3);
    world.kill(&["b1"]);
    let mut silent_after = |beats| {
        (0..beats).for_each(|_| world.beat());
        world.status().silent
    };
    assert_eq!([69, 1, 29, 1].map(&mut silent_after), [0, 1, 1, 2]);
}

#[test]
fn a_stall_of_the_registry_expires_no_lease_and_trusts_no_old_ack() {
    let mut world = World::new("ab", 1, 3);
    world.publish("two", MANUAL);
    world.run(5);
    world.now = world.now + Span::from_secs(60);
    world.commit();
    let status = world.status();
    assert_eq!(
        (
            status.silent,
            status.routers.len(),
            world.rollout().quorum.is_met()
        ),
        (0, 1, false)
    );
}

#[test]
fn an_order_that_comes_first_after_a_stall_promotes_on_no_old_ack() {
    let mut world = World::new("ab", 1, 3);
    world.publish(
        "two",
        "stage = [{ weight = '10%', manual = true }]\nbudget.min_requests = 0",
    );
    world.run(5);
    world.now = world.now + Span::from_secs(60);
    world.control.hear_router(&world.router, world.now).unwrap();
    world.order(Action::Advance).unwrap();
    assert_eq!(world.active(), 1);
    world.run_until(RolloutState::Complete);
}

#[test]
fn a_promotion_that_the_store_did_not_confirm_shows_as_unknown() {
    let mut world = World::new("a", 1, 3);
    world.publish("two", QUICK);
    world.run(1);
    (0..30).for_each(|_| world.report());
    world.control.tick(world.now);
    assert_eq!(world.active(), 2);
    world.control.seal(world.now);
    world.control.mark_failed("timed out".into(), true);
    assert_eq!(
        (world.active(), world.rollout().state),
        (1, RolloutState::PromotionUnknown)
    );
    world.restart();
    world.run_until(RolloutState::Complete);
    assert_eq!(world.archived::<Receipt>(Archive::Receipt).len(), 2);
}

#[test]
fn a_router_gets_deltas_and_after_a_restart_a_snapshot() {
    let mut world = World::new("a", 3, 3);
    world.router.resync = false;
    world.is_router_silent = true;
    assert!(!world.control.has_news_for_router(&world.router));
    world.stop_gracefully(&["a2"]);
    let delta = world.control.feed(&world.router);
    let changed: Vec<_> = delta.configs["checkout"]
        .endpoints
        .iter()
        .map(|(name, one)| (name.as_str(), one.holds.len()))
        .collect();
    assert_eq!(
        (delta.since, changed),
        (world.router.applied, vec![("a2", 0)])
    );
    world.run(11);
    assert_eq!(
        world.control.feed(&world.router).configs["checkout"].removed,
        ["a2".parse().unwrap()]
    );
    world.restart();
    let snapshot = world.control.feed(&world.router);
    assert_eq!(
        (snapshot.since, snapshot.configs["checkout"].endpoints.len()),
        (None, 2)
    );
}

#[test]
fn an_old_copy_of_the_store_freezes_until_confirmed_and_reuses_no_number() {
    for is_restore in [true, false] {
        let mut world = World::new("a", 2, 3);
        let mut copy = world.snapshot();
        world.activate("two");
        world.activate("three");
        if is_restore {
            copy.0.insert(
                keys::INCARNATION.into(),
                world.now.millis().to_string().into(),
            );
        }
        world.restart_from(copy);
        world.run(30);
        assert!(matches!(
            world.send(&World::request("four", QUICK)),
            Err(Refusal::Frozen(_))
        ));
        assert_eq!(
            (world.routing.active, world.puppet("a1").assignment.current),
            (generation(3), generation(3))
        );
        let before = world.router.version_of(&config()).unwrap();
        assert_eq!(
            world.order(Action::Confirm { to: None }).unwrap().receipt,
            Some(2)
        );
        world.run(5);
        assert!(before.precedes(world.router.applied.unwrap()));
        assert_eq!(
            (world.routing.active, world.puppet("a1").assignment.current),
            (generation(1), generation(1))
        );
        world.activate("four");
        assert!(world.active() > 3 && world.status().frozen.is_none());
    }
}

#[test]
fn a_wiped_store_leaves_routers_their_table_until_it_has_a_pointer() {
    let mut world = World::new("a", 2, 3);
    world.restart_from(Default::default());
    world.run(5);
    assert_eq!(world.status().frozen, None);
    assert_eq!(world.routing.active, generation(1));
    world.activate("one");
    assert!(world.routing.active > generation(1));
}

#[test]
fn a_leader_whose_wall_clock_is_behind_still_expires_a_weight_and_retires_the_silent() {
    let mut world = World::new("a", 3, 3);
    world.publish(
        "two",
        &format!("quorum.retire_silent_after = '20s'\n{MANUAL}"),
    );
    world.kill(&["a3"]);
    world.run(11);
    let (weight, expires_after) = (Weight::percent(20), Some(Span::from_secs(30)));
    world
        .order(Action::Weight {
            weight,
            expires_after,
        })
        .unwrap();
    let epoch = world.status().membership_epoch;
    world.now = Timestamp::from_millis(world.now.millis() - 3_600_000);
    world.restart();
    world.run(29);
    assert_eq!(world.rollout().requested_weight, weight);
    assert_eq!(world.status().membership_epoch, epoch.next());
    world.run(2);
    assert_eq!(world.rollout().requested_weight, Weight::ZERO);
}
