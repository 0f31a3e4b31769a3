//! Reads each observation for its faults, and adds it to the baseline or to the cases that it bears on.

use super::{
    Judge, Scope, Seen, Setting,
    baseline::Count,
    case::Case,
    fault::{ByFault, Fault, Standard},
    sequential::{PROOF, Trial},
    totals,
};
use crate::{
    protocol::{Ending, Opinion, Reply, UserId},
    requests::{
        local_answers::Places,
        users::{EndpointIndex, Side},
    },
    values::Timestamp,
};

/// An older observation describes the baseline's past, and is no evidence against the candidate.
const PRESENT_MS: u32 = 5000;
/// One user's answers count this often toward what is usual on an endpoint.
const ANSWERS_PER_USER: u8 = 8;
/// Second opinions stand in for an endpoint's baseline until it has this many observations.
const THIN_BASELINE: f64 = 32.0;

impl Judge {
    fn usual_errors(&self, endpoint: EndpointIndex) -> Count {
        self.baseline.long_run(Some(endpoint), Fault::Error)
    }

    fn is_known(&self, endpoint: EndpointIndex) -> bool {
        self.usual_errors(endpoint).seen > 0.0
    }

    fn read(
        &self,
        seen: &Seen,
        reply: Reply,
        warmth: Option<u32>,
        setting: Setting,
    ) -> ByFault<Option<bool>> {
        let profile = &self.baseline.profiles[seen.endpoint];
        let standard = Standard {
            profile: (!seen.observation.endpoint.is_mixture()).then_some(profile),
            budget: setting.budget,
            is_guard: setting.is_guard,
            warmth,
        };
        standard.read(reply)
    }

    /// Learns from an observation of the baseline.
    pub(super) fn learn(&mut self, seen: &Seen, setting: Setting) {
        let (observation, endpoint) = (&seen.observation, seen.endpoint);
        let (reply, now) = (observation.reply, setting.now);
        self.identities.learn(observation);
        let user = self.identities.user(observation, self.is_known(endpoint));
        let faults = self.read(seen, reply, None, setting);
        if reply.is_success() || reply.is_refusal() {
            let profile = &self.baseline.profiles[endpoint];
            let is_unusual = |(fault, is_fault): (Fault, bool)| {
                is_fault && fault.is_change() && profile.share_before(fault) > 0.5
            };
            let places = Places(endpoint, &observation.instance, &observation.zone);
            self.local_answers
                .note(places, user, reply, shown(faults).any(is_unusual));
        }
        let history = (self.users).note(user, endpoint, Side::Baseline, reply.is_success());
        for fault in Fault::ALL {
            if faults[fault as usize] == Some(true) && history.baseline_faults & fault.bit() == 0 {
                history.baseline_faults |= fault.bit();
                self.baseline_harmed[endpoint][fault as usize] += 1;
            }
        }
        let is_live = observation.age_ms <= PRESENT_MS;
        let ended_at =
            Timestamp::from_millis(now.millis().saturating_sub(observation.age_ms.into()));
        if observation.ejected && is_live {
            self.instances.excuse_ejections(now);
        }
        if is_failure(reply) && history.fails_again(ended_at) {
            return;
        }
        let profile = &mut self.baseline.profiles[endpoint];
        if history.on_baseline <= ANSWERS_PER_USER {
            profile.count_answer(reply);
        }
        profile.count_latency(reply);
        self.baseline
            .add(seen.place(), &faults, is_live.then_some(now));
        if !is_live || !self.reached.contains(&seen.zone) || self.cases.is_empty() {
            return;
        }
        for (fault, is_fault) in shown(faults) {
            for scope in Scope::around(seen.place()) {
                // A case about all endpoints leaves out those where its fault is the normal state.
                let is_rare = || self.baseline.long_run(Some(endpoint), fault).rate() < 0.5;
                if let Some(case) = self.cases.get_mut(&(fault, scope))
                    && (scope.endpoint.is_some() || is_rare())
                {
                    case.baseline.add(is_fault, f64::MAX);
                }
            }
        }
    }

    /// A second opinion that succeeded shows that this user's request works on the baseline.
    fn learn_from_opinion(&mut self, seen: &Seen, user: UserId, setting: Setting) {
        self.users.note(user, seen.endpoint, Side::Baseline, true);
        if self.baseline.profiles[seen.endpoint].has_redirected() {
            // The opinion may have been a redirect too, so it says nothing about successes.
            return;
        }
        if self.usual_errors(seen.endpoint).seen < THIN_BASELINE {
            let success = Reply::new(Ending::Status(304), None, Default::default());
            let faults = self.read(seen, success, None, setting);
            self.baseline.profiles[seen.endpoint].count_answer(success);
            self.baseline.add(seen.place(), &faults, None);
        }
    }

