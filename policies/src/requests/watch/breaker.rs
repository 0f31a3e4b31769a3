//! Cuts off a candidate that plainly fails, on one endpoint or on all, without asking the registry.
//!
//! A reply is a failure if it is worse than what the endpoint's latest users got from the active
//! generation. After a run of failures only single probes pass, ever more rarely. One success closes
//! the breaker, so a burst costs the candidate a moment of traffic and no more. While the active
//! generation fails too, nothing is cut off.
//!
//! Where the candidate has never succeeded, it gets less credit: a burst on the active generation
//! is no excuse, and among few users one's failures are enough. That user then goes to the active
//! generation, which shows whether the fault is their own.

use std::collections::{BTreeSet, VecDeque};

use crate::{
    protocol::{Body, Ending, Reply, UserId},
    requests::users::{EndpointIndex, share_of},
    values::{Span, Timestamp},
};

/// Failures that open the breaker. The more successes the candidate has had, the more it takes.
const RUN: std::ops::RangeInclusive<u32> = 10..=15;
/// Fewer do on an endpoint where the candidate has never succeeded.
const RUN_FROM_THE_START: u32 = 7;
/// There, each of many users counts this often, so that it still takes three of them.
const SHARE_FROM_THE_START: u32 = 3;
/// A user who fails on this many endpoints is looping no single request, so each failure counts. If
/// the fault is the user's own, it shows on the active generation as soon as the breaker opens.
const ENDPOINTS_PER_USER: u32 = 3;
/// Once this many users have failed on an endpoint, it is no single client's loop, and all count.
const SEVERAL_USERS: usize = 5;
const STUCK_KEPT: usize = 16;
const PROBES: u32 = 9;
/// Each later pause is three times the one before.
const FIRST_PAUSE_MS: u64 = 100;
/// The promoter hears of a cut only once it has outlasted a burst.
const REPORT_AFTER: Span = Span::from_secs(1);
/// Errors that last longer than this on the active generation are an outage.
const BURST: Span = Span::from_millis(1500);
/// How many users' replies say what is usual on an endpoint.
const USUAL: usize = 8;

#[derive(Debug, Clone, Default)]
struct EndpointState {
    /// The active generation's latest reply to each of its latest users.
    usual: VecDeque<(UserId, Reply)>,
    /// Likewise without its errors, since a burst of those excuses no changed answer.
    answers: VecDeque<(UserId, Reply)>,
    /// The candidate's failures since its last success here, by user.
    run: Vec<UserId>,
    /// The failures that `run` leaves out, because their users had used up their share.
    repeats: u32,
    last_failure: Option<Reply>,
    has_succeeded: bool,
    /// When the active generation last answered here, and had answered most of its latest users.
    answered_at: Option<Timestamp>,
}

impl EndpointState {
    /// Whether the candidate has yet to succeed here, while the active generation works or has only
    /// just begun to fail.
    fn is_unproven(&self, now: Timestamp) -> bool {
        let is_failing = self.usual.front().is_some_and(|(_, last)| last.is_error());
        let works = |at| !is_failing || now - at < BURST;
        !self.has_succeeded && self.answered_at.is_some_and(works)
    }
}

