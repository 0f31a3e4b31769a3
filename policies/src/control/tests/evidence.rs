//! What counts toward quorum, and what a receipt keeps of it.

use super::world::*;

const STRICT: &str = "stage = []\nguard = '0s'\nquorum = { zone = '100%', health_window = '15s' }";

#[test]
fn each_kind_of_bad_ack_blocks_promotion_and_is_named() {
    let edits: [(fn(&mut GenerationStatus), _); 4] = [
        (
            |status| status.digest = Digest::of(b"other"),
            NoEvidence::WrongDigest,
        ),
        (
            |status| status.validator.as_mut().unwrap().version = "2".into(),
            NoEvidence::WrongValidator,
        ),
        (
            |status| {
                if let Lifecycle::HealthyAcked { ack } = &mut status.state {
                    ack.rollout_epoch = RolloutEpoch::new(1)
                }
            },
            NoEvidence::OldEpoch,
        ),
        (
            |status| {
                if let Lifecycle::HealthyAcked { ack } = &mut status.state {
                    ack.healthy_ms -= 1
                }
            },
            NoEvidence::InHealthWindow,
        ),
    ];
    for (edit, reason) in edits {
        let mut world = World::new("abc", 2, 3);
        world.puppet("c2").edit = edit;
        world.publish("two", STRICT);
        world.run(30);
        let blocker = world.blocker(BlockerCode::ZoneBelowThreshold);
        assert_eq!((world.active(), blocker.have, blocker.need), (1, 1, 2));
        assert_eq!(
            (
                blocker.instances[0].name.as_str(),
                blocker.instances[0].reason
            ),
            ("c2", reason)
        );
        let events: Vec<Event> = world.archived(Archive::Event);
        let late = events
            .iter()
            .filter(|event| event.kind == EventKind::LateMessage);
        assert_eq!(late.count(), usize::from(reason == NoEvidence::OldEpoch));
    }
}

#[test]
fn a_killed_instance_leaves_quorum_and_its_namesake_inherits_no_ack() {
    let mut world = World::new("ab", 1, 3);
    world.publish("two", MANUAL);
    world.run(5);
    assert!(world.rollout().quorum.is_met());
    world.kill(&["b1"]);
    world.run(11);
    world.order(Action::Advance).unwrap();
    let blocker = world.blocker(BlockerCode::ZoneBelowThreshold);
    assert_eq!(blocker.instances[0].reason, NoEvidence::DeadBoot);
    assert!(
        blocker
            .remedy
            .unwrap()
            .starts_with("quorate retire checkout --zone b")
    );

    let dead = world.puppet("b1").report.clone();
    world.start("b1");
    world.run(1);
    assert_eq!(
        world.blocker(BlockerCode::ZoneBelowThreshold).instances[0].reason,
        NoEvidence::InHealthWindow
    );
    let late = world
        .control
        .hear_instance(&config(), &"b1".parse().unwrap(), dead, world.now);
    assert!(matches!(late, Err(Refusal::Superseded(_))));
    world.run_until(RolloutState::Complete);
    let events: Vec<Event> = world.archived(Archive::Event);
    assert_eq!(
        events
            .iter()
            .filter(|event| event.kind == EventKind::LateMessage)
            .count(),
        1
    );
}

#[test]
fn a_late_report_does_not_undo_a_newer_one() {
    let mut world = World::new("a", 1, 3);
    let mut late = world.puppet("a1").report.clone();
    late.sequence -= 1;
    late.status.generations.clear();
    world
        .control
        .hear_instance(&config(), &"a1".parse().unwrap(), late, world.now)
        .unwrap();
    assert_eq!(world.status().fleet[0].state, "HEALTHY_ACKED");
}

#[test]
fn heartbeats_commit_nothing() {
    let mut world = World::new("abc", 2, 3);
    let version = world.control.version();
    world.run(60);
    assert_eq!(world.control.version(), version);
}

#[test]
fn a_zone_that_is_already_down_still_counts_until_it_is_retired() {
    let mut world = World::new("abc", 2, 3);
    world.stop_gracefully(&["c1", "c2"]);
    world.run(700);
    assert!(world.publish("two", QUICK).notes[0].contains("Zone c is required"));
    world.run(60);
    assert_eq!(
        world.blocker(BlockerCode::ZoneBelowThreshold).message,
        "zone c is required and has no live instance"
    );
    world
        .order(Action::Retire(Retiree::Zone("c".parse().unwrap())))
        .unwrap();
    world.run_until(RolloutState::Complete);
    world.activate("three");
    assert_eq!(world.active(), 3);
}

#[test]
fn rejections_that_put_quorum_out_of_reach_fail_the_rollout_and_are_kept() {
    let mut world = World::new("abc", 2, 3);
    world.puppet("a1").edit = reject_second;
    world.publish("two", MANUAL);
    world.run(5);
    assert_eq!(world.rollout().state, RolloutState::Canary);
    world.puppet("a2").edit = reject_second;
    world.beat();
    assert_eq!(world.rollout().state, RolloutState::Failed);
    (3..20).for_each(|number| world.activate(&number.to_string()));
    assert!(!world.status().retained.contains(&Generation::new(2)));
    let failed = &world.archived::<RolloutStatus>(Archive::Rollout)[1];
    assert!(
        failed
            .reason
            .as_ref()
            .unwrap()
            .contains("too much of zone a rejected it; a1: invalid at validate: no such product")
    );
    assert_eq!(failed.blockers[0].instances.len(), 2);
    assert_eq!(world.archived::<Receipt>(Archive::Receipt).len(), 18);
}

#[test]
fn a_receipt_can_be_rechecked_and_a_doctored_one_fails() {
    let world = World::new("abc", 2, 3);
    let sound = FullReceipt {
        receipt: world.archived(Archive::Receipt).remove(0),
        grounds: world.archived(Archive::Grounds).pop(),
    };
    assert_eq!(sound.recheck(), Ok(()));
    let doctored = |edit: fn(&mut Vec<Evidence>)| {
        let mut receipt = sound.clone();
        edit(&mut receipt.grounds.as_mut().unwrap().acks);
        receipt.recheck().unwrap_err()
    };
    assert_eq!(doctored(|acks| acks.truncate(4)), Unsound::BelowQuorum);
    assert_eq!(doctored(|acks| acks.truncate(5)), Unsound::OtherQuorum);
    assert!(matches!(
        doctored(|acks| acks[1] = acks[0].clone()),
        Unsound::CountedTwice(_)
    ));
    assert!(matches!(
        doctored(|acks| acks[0].status.digest = Digest::of(b"")),
        Unsound::BadAck(..)
    ));
}

#[test]
fn workers_take_part_in_quorum_and_need_no_sample() {
    let mut world = World::empty();
    world.is_router_silent = true;
    world.start("a1").report.profile.address = None;
    world.activate("one");
    world.publish("two", "");
    world.run_until(RolloutState::Complete);
    let goals: Vec<_> = world
        .puppet("a1")
        .assignment
        .generations
        .iter()
        .map(|assigned| assigned.goal)
        .collect();
    assert_eq!(goals, [Goal::Apply, Goal::Stage]);
}