    /// Adds an observation of the judged generation to the cases that it bears on.
    pub(super) fn weigh(&mut self, seen: &Seen, setting: Setting) {
        let (observation, endpoint, now) = (&seen.observation, seen.endpoint, setting.now);
        let (reply, opinion) = (observation.reply, observation.opinion);
        if reply.is_success() {
            self.identities.learn(observation);
        }
        let user = self.identities.user(observation, self.is_known(endpoint));
        if opinion == Some(Opinion::Better) {
            self.learn_from_opinion(seen, user, setting);
        }
        let users_before = self.users.population(endpoint).on_candidate;
        let history = (self.users).note(user, endpoint, Side::Candidate, reply.is_success());
        let is_repeat = is_failure(reply) && history.fails_again(now);
        // What a client has only ever got on the baseline is no news on the candidate.
        let excused = history.baseline_faults * u16::from(!history.has_succeeded());
        self.user_count += self.users.population(endpoint).on_candidate - users_before;
        self.reached.insert(seen.zone);
        if observation.age_ms > PRESENT_MS {
            return;
        }
        let warmth = self.instances.add(observation, &seen.router, now);
        let faults = self.read(seen, reply, Some(warmth), setting);
        if setting.is_guard && !is_repeat && self.is_known(endpoint) {
            let usual = self.usual_errors(endpoint).rate();
            (self.outage).add(endpoint, reply.is_error(), opinion, usual, now);
        }
        let is_evidence = opinion != Some(Opinion::Same) && !self.outage.excuses(endpoint, now);
        let places = Places(endpoint, &observation.instance, &observation.zone);
        let is_local = self.local_answers.explains(places, reply);
        for (fault, is_fault) in shown(faults).filter(|(fault, _)| !(is_local && fault.is_change()))
        {
            if !is_repeat {
                self.present[fault as usize].add(is_fault, totals::PRESENT as f64);
                self.slot_counts[fault as usize].add(is_fault, f64::MAX);
            }
            if is_evidence && !(is_fault && excused & fault.bit() != 0) {
                self.add_to_cases(seen, user, (fault, is_fault), is_repeat, setting);
            }
        }
    }

    fn add_to_cases(
        &mut self,
        seen: &Seen,
        user: UserId,
        (fault, is_fault): (Fault, bool),
        is_repeat: bool,
        setting: Setting,
    ) {
        let (place, mut usual) = (seen.place(), None);
        for scope in Scope::around(place) {
            let is_open = is_fault || self.cases.contains_key(&(fault, scope));
            if !is_open || fault.is_budget() && scope != Scope::ALL {
                continue;
            }
            let usual =
                *usual.get_or_insert_with(|| self.baseline.usual(place, fault, setting.now));
            let tolerated = (self.baseline).tolerated((scope, fault), place, usual, setting.budget);
            let Some(tolerated) = tolerated else {
                if scope.endpoint.is_some() {
                    self.cases.remove(&(fault, scope));
                }
                continue;
            };
            let proof = self.proof(fault, scope);
            let trial = Trial {
                user,
                peers: self.users.peers(user, seen.endpoint, setting.weight),
                is_fault,
                tolerated,
                at: setting.now,
            };
            let case = self.cases.entry((fault, scope));
            let case = case.or_insert_with(|| Case::new(fault, proof));
            case.add(trial, seen, is_repeat);
        }
    }

    /// The score that proves `fault`. A changed answer that every user has met from the start needs
    /// few of them. The more users there have been, the more chances a minority has had to line up.
    fn proof(&self, fault: Fault, scope: Scope) -> f64 {
        match fault.is_change() {
            true => 6.0 + 2.0 * f64::from(self.users_in(scope).max(1)).ln(),
            false => PROOF,
        }
    }

    pub(super) fn users_in(&self, scope: Scope) -> u32 {
        let of_endpoint = |endpoint| self.users.population(endpoint).on_candidate;
        scope.endpoint.map_or(self.user_count, of_endpoint)
    }
}

fn is_failure(reply: Reply) -> bool {
    !reply.is_success() && reply.ending != Ending::Overdue
}

/// The faults that a reply says something about, each with whether it has it.
fn shown(faults: ByFault<Option<bool>>) -> impl Iterator<Item = (Fault, bool)> {
    let all = Fault::ALL.into_iter().zip(faults);
    all.filter_map(|(fault, is_fault)| Some((fault, is_fault?)))
}