#[derive(Debug, Clone, Copy)]
struct Cut {
    at: Timestamp,
    next_probe: Timestamp,
    probes: u32,
    /// The one user whose failures opened the breaker, until the active generation has served them.
    doubted: Option<UserId>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Breaker {
    endpoints: Vec<EndpointState>,
    /// The candidate's failures less its successes, over all endpoints.
    excess: u32,
    successes: u32,
    /// The active generation's good replies less its bad ones, on the endpoints that are failing.
    active_health: i32,
    /// Users who alone opened the breaker, and then failed on the active generation too.
    stuck: VecDeque<UserId>,
    cut: Option<Cut>,
}

/// Whether a user who usually gets `usual` is worse off with `reply`.
#[inline]
fn is_worse(reply: Reply, usual: Reply) -> bool {
    let is_answered = is_answer(usual);
    match reply.ending {
        ending if (ending, reply.body) == (usual.ending, usual.body) => false,
        _ if reply.is_error() => is_answered,
        Ending::Abandoned => is_answered && reply.wait() > usual.wait() * 2,
        Ending::Overdue => is_answered && Reply::OVERDUE > usual.wait() * 8,
        _ if reply.is_success() && usual.is_success() => {
            let bodies = reply.body.zip(usual.body);
            bodies.is_some_and(|(body, usual)| body != usual && usual != Body::Empty)
        }
        _ if reply.intended => false,
        _ if usual.is_redirect() => reply.is_client_error(),
        _ => reply.is_refusal() && usual.is_success() || reply.is_success() && usual.is_denial(),
    }
}

fn is_answer(reply: Reply) -> bool {
    matches!(reply.ending, Ending::Status(..500))
}

/// Makes `reply` the user's latest, and returns the one before it.
fn replace_latest(
    latest: &mut VecDeque<(UserId, Reply)>,
    user: UserId,
    reply: Reply,
) -> Option<Reply> {
    let place = latest.iter().position(|(known, _)| *known == user);
    let earlier = place.and_then(|place| latest.remove(place));
    latest.truncate(USUAL - 1);
    latest.push_front((user, reply));
    earlier.map(|(_, earlier)| earlier)
}

impl Breaker {
    fn endpoint(&mut self, endpoint: EndpointIndex) -> &mut EndpointState {
        if self.endpoints.len() <= endpoint {
            self.endpoints.resize_with(endpoint + 1, Default::default);
        }
        &mut self.endpoints[endpoint]
    }

    /// Notes a reply of the active generation.
    pub fn active_replied(
        &mut self,
        endpoint: EndpointIndex,
        user: UserId,
        reply: Reply,
        now: Timestamp,
    ) {
        let state = self.endpoint(endpoint);
        let earlier = replace_latest(&mut state.usual, user, reply);
        if !reply.is_error() {
            replace_latest(&mut state.answers, user, reply);
            let errors = state.usual.iter().filter(|(_, one)| one.is_error());
            if errors.count() * 2 < state.usual.len() {
                state.answered_at = Some(now);
            }
        }
        let Some(failure) = state.last_failure.filter(|_| !state.run.is_empty()) else {
            return;
        };
        if reply.is_error() && is_answer(failure) {
            return;
        }
        let is_burst = reply.is_error() && state.is_unproven(now);
        let is_well = is_worse(failure, reply);
        // A client that loops a failing request on the active generation counts once, too.
        let is_news = earlier.is_none_or(|earlier| is_worse(failure, earlier));
        if is_well || !is_burst && is_news {
            let most = USUAL as i32 / 2;
            let step = if is_well { 1 } else { -1 };
            self.active_health = (self.active_health + step).clamp(-most, most);
        }
        let doubted = (self.cut.as_mut()).and_then(|cut| cut.doubted.take_if(|one| *one == user));
        let is_own_fault = doubted.is_some() && !is_well;
        if is_own_fault {
            self.stuck.truncate(STUCK_KEPT - 1);
            self.stuck.push_front(user);
        }
        if self.active_health < 0 || is_own_fault {
            self.close(|_| true);
        }
    }

    /// Whether `reply` is worse than what most of the endpoint's latest users got.
    pub fn is_failure(&mut self, endpoint: EndpointIndex, reply: Reply, now: Timestamp) -> bool {
        let state = self.endpoint(endpoint);
        let usual = if is_answer(reply) || state.is_unproven(now) {
            &state.answers
        } else {
            &state.usual
        };
        let better = usual.iter().filter(|(_, usual)| is_worse(reply, *usual));
        better.count() * 2 > usual.len() || usual.is_empty() && reply.is_error()
    }

