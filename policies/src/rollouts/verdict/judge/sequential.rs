//! A sequential test of whether a fault is more common than is tolerated, which counts users.
//!
//! It is a CUSUM test. For each of a few alternatives, a score adds up the log of the likelihood
//! ratio of each observation, and starts afresh whenever it falls to 0. Chance alone takes a score
//! to `x` about once in `e^x` starts. That assumes independent observations, and real ones are not:
//! one client repeats itself, and errors come in bursts. So between two fresh starts each user
//! counts only once, or a few times where users are few, and no single moment can supply a proof.

use std::collections::BTreeMap;

use crate::{
    protocol::UserId,
    requests::users::share_of,
    values::{Span, Timestamp},
};

/// The score that proves a fault other than a changed answer.
pub(super) const PROOF: f64 = 12.0;
/// The share of a proof at which a rollout waits for more evidence.
const SUSPICION: f64 = 0.35;
/// A score stops rising this far past its proof, so that it falls quickly after a burst.
const HEADROOM: f64 = 4.0;
/// One user's fault adds at most this, so that a proof takes five.
const USER_GAIN: f64 = 2.9;
/// What one slot may add to the score of raised odds, and what a slot that looks like a burst may.
const SLOT_GAIN: f64 = 2.0;
const BURST_GAIN: f64 = 1.0;
/// A fault that reaches most users must show again this long after it began, and more than once:
/// after a burst has had an instance ejected, its next request may fail by chance.
const LASTING: Span = Span::from_secs(2);
const LATE_FAULTS: u32 = 2;
/// A silence this long after a short run of faults is an ejection. What follows it has to last by
/// itself, since it may be another burst.
const SILENCE: Span = Span::from_secs(5);
/// Evidence that has not grown for this long holds no rollout.
const STALE: Span = Span::from_secs(30);

/// What may be the case in place of the tolerated rate.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Alternative {
    /// The odds of the fault are raised by this factor.
    Odds(f64),
    /// Nearly every request fails.
    NearlyAll,
    /// This share of the users who may not get a changed answer get one.
    Changed(f64),
}

impl Alternative {
    fn rate(self, tolerated: f64) -> f64 {
        match self {
            Self::Odds(factor) => factor * tolerated / (1.0 + (factor - 1.0) * tolerated),
            Self::NearlyAll => tolerated + 0.9 * (1.0 - tolerated),
            Self::Changed(share) => tolerated + share * (1.0 - tolerated),
        }
    }

    /// How many observations the users of an endpoint may supply between them, however few they are.
    fn observations_needed(self) -> u32 {
        match self {
            Self::Odds(_) => 24,
            Self::NearlyAll => 8,
            Self::Changed(_) => 12,
        }
    }
}

/// One observation, as a test takes it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Trial {
    pub user: UserId,
    /// As [`share_of`] takes it.
    pub peers: Option<u32>,
    pub is_fault: bool,
    pub tolerated: f64,
    pub at: Timestamp,
}

#[derive(Debug, Clone, Default)]
struct Score {
    value: f64,
    /// How many faults and how many good replies of each user have been counted.
    counted: BTreeMap<UserId, (u32, u32)>,
    faults: u32,
    since: Timestamp,
    late_faults: u32,
    seen_at: Timestamp,
    was_silenced: bool,
    grew_at: Timestamp,
    slot_gain: f64,
    slot_users: Vec<UserId>,
}

