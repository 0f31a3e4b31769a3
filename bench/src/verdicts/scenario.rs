//! One release with the traffic around it, and what came of rolling it out.

use std::time::Duration;

use rand::{RngExt, rngs::StdRng};

use super::shop::{Behaviour, Request, Rule};

/// A looping client's requests per second.
pub const LOOP_RATE: f64 = 50.0;

/// What must become of a release.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Expect {
    Ships,
    /// It is stopped before its promotion.
    Stopped,
    /// Likewise, and it is a total failure of the app or of one endpoint, so its harm is bounded.
    Contained,
    /// Likewise, on the endpoint with 1% of the traffic.
    ContainedRare,
    /// It is stopped by the end of its guard.
    StoppedInGuard,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Clients {
    /// This many users, each with a bucket key.
    Keyed(u32),
    /// A balancer that gives each request a connection, and so a key, of its own.
    Connections,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    Canary,
    Guard,
}

/// One client that repeats a request, from when `phase` begins. In a canary it pins the candidate.
#[derive(Debug, Clone)]
pub struct Loop {
    pub phase: Phase,
    pub method: &'static str,
    pub path: &'static str,
    /// It invents a key for each request.
    pub rotates_keys: bool,
    /// It does not come through the balancer that the users share.
    pub has_own_address: bool,
    /// Its request succeeds, but its body takes two seconds to arrive.
    pub uploads_slowly: bool,
}

/// A dependency that is down for part of `phase`.
#[derive(Debug, Clone)]
pub struct Outage {
    pub phase: Phase,
    /// The share of requests that fail meanwhile.
    pub share: f64,
}

#[derive(Debug, Clone)]
pub struct Scenario {
    pub name: &'static str,
    pub expect: Expect,
    /// The rules of the active generation alone, of the candidate alone, and of both.
    pub before: Vec<Rule>,
    pub after: Vec<Rule>,
    pub background: Vec<Rule>,
    pub clients: Clients,
    pub looping: Option<Loop>,
    pub outage: Option<Outage>,
    pub may_change: Option<&'static str>,
}

impl Scenario {
    /// The contents of the active generation and of the candidate.
    pub fn releases(&self) -> [Behaviour; 2] {
        [&self.before, &self.after].map(|own| Behaviour {
            background: self.background.clone(),
            own: own.clone(),
        })
    }

    /// An ordinary user's request. `is_out` says that the outage is on.
    pub fn request(&self, is_out: bool, random: &mut StdRng) -> Request {
        let user = match self.clients {
            Clients::Keyed(users) => random.random_range(0..users),
            Clients::Connections => random.random(),
        };
        let outage = self.outage.as_ref().filter(|_| is_out);
        Request {
            doomed: outage.map_or(0.0, |outage| outage.share),
            ..Request::random(user, random)
        }
    }
}

impl Loop {
    pub fn request(&self, random: &mut StdRng) -> Request {
        Request {
            method: self.method.to_owned(),
            path: self.path.to_owned(),
            user: match self.rotates_keys {
                true => random.random(),
                false => u32::MAX,
            },
            doomed: f64::from(self.method != "FROB" && !self.uploads_slowly),
        }
    }
}

/// A request whose client got what the candidate's own rules did to it.
#[derive(Debug, Clone, Copy)]
pub struct Harm {
    pub sent: Duration,
    pub ended: Duration,
    /// A second opinion could have saved it.
    pub was_savable: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Outcome {
    /// From the publish.
    pub promoted_after: Option<Duration>,
    /// Why it failed or was rolled back.
    pub stopped_for: Option<String>,
    pub is_complete: bool,
    pub harm: Vec<Harm>,
}

impl Outcome {
    pub fn is_as_expected(&self, expect: Expect) -> bool {
        match expect {
            Expect::Ships => self.is_complete,
            Expect::StoppedInGuard => self.stopped_for.is_some(),
            _ => self.stopped_for.is_some() && self.promoted_after.is_none(),
        }
    }

    pub fn savable(&self) -> usize {
        self.harm.iter().filter(|harm| harm.was_savable).count()
    }

    /// The harmed requests, less the most that were in flight at once beside the first.
    pub fn harmed_beyond_in_flight(&self) -> usize {
        let sent = self.harm.iter().map(|harm| (harm.sent, 1));
        let mut changes: Vec<_> = sent
            .chain(self.harm.iter().map(|harm| (harm.ended, -1)))
            .collect();
        changes.sort_unstable();
        let in_flight = changes.iter().scan(0, |count, (_, change)| {
            *count += change;
            Some(*count)
        });
        self.harm.len() - (in_flight.fold(1, i32::max) as usize - 1)
    }
}
