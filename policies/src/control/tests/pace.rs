//! How often the promoter counts a large fleet.

use super::world::*;

#[test]
fn a_flood_of_reports_is_counted_now_and_then_and_as_soon_as_it_ends() {
    let mut world = World::new("a", 1000, 3);
    world.run(1);
    let (name, mut steps) = ("a1".parse().unwrap(), 0);
    for _ in 0..100 {
        world.now = world.now + Span::from_millis(1);
        world.puppet("a1").report.sequence += 1;
        let (report, now) = (world.puppet("a1").report.clone(), world.now);
        let control = &mut world.control;
        control
            .hear_instance(&config(), &name, report, now)
            .unwrap();
        steps += u32::from(control.next_step().unwrap() <= now);
        world.commit();
    }
    assert!((5..10).contains(&steps), "{steps}");
    let due = world.control.next_step().unwrap();
    assert_eq!(due - world.now, Span::from_millis(2));
}