    /// Notes a failure of the candidate. `peers` is as [`share_of`] takes it.
    pub fn failed(
        &mut self,
        endpoint: EndpointIndex,
        user: UserId,
        peers: Option<u32>,
        reply: Reply,
        now: Timestamp,
    ) {
        let needed = match self.endpoint(endpoint).has_succeeded {
            true => (RUN.start() + self.successes.saturating_add(1).ilog2()).min(*RUN.end()),
            false => RUN_FROM_THE_START,
        };
        let count = |state: &EndpointState| state.run.iter().filter(|one| **one == user).count();
        let counts = self.endpoints.iter().map(count).filter(|count| *count > 0);
        let (spread, anywhere) = counts.fold((0, 0), |(spread, all), one| (spread + 1, all + one));
        let is_stuck = self.stuck.contains(&user);
        let is_widespread = spread >= ENDPOINTS_PER_USER && !is_stuck;
        let state = self.endpoint(endpoint);
        if state.run.is_empty() {
            state.repeats = 0;
        }
        let least_share = match state.answers.len() {
            _ if is_stuck || !state.is_unproven(now) => 1,
            ..USUAL => needed,
            _ => SHARE_FROM_THE_START,
        };
        let share = share_of(needed, peers).max(least_share);
        let is_counted = count(state) < share as usize && state.run.len() < needed as usize;
        match is_counted {
            true => state.run.push(user),
            false => state.repeats = state.repeats.saturating_add(1),
        }
        state.last_failure = Some(reply);
        let users = state.run.iter().collect::<BTreeSet<_>>().len();
        let repeats = if users >= SEVERAL_USERS {
            state.repeats
        } else {
            0
        };
        let run = repeats.saturating_add(state.run.len() as u32);
        self.excess += u32::from(
            is_widespread || is_counted && anywhere < share.max(ENDPOINTS_PER_USER) as usize,
        );
        if run.max(self.excess) >= needed {
            let mut failed = self.endpoints.iter().flat_map(|one| &one.run);
            self.cut.get_or_insert(Cut {
                at: now,
                next_probe: now + Span::from_millis(FIRST_PAUSE_MS),
                probes: 0,
                doubted: failed.all(|one| *one == user).then_some(user),
            });
        }
    }

    /// Notes a reply of the candidate that is no failure.
    pub fn succeeded(&mut self, endpoint: EndpointIndex, reply: Reply) {
        self.successes = self.successes.saturating_add(1);
        self.excess = self.excess.saturating_sub(1);
        self.endpoint(endpoint).has_succeeded |= reply.is_success();
        let was_failing = !self.endpoint(endpoint).run.is_empty();
        match self.cut {
            // A request that was under way when the breaker opened proves nothing.
            Some(cut) if was_failing && cut.probes > 0 => {
                self.endpoint(endpoint).run.clear();
                // One endpoint's success says nothing for another that has never had one.
                self.close(|state| state.has_succeeded);
            }
            Some(_) => {}
            None => self.endpoint(endpoint).run.clear(),
        }
    }

    fn close(&mut self, is_cleared: impl Fn(&EndpointState) -> bool) {
        (self.cut, self.excess, self.active_health) = (None, 0, 0);
        let cleared = self.endpoints.iter_mut().filter(|one| is_cleared(one));
        cleared.for_each(|one| one.run.clear());
    }

    /// Forgets a candidate that is gone, and keeps what is usual.
    pub fn forget_candidate(&mut self) {
        self.close(|_| true);
        self.successes = 0;
        self.endpoints
            .iter_mut()
            .for_each(|one| one.has_succeeded = false);
    }

    /// Whether this request may go to the candidate. It may be using up a probe.
    pub fn admits(&mut self, endpoint: EndpointIndex, user: UserId, now: Timestamp) -> bool {
        let Some(cut) = &mut self.cut else {
            return true;
        };
        let run = self.endpoints.get(endpoint).map_or(&[][..], |one| &one.run);
        // A user who has not failed yet makes the better probe, and gets a head start.
        let delay = FIRST_PAUSE_MS * u64::from(run.contains(&user));
        let is_due = now >= cut.next_probe + Span::from_millis(delay);
        let may_probe = !run.is_empty() && cut.doubted != Some(user);
        let is_probe = is_due && may_probe && cut.probes < PROBES;
        if is_probe {
            cut.probes += 1;
            cut.next_probe = now + Span::from_millis(FIRST_PAUSE_MS * 3u64.pow(cut.probes));
        }
        is_probe
    }

    pub fn is_open(&self) -> bool {
        self.cut.is_some()
    }

    /// Whether it has been open for longer than a burst lasts, with a probe in vain.
    pub fn is_tripped(&self, now: Timestamp) -> bool {
        let is_lasting = |cut: Cut| now - cut.at >= REPORT_AFTER && cut.probes > 0;
        self.cut.is_some_and(is_lasting)
    }
}
