//! What routers measure per generation: attempts, errors and a latency histogram.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::Reply;

/// Four buckets to each doubling, from 1 µs to over an hour.
pub const LATENCY_BUCKETS: usize = 128;

/// The histogram bucket that a latency falls in.
pub fn latency_bucket(latency: Duration) -> u8 {
    let micros = latency.as_micros().clamp(4, u32::MAX.into()) as u32;
    let doubling = micros.ilog2();
    (doubling * 4 + (micros >> (doubling - 2) & 3)) as u8
}

/// The least latency above everything in `bucket`.
pub fn bucket_end(bucket: u8) -> Duration {
    let bucket = u64::from(bucket).min(LATENCY_BUCKETS as u64 - 1);
    Duration::from_micros(((5 + bucket % 4) << (bucket / 4)) / 4)
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Traffic {
    /// Attempts that reached for an instance, those that a retry hid included. Fence refusals and
    /// attempts that failed in the client's upload are left out.
    pub requests: u64,
    /// Attempts that ended in a 5xx, a gRPC server error, a timeout, a broken link or a violation,
    /// or that the client gave up after half a second.
    pub errors: u64,
    /// Attempts by the [`latency_bucket`] of the time to their response header.
    pub latency: BTreeMap<u8, u64>,
}

impl Traffic {
    /// Counts one attempt.
    pub(crate) fn record(&mut self, reply: Reply) {
        self.requests += 1;
        self.errors += u64::from(reply.spends_budget());
        let bucket = latency_bucket(reply.wait());
        *self.latency.entry(bucket).or_default() += 1;
    }

    pub fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.errors = self.errors.saturating_add(other.errors);
        for (bucket, count) in &other.latency {
            let sum = self.latency.entry(*bucket).or_default();
            *sum = sum.saturating_add(*count);
        }
    }

    /// What happened after the totals `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let gain = |(bucket, count): (&u8, &u64)| {
            let before = earlier.latency.get(bucket).copied().unwrap_or(0);
            (*count > before).then(|| (*bucket, count - before))
        };
        let requests = self.requests.saturating_sub(earlier.requests);
        Self {
            requests,
            errors: self.errors.saturating_sub(earlier.errors).min(requests),
            latency: self.latency.iter().filter_map(gain).collect(),
        }
    }

    /// The same rates from half the requests, so that newer traffic weighs more.
    #[must_use]
    pub fn halved(&self) -> Self {
        let half = |(bucket, count): (&u8, &u64)| (*count > 1).then_some((*bucket, count / 2));
        Self {
            requests: self.requests / 2,
            errors: self.errors / 2,
            latency: self.latency.iter().filter_map(half).collect(),
        }
    }

    /// How many attempts fell in `bucket` or above.
    pub fn timed_from(&self, bucket: u8) -> u64 {
        self.latency
            .range(bucket..)
            .fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    /// The bucket that holds the 99th percentile.
    pub fn p99_bucket(&self) -> Option<u8> {
        let mut above = self.timed_from(0) / 100;
        for (bucket, count) in self.latency.iter().rev() {
            if *count > above {
                return Some(*bucket);
            }
            above -= count;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_lies_within_a_quarter_of_its_buckets_end() {
        for micros in [4, 5, 999, 1000, 1024, 65_535, 500_000, 3_600_000_000] {
            let latency = Duration::from_micros(micros);
            let end = bucket_end(latency_bucket(latency));
            assert!(
                latency < end && end <= latency.mul_f64(1.25),
                "{micros}: {end:?}"
            );
        }
    }

    #[test]
    fn the_p99_ignores_the_slowest_hundredth() {
        let traffic = |slow| Traffic {
            latency: [(40, 1000 - slow), (80, slow)].into(),
            ..Traffic::default()
        };
        assert_eq!(traffic(10).p99_bucket(), Some(40));
        assert_eq!(traffic(11).p99_bucket(), Some(80));
        assert_eq!(Traffic::default().p99_bucket(), None);
    }
}
