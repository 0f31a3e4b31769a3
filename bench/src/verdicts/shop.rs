//! The service that releases are tried on: what its users ask for, and how a config makes it answer.
//! Seeded and real runs share it.

use std::time::Duration;

use rand::{RngExt, rngs::StdRng};
use serde::{Deserialize, Serialize};

/// Each endpoint with its percentage of the traffic. `#` stands for an id.
const ENDPOINTS: [(&str, &str, u32); 5] = [
    ("GET", "/healthz", 10),
    ("GET", "/search", 39),
    ("GET", "/products/#", 30),
    ("POST", "/cart", 20),
    ("POST", "/orders/#/pay", 1),
];
/// How long a client waits for an endpoint that hangs.
pub const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    Status(u16),
    Empty,
    Html,
    /// The same kind of answer, in other words and at another size.
    Reworded,
    Drop,
    Hang,
    HangInBody,
    DelayMs(u64),
    Slower(f64),
    /// Seven times slower for this many requests of each process.
    WarmUp(u64),
    ExitAfterMs(u64),
}

/// What a config does to some requests. `/healthz` is never among them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rule {
    pub effect: Effect,
    /// A prefix of the path.
    pub path: String,
    pub zone: Option<String>,
    pub share_of_requests: f64,
    pub percent_of_users: u32,
}

impl From<Effect> for Rule {
    fn from(effect: Effect) -> Self {
        Self {
            effect,
            path: String::new(),
            zone: None,
            share_of_requests: 1.0,
            percent_of_users: 100,
        }
    }
}

/// The content of a release.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Behaviour {
    /// What every generation does.
    pub background: Vec<Rule>,
    /// What only this one does. A request that meets one of these in a bad release is harmed.
    pub own: Vec<Rule>,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub user: u32,
    /// The chance that it fails on any generation, as it does while a dependency is down.
    pub doomed: f64,
}

impl Request {
    pub fn random(user: u32, random: &mut StdRng) -> Self {
        let mut point = random.random_range(0..100);
        let passed = ENDPOINTS.iter().take_while(|(.., percent)| {
            point = u32::wrapping_sub(point, *percent);
            point < 100
        });
        let (method, path, _) = ENDPOINTS[passed.count()];
        Self {
            method: method.to_owned(),
            path: path.replace('#', &random.random_range(1..100_000).to_string()),
            user,
            doomed: 0.0,
        }
    }
}

/// What the service does with one request.
#[derive(Debug, Clone, Copy)]
pub struct Answer {
    /// The last effect on it other than one on its speed.
    pub effect: Option<Effect>,
    pub delay: Duration,
    /// One of the generation's own rules applied.
    pub is_own: bool,
}

impl Behaviour {
    /// `served` is how many requests this process has had, and `delay` how long this one would take.
    pub fn answer(
        &self,
        request: &Request,
        zone: &str,
        served: u64,
        delay: Duration,
        random: &mut StdRng,
    ) -> Answer {
        let mut answer = Answer {
            effect: None,
            delay,
            is_own: false,
        };
        if request.path == "/healthz" {
            return answer;
        }
        if !["GET", "POST"].contains(&&*request.method) || random.random_bool(request.doomed) {
            let status = if request.doomed > 0.0 { 500 } else { 501 };
            answer.effect = Some(Effect::Status(status));
            return answer;
        }
        let background = self.background.iter().map(|rule| (rule, false));
        for (rule, is_own) in background.chain(self.own.iter().map(|rule| (rule, true))) {
            if !request.path.starts_with(&rule.path)
                || rule.zone.as_ref().is_some_and(|only| only != zone)
                || request.user % 100 >= rule.percent_of_users
                || !random.random_bool(rule.share_of_requests)
            {
                continue;
            }
            match rule.effect {
                Effect::ExitAfterMs(_) => continue,
                Effect::WarmUp(requests) if served > requests => continue,
                Effect::WarmUp(_) => answer.delay *= 7,
                Effect::Slower(factor) => answer.delay = answer.delay.mul_f64(factor),
                Effect::DelayMs(delay) => answer.delay = Duration::from_millis(delay),
                Effect::Reworded if answer.effect.is_some() => continue,
                effect => answer.effect = Some(effect),
            }
            answer.is_own |= is_own;
        }
        answer
    }

    /// How long a process lives, if it exits by itself.
    pub fn lifetime(&self) -> Option<Duration> {
        let mut rules = self.background.iter().chain(&self.own);
        rules.find_map(|rule| match rule.effect {
            Effect::ExitAfterMs(after) => Some(Duration::from_millis(after)),
            _ => None,
        })
    }

    /// Whether requests hang, so that clients need a limit to their patience.
    pub fn hangs(&self) -> bool {
        let hangs = |rule: &Rule| matches!(rule.effect, Effect::Hang | Effect::HangInBody);
        self.own.iter().any(hangs)
    }
}
