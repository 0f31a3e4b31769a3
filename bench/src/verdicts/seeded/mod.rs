//! Rolls a scenario out under a virtual clock, on the default plan.
//!
//! The promoter, the choice of a generation, the sampling, the breaker and the pacing of second
//! opinions are the shipped code. The instances, the network and ejection are played.

mod registry;
mod router;

use std::time::Duration;

use quorate_policies::{protocol::RolloutState, values::Span};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_distr::{Distribution, Poisson};

use self::{
    registry::Registry,
    router::{Router, Sender},
};
use super::scenario::{LOOP_RATE, Outcome, Phase, Scenario};

/// Routers and instances report this often.
const STEP: Duration = Duration::from_millis(250);
const TRAFFIC_BEFORE: Duration = Duration::from_secs(30);
const OUTAGE: Duration = Duration::from_secs(20);
/// A rollout that has not ended by then counts as neither shipped nor stopped.
const LONGEST: Duration = Duration::from_secs(900);

pub fn roll_out(scenario: &Scenario, per_second: f64, seed: u64) -> Outcome {
    // Each scenario draws its own traffic, so that one unlucky draw is not counted many times.
    let mix = |hash: u64, byte| hash.wrapping_mul(31).wrapping_add(u64::from(byte));
    let mut random = StdRng::seed_from_u64(scenario.name.bytes().fold(seed, mix));
    let mut registry = Registry::new(scenario, &mut random);
    let mut router = Router::new(scenario, StdRng::seed_from_u64(random.random()));
    let outage_after = match scenario.outage.as_ref().map(|outage| outage.phase) {
        Some(Phase::Guard) => random.random_range(0.0..40.0),
        _ => random.random_range(0.0..100.0),
    };
    let outage_after = Duration::from_secs_f64(outage_after);
    let (mut outcome, mut now, mut canary_at) = (Outcome::default(), Duration::ZERO, None);
    while now < LONGEST {
        if now == TRAFFIC_BEFORE {
            registry.publish(scenario.may_change);
        }
        let promoted_at = outcome.promoted_after.map(|after| TRAFFIC_BEFORE + after);
        let since = |phase| match phase {
            Phase::Canary => canary_at.filter(|_| promoted_at.is_none()),
            Phase::Guard => promoted_at,
        };
        let outage_at = scenario.outage.as_ref().and_then(|one| since(one.phase));
        let is_out = outage_at
            .is_some_and(|at| (at..at + OUTAGE).contains(&now.saturating_sub(outage_after)));
        let looping = scenario.looping.as_ref();
        let looping = looping.filter(|one| since(one.phase).is_some());

        let mut arrivals = Vec::new();
        for (rate, sender) in [(per_second, None), (LOOP_RATE, Some(looping))] {
            let count = Poisson::new(rate * STEP.as_secs_f64()).expect("a rate");
            for _ in 0..count.sample(&mut random) as u64 {
                let (request, sender) = match sender {
                    None => (scenario.request(is_out, &mut random), Sender::User),
                    Some(Some(one)) => (one.request(&mut random), Sender::Loop(one)),
                    Some(None) => break,
                };
                arrivals.push((now + STEP.mul_f64(random.random()), request, sender));
            }
        }
        arrivals.sort_by_key(|(at, ..)| *at);
        for (at, request, sender) in arrivals {
            router.advance(at);
            router.send(request, sender, at);
        }
        now += STEP;
        router.advance(now);
        registry.step(Span::from(now), &mut router);

        let routing = router.routing();
        if routing.candidate.is_some_and(|candidate| candidate.live) {
            canary_at.get_or_insert(now);
        }
        if routing.predecessor_in_guard.is_some() {
            outcome.promoted_after.get_or_insert(now - TRAFFIC_BEFORE);
        }
        if now > TRAFFIC_BEFORE && routing.judged().is_none() {
            let rollout = registry.rollout();
            outcome.is_complete = rollout.state == RolloutState::Complete;
            outcome.stopped_for = rollout.reason.filter(|_| !outcome.is_complete);
            break;
        }
    }
    router.advance(Duration::MAX);
    outcome.harm = router.harm;
    outcome
}
