//! Checks quorum against a naive second implementation.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

/// A zone, a role, a traffic weight, and whether it acknowledged.
type Seat = (u8, u8, u32, bool);

/// Whether a group passes, from the rule as the manual words it.
fn passes(group: &[(u64, bool)], percent: Option<u8>) -> bool {
    let total: u64 = group.iter().map(|(size, _)| size).sum();
    let have: u64 = group
        .iter()
        .filter(|(_, acked)| *acked)
        .map(|(size, _)| size)
        .sum();
    let lightest = group.iter().map(|(size, _)| *size).min().unwrap_or(0);
    let is_excused = percent.is_none() && group.len() >= 2 && total - have <= lightest;
    have > 0 && (have * 100 >= total * u64::from(percent.unwrap_or(80)) || is_excused)
}

fn naive(seats: &[Seat], required_zones: &[u8], [zone, role, weight]: [Option<u8>; 3]) -> bool {
    let heads = |belongs: &dyn Fn(&Seat) -> bool| -> Vec<_> {
        seats
            .iter()
            .filter(|seat| belongs(seat))
            .map(|seat| (1, seat.3))
            .collect()
    };
    let mut zones = seats.iter().map(|seat| &seat.0).chain(required_zones);
    let traffic: Vec<_> = seats
        .iter()
        .filter(|seat| seat.2 > 0)
        .map(|seat| (seat.2.into(), seat.3))
        .collect();
    !seats.is_empty()
        && zones.all(|name| passes(&heads(&|seat| seat.0 == *name), zone))
        && seats
            .iter()
            .all(|one| passes(&heads(&|seat| seat.1 == one.1), role))
        && (traffic.is_empty() || passes(&traffic, weight))
}

fn count(seats: &[Seat], required_zones: &[u8], percents: [Option<u8>; 3]) -> QuorumReport {
    let mut membership = Membership::default();
    membership.zones.extend(
        required_zones
            .iter()
            .map(|zone| zone.to_string().parse().unwrap()),
    );
    for (index, (zone, role, weight, _)) in seats.iter().enumerate() {
        let member = Member {
            zone: zone.to_string().parse().unwrap(),
            role: role.to_string().parse().unwrap(),
            weight: *weight,
        };
        membership.admit(index.to_string().parse().unwrap(), member);
    }
    let [zone, role, weight] = percents.map(|percent| percent.map(Weight::percent));
    let policy = QuorumPolicy {
        zone,
        role,
        weight,
        ..QuorumPolicy::default()
    };
    QuorumReport::count(&membership, &policy, |name, _| {
        seats[name.as_str().parse::<usize>().unwrap()].3
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(84), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn quorum_agrees_with_a_naive_count(
        seats in prop::collection::vec((0..3u8, 0..2u8, 0..5u32, prop::bool::weighted(0.8)), 0..20),
        required_zones in prop::collection::vec(0..4u8, 0..2),
        percents in prop::array::uniform3(prop::option::of(0..=100u8)),
    ) {
        prop_assert_eq!(count(&seats, &required_zones, percents).is_met(), naive(&seats, &required_zones, percents));
    }
}

#[test]
fn a_stated_threshold_rounds_up_and_the_default_excuses_one() {
    let need = |members, percent| {
        count(&vec![(0, 0, 1, false); members], &[], [percent; 3]).groups[0].need
    };
    assert_eq!(
        [1, 2, 3, 5, 10, 11].map(|members| need(members, None)),
        [1, 1, 2, 4, 8, 9]
    );
    assert_eq!(
        [1, 2, 3, 5].map(|members| need(members, Some(80))),
        [1, 2, 3, 4]
    );
}
