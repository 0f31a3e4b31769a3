//! The same properties on seeded input, for every run of the tests.

use proptest::{prelude::*, test_runner::RngSeed};

const SNAPSHOT: &str = include_str!("../seeds/feed/snapshot.json");

/// Up to `most` of `pieces`, in any order.
fn spliced(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(pieces), 0..=most).prop_map(|chosen| chosen.concat())
}

/// The snapshot with a few of its one-digit numbers changed, so that most variants still parse.
fn renumbered() -> impl Strategy<Value = String> {
    let is_number = |at: &usize| {
        matches!(
            SNAPSHOT.as_bytes()[at - 1..=*at],
            [b':' | b'[', b'0'..=b'9']
        )
    };
    let places: Vec<_> = (1..SNAPSHOT.len()).filter(is_number).collect();
    prop::collection::vec((prop::sample::select(places), 0..7u8), 0..6).prop_map(|edits| {
        let mut text = SNAPSHOT.to_owned();
        edits
            .iter()
            .for_each(|(at, digit)| text.replace_range(at..=at, &digit.to_string()));
        text
    })
}

#[test]
fn the_seed_of_the_feed_target_is_a_feed() {
    serde_json::from_str::<quorate_policies::protocol::Feed>(SNAPSHOT).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(84), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn requirements(text in spliced(&["84", "0", ">=", "=", ",", " ", ":", "é", "checkout", "pricing"], 6)) {
        super::requirement(&text);
    }

    #[test]
    fn bundle_paths(text in spliced(&["a", "/", ".", "..", "\\", "\n", "é", " ", "\0"], 6)) {
        super::bundle_path(&text);
    }

    #[test]
    fn weights(text in spliced(&["0", "1", "9", "00", ".", "%", " ", "-", "e"], 6)) {
        super::weight(&text);
    }

    #[test]
    fn feeds(text in renumbered()) {
        super::feed(&text);
    }
}
