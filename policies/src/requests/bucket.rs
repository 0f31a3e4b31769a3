//! Places each user on a line from 0 to a million, the same way on every router.

use std::fmt::{self, NumBuffer};

use serde::{Deserialize, Serialize};

use crate::values::{ConfigName, Generation, Weight};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Bucket(u32);

impl Bucket {
    /// Computes the bucket as flagd's `fractional` does. The generation is part of the salt, so
    /// that different users go first in each rollout.
    pub fn of(config: &ConfigName, generation: Generation, key: &[u8]) -> Self {
        let mut salted = Vec::with_capacity(96 + key.len());
        let mut digits = NumBuffer::new();
        let generation = generation.get().format_into(&mut digits);
        for salt in [config.as_str(), generation] {
            salted.extend_from_slice(salt.as_bytes());
            salted.push(b'/');
        }
        salted.extend_from_slice(key);
        let hash = murmur3::murmur3_32_of_slice(&salted, 0);
        Self(((u64::from(hash) * u64::from(Weight::FULL.ppm())) >> 32) as u32)
    }

    /// The bucket's number, from 0 to 999,999.
    pub fn get(self) -> u32 {
        self.0
    }

    pub fn is_within(self, weight: Weight) -> bool {
        self.0 < weight.ppm()
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bucket(config: &str, generation: u64, key: &str) -> Bucket {
        let generation = Generation::new(generation);
        Bucket::of(&config.parse().unwrap(), generation, key.as_bytes())
    }

    #[test]
    fn the_published_vectors_hold() {
        assert_eq!(bucket("checkout", 84, "user-1"), Bucket(616_560));
        assert_eq!(bucket("checkout", 84, "user-2"), Bucket(942_096));
        assert_eq!(bucket("checkout", 85, "user-1"), Bucket(605_858));
        assert_eq!(bucket("checkout", 84, "用户-7"), Bucket(100_077));
        assert_eq!(bucket("pricing", 2, "10.0.0.1"), Bucket(85_076));
    }

    #[test]
    fn a_weight_picks_its_share_of_keys_and_the_ends_are_exact() {
        let buckets: Vec<_> = (0..100_000)
            .map(|user| bucket("checkout", 84, &format!("user-{user}")))
            .collect();
        let picked = |weight: &str| {
            let weight = weight.parse().unwrap();
            buckets.iter().filter(|key| key.is_within(weight)).count()
        };
        assert_eq!((picked("0%"), picked("100%")), (0, 100_000));
        assert!((70..=130).contains(&picked("0.1%")));
        assert!((9_700..=10_300).contains(&picked("10%")));
    }
}
