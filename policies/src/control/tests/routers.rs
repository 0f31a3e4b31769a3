//! Router processes that follow one another under a name, or run under it side by side.

use super::world::*;

/// Another process under the name of the world's router, which has routed nothing yet.
fn namesake(world: &World, boot: u64, config: &str) -> RouterReport {
    RouterReport {
        boot: boot.into(),
        configs: [(config.parse().unwrap(), RouterView::default())].into(),
        ..world.router.clone()
    }
}

fn hear(world: &mut World, report: &RouterReport) {
    world.control.hear_router(report, world.now).unwrap();
    world.commit();
}

/// Whether each listed router shares its name.
fn listed(world: &World) -> Vec<bool> {
    let routers = world.status().routers.into_iter();
    routers.map(|router| router.shares_name).collect()
}

#[test]
fn a_rollback_waits_for_each_of_two_routers_with_one_name() {
    let mut world = World::new("a", 1, 3);
    world.activate("two");
    let mut twin = namesake(&world, 2, "checkout");
    world.order(Action::Rollback { to: None }).unwrap();
    for _ in 0..5 {
        hear(&mut world, &twin);
        world.run(1);
    }
    assert_eq!(listed(&world), [true, true]);
    assert!(!world.status().routers_applied);

    twin.leaving = true;
    hear(&mut world, &twin);
    assert_eq!(listed(&world), [false]);
    assert!(world.status().routers_applied);
}

#[test]
fn a_restart_or_an_upgrade_is_no_twin_and_nobody_waits_for_the_old_boot() {
    let mut world = World::new("a", 1, 3);
    for boot in 2..100 {
        let old = world.router.clone();
        world.router = namesake(&world, boot, "checkout");
        world.beat();
        // In an upgrade, the old process may report once more after its successor.
        hear(&mut world, &old);
        assert_eq!(listed(&world), [false]);
    }
    world.activate("two");
    assert!(world.status().routers_applied);
    world.restart();
    assert_eq!(listed(&world), [false]);
    world.beat();
    assert_eq!(listed(&world), [false]);
}

#[test]
fn a_router_of_another_config_cannot_push_its_namesake_out() {
    let mut world = World::new("a", 1, 3);
    for boot in 2..100 {
        let mut other = namesake(&world, boot, "cart");
        other.leaving = boot % 7 == 0;
        hear(&mut world, &other);
        assert_eq!(listed(&world), [false]);
    }
}

#[test]
fn a_new_route_brings_its_own_table_and_no_other() {
    let mut world = World::new("a", 1, 3);
    world.run(1);
    world.router.resync = false;
    assert!(!world.control.has_news_for_router(&world.router));
    let lacking = RouterView {
        lacks_table: true,
        ..RouterView::default()
    };
    for (name, endpoints) in [("checkout", 1), ("unpublished", 0)] {
        let mut report = world.router.clone();
        report
            .configs
            .insert(name.parse().unwrap(), lacking.clone());
        assert!(world.control.has_news_for_router(&report));
        let feed = world.control.feed(&report);
        assert!(feed.since.is_some() && feed.configs.len() == 1);
        assert_eq!(feed.configs[name].endpoints.len(), endpoints);
    }
}