impl Score {
    fn add(&mut self, alternative: Alternative, trial: Trial, proof: f64) {
        let (rate, tolerated) = (alternative.rate(trial.tolerated), trial.tolerated);
        let share = share_of(alternative.observations_needed(), trial.peers);
        let (faults, goods) = self.counted.get(&trial.user).copied().unwrap_or_default();
        let seen_at = std::mem::replace(&mut self.seen_at, trial.at);
        let is_burst = self.value >= proof && seen_at - self.since < LASTING;
        if is_burst && trial.at - seen_at >= SILENCE && !self.was_silenced {
            (self.since, self.was_silenced) = (trial.at, true);
        }
        let gain = if trial.is_fault {
            let is_paced = matches!(alternative, Alternative::Odds(_));
            let is_full = self.value >= proof + HEADROOM || is_paced && self.slot_gain >= SLOT_GAIN;
            let is_late = self.faults > 0 && trial.at - self.since >= LASTING;
            self.late_faults = self.late_faults.saturating_add(is_late.into());
            if faults >= share || is_full {
                return;
            }
            if self.faults == 0 {
                self.since = trial.at;
            }
            (self.faults, self.grew_at) = (self.faults + 1, trial.at);
            self.counted.insert(trial.user, (faults + 1, goods));
            self.slot_users.push(trial.user);
            (rate / tolerated).ln().min(USER_GAIN)
        } else {
            let is_spent = match alternative {
                Alternative::Odds(_) => faults >= share,
                Alternative::NearlyAll => false,
                Alternative::Changed(_) => goods >= share,
            };
            if self.faults == 0 || is_spent && trial.at - self.grew_at <= STALE {
                return;
            }
            if matches!(alternative, Alternative::Changed(_)) {
                self.counted.insert(trial.user, (faults, goods + 1));
            }
            ((1.0 - rate) / (1.0 - tolerated)).ln()
        };
        self.value += gain;
        self.slot_gain += gain;
        if self.value <= 0.0 {
            *self = Self::default();
        }
    }

    /// Takes back what a slot added beyond `most`. The users who supplied it may count again.
    fn limit_slot(&mut self, most: f64) {
        if self.slot_gain > most {
            self.value -= self.slot_gain - most;
            for user in self.slot_users.iter().skip(1) {
                self.counted.entry(*user).or_insert((1, 0)).0 -= 1;
                self.faults -= 1;
            }
        }
    }
}

/// How far a test has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Open,
    /// Enough to wait for more, if it reaches most of the users who were there to see it.
    SuspiciousIfCommon,
    Suspicious,
    Proven,
}

#[derive(Debug, Clone)]
pub(super) struct SequentialTest {
    scores: Vec<(Alternative, Score)>,
    /// The latest observation was a fault.
    is_failing: bool,
    failed_at: Timestamp,
}

impl SequentialTest {
    pub fn new(is_change: bool) -> Self {
        use Alternative::{Changed, NearlyAll, Odds};
        let alternatives: &[_] = match is_change {
            true => &[Changed(0.95), Changed(0.46)],
            false => &[Odds(2.5), Odds(6.0), NearlyAll],
        };
        let scores = alternatives.iter().map(|one| (*one, Score::default()));
        Self {
            scores: scores.collect(),
            is_failing: false,
            failed_at: Timestamp::default(),
        }
    }

    pub fn add(&mut self, trial: Trial, proof: f64) {
        self.is_failing = trial.is_fault;
        if trial.is_fault {
            self.failed_at = trial.at;
        }
        for (alternative, score) in &mut self.scores {
            score.add(*alternative, trial, proof);
        }
    }

    pub fn close_slot(&mut self, is_burst: bool) {
        for (alternative, score) in &mut self.scores {
            if matches!(alternative, Alternative::Odds(_)) {
                score.limit_slot(if is_burst { BURST_GAIN } else { SLOT_GAIN });
            }
            score.slot_gain = 0.0;
            score.slot_users.clear();
        }
    }

    /// The greatest score, which is 0 once nothing is left against the candidate.
    pub fn score(&self) -> f64 {
        let values = self.scores.iter().map(|(_, score)| score.value);
        values.fold(0.0, f64::max)
    }

    pub fn standing(&self, proof: f64, now: Timestamp) -> Standing {
        let standing = |(alternative, score): &(Alternative, Score)| {
            let has_lasted = matches!(alternative, Alternative::Odds(_))
                || self.is_failing && score.late_faults >= LATE_FAULTS;
            match score.value / proof {
                1.0.. if has_lasted => Standing::Proven,
                SUSPICION.. if score.faults >= 4 && now - self.failed_at <= STALE => {
                    Standing::Suspicious
                }
                SUSPICION.. if now - score.grew_at <= STALE => Standing::SuspiciousIfCommon,
                _ => Standing::Open,
            }
        };
        let standings = self.scores.iter().map(standing);
        standings.max().unwrap_or(Standing::Open)
    }
}
