//! What came of many rollouts of one scenario at one rate.

use std::fmt;

use super::scenario::{Expect, Outcome, Scenario};

#[derive(Debug, serde::Serialize)]
pub struct Summary {
    pub scenario: &'static str,
    pub per_second: f64,
    pub must_ship: bool,
    pub rollouts: usize,
    /// Good releases that completed, or bad ones that were stopped in time.
    pub as_expected: usize,
    /// Of a bad release: the median and the greatest number of harmed requests. Those in flight are
    /// left out, except on the endpoint with 1% of the traffic.
    pub harmed: [usize; 2],
    /// Of a bad release: harmed requests that a second opinion could have saved, over all rollouts.
    pub savable: usize,
    /// Of a good release: the median and the greatest time to its promotion.
    pub promotion_seconds: [f64; 2],
    /// Why a rollout was stopped, for one where that was not expected if there is one.
    pub example: Option<String>,
}

fn median_and_greatest<T: Copy + Default + PartialOrd>(values: impl Iterator<Item = T>) -> [T; 2] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(|one, other| one.partial_cmp(other).expect("a number"));
    [values.get(values.len() / 2), values.last()].map(|value| value.copied().unwrap_or_default())
}

impl Summary {
    pub fn of(scenario: &Scenario, per_second: f64, outcomes: &[Outcome]) -> Self {
        let expect = scenario.expect;
        let bad = outcomes.iter().filter(|_| expect != Expect::Ships);
        let harmed = bad.clone().map(|outcome| match expect {
            Expect::ContainedRare => outcome.harm.len(),
            _ => outcome.harmed_beyond_in_flight(),
        });
        let promotions = outcomes.iter().filter_map(|outcome| outcome.promoted_after);
        let stopped = outcomes.iter().filter(|one| one.stopped_for.is_some());
        let example = stopped.min_by_key(|outcome| outcome.is_as_expected(expect));
        Self {
            scenario: scenario.name,
            per_second,
            must_ship: expect == Expect::Ships,
            rollouts: outcomes.len(),
            as_expected: outcomes
                .iter()
                .filter(|one| one.is_as_expected(expect))
                .count(),
            harmed: median_and_greatest(harmed),
            savable: bad.map(Outcome::savable).sum(),
            promotion_seconds: median_and_greatest(promotions.map(|after| after.as_secs_f64())),
            example: example.and_then(|outcome| outcome.stopped_for.clone()),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (name, rate, done, all) = (
            self.scenario,
            self.per_second,
            self.as_expected,
            self.rollouts,
        );
        write!(f, "{name:24}{rate:>5}/s {done:>4} of {all} ")?;
        if self.must_ship {
            let [median, most] = self.promotion_seconds;
            write!(
                f,
                "shipped; promoted after {median:.0} s, at most {most:.0} s"
            )
        } else {
            let ([median, most], savable) = (self.harmed, self.savable);
            write!(
                f,
                "stopped; harmed {median}, at most {most}; {savable} savable"
            )
        }
    }
}
