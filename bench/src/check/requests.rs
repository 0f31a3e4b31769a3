//! Joins what clients sent, what applications executed and what routers logged.

use std::{
    collections::HashMap,
    ops::Range,
    time::{Duration, Instant},
};

use reqwest::Method;
use serde::Deserialize;

use super::{Count, Releases, Tally};
use crate::{Exchange, Execution, Reply};

/// How long a router may keep a line in its buffer, on a loaded machine.
const LOG_DELAY: Duration = Duration::from_secs(1);

/// A line of a router's access log.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Logged {
    pub request_id: String,
    pub instance: Option<String>,
    pub boot: Option<String>,
    pub generation: Option<u64>,
    pub digest: Option<String>,
    pub code: Option<String>,
    pub attempts: Vec<Attempt>,
}

/// Where the router meant a request to run.
#[derive(Debug, Clone, Deserialize)]
pub struct Attempt {
    pub instance: String,
    pub generation: u64,
    pub outcome: String,
}

impl Logged {
    /// A trusted client gets the same facts. They stand in for a line lost to `kill -9`.
    fn from_headers(reply: &Reply) -> Self {
        let header = |name| reply.header(name).map(str::to_owned);
        Self {
            instance: header("x-config-instance"),
            boot: header("x-config-boot"),
            generation: reply.generation(),
            digest: header("x-config-digest"),
            code: reply.json()["code"].as_str().map(str::to_owned),
            ..Self::default()
        }
    }
}

/// Everything known about a stretch of traffic.
#[derive(Default)]
pub struct Traffic {
    pub exchanges: Vec<Exchange>,
    pub executions: Vec<Execution>,
    /// None for a proxy that promises no trace.
    pub log: Option<Vec<Logged>>,
    /// When the run killed a process on the requests' path, or shipped a release that fails.
    pub outages: Vec<Range<Instant>>,
}

impl Traffic {
    pub fn check(&self, releases: &Releases, tally: &mut Tally) {
        let by_marker: HashMap<_, _> = releases
            .iter()
            .map(|(&generation, release)| (release.marker.as_str(), generation))
            .collect();
        let mut executions: HashMap<u64, Vec<&Execution>> = HashMap::new();
        for execution in &self.executions {
            executions
                .entry(execution.exchange)
                .or_default()
                .push(execution);
        }
        let lines = self.log.iter().flatten();
        let log: HashMap<_, _> = lines.map(|line| (line.request_id.as_str(), line)).collect();
        for exchange in &self.exchanges {
            let reply = exchange.reply.as_ref().ok();
            let line = reply.and_then(|reply| log.get(reply.header("x-request-id")?).copied());
            let died_with_router = |outage: &Range<Instant>| {
                (outage.start - LOG_DELAY..outage.end).contains(&exchange.ended)
            };
            let from_headers = reply
                .filter(|_| line.is_none() && self.outages.iter().any(died_with_router))
                .map(Logged::from_headers);
            let joined = Joined {
                exchange,
                executions: executions.get(&exchange.number).map_or(&[], Vec::as_slice),
                answer: reply.and_then(|reply| serde_json::from_str(&reply.body).ok()),
                logged: line.or(from_headers.as_ref()),
            };
            let in_outage =
                |outage: &Range<_>| exchange.sent < outage.end && outage.start < exchange.ended;
            tally.add(Count::Requests);
            if exchange.succeeded() {
                tally.add(Count::Served);
            } else if joined.is_refused_requirement() {
                tally.add(Count::Refused);
            } else if self.outages.iter().any(in_outage) {
                tally.add(Count::Interrupted);
            } else {
                tally.violation(Count::Failed, &joined);
            }
            if joined.is_mixed(&by_marker) {
                tally.violation(Count::Mixed, &joined);
            }
            if exchange.method == Method::POST && joined.executions.len() > 1 {
                tally.violation(Count::ExecutedTwice, &joined);
            }
            if joined.had_second_opinion()
                && (exchange.method != Method::GET || exchange.require.is_some())
            {
                tally.violation(Count::WronglyRepeated, &joined);
            }
            if self.log.is_some() && reply.is_some_and(|reply| !joined.is_traced(reply, releases)) {
                tally.violation(Count::Untraced, &joined);
            }
        }
    }
}

#[derive(Debug)]
struct Joined<'a> {
    exchange: &'a Exchange,
    executions: &'a [&'a Execution],
    /// The application's account in the response body.
    answer: Option<Execution>,
    logged: Option<&'a Logged>,
}

impl Joined<'_> {
    fn is_refused_requirement(&self) -> bool {
        let is_refusal =
            |reply: &Reply| matches!(reply.status, 409 | 503) && reply.json()["code"].is_string();
        self.exchange.require.is_some()
            && self.executions.is_empty()
            && self.exchange.reply.as_ref().is_ok_and(is_refusal)
    }

    /// Executions count even when their response was withheld or lost.
    fn is_mixed(&self, by_marker: &HashMap<&str, u64>) -> bool {
        let content = |execution: &Execution| by_marker.get(execution.marker.as_str()).copied();
        let is_right = |execution: &Execution| {
            content(execution).is_some_and(|generation| {
                [0, generation].contains(&execution.generation)
                    && satisfies(generation, self.exchange.require.as_deref())
                    && self.was_meant(&execution.instance, generation)
            })
        };
        let is_as_labelled = |answer: &Execution| {
            is_right(answer)
                && answer.exchange == self.exchange.number
                && content(answer) == self.exchange.generation()
        };
        !self.executions.iter().all(|execution| is_right(execution))
            || self
                .answer
                .as_ref()
                .map_or(self.exchange.succeeded(), |answer| !is_as_labelled(answer))
    }

    fn had_second_opinion(&self) -> bool {
        let mut attempts = self.logged.iter().flat_map(|logged| &logged.attempts);
        attempts.any(|attempt| ["replaced", "second_opinion"].contains(&&*attempt.outcome))
    }

    /// Without the router's log of its attempts, any place may have been meant.
    fn was_meant(&self, instance: &str, generation: u64) -> bool {
        let attempts = self.logged.map_or(&[][..], |logged| &logged.attempts);
        let is_it =
            |attempt: &Attempt| attempt.instance == instance && attempt.generation == generation;
        attempts.is_empty() || attempts.iter().any(is_it)
    }

    fn is_traced(&self, reply: &Reply, releases: &Releases) -> bool {
        self.logged.is_some_and(|logged| match &self.answer {
            Some(answer) => {
                let release = logged
                    .generation
                    .and_then(|generation| releases.get(&generation));
                logged.instance.as_ref() == Some(&answer.instance)
                    && logged.boot.is_some()
                    && release.is_some_and(|release| {
                        release.marker == answer.marker
                            && logged.digest.as_ref() == Some(&release.digest)
                    })
            }
            None => logged
                .code
                .as_ref()
                .is_some_and(|code| reply.json()["code"] == *code),
        })
    }
}

fn satisfies(generation: u64, requirement: Option<&str>) -> bool {
    requirement.is_none_or(|text| match text.strip_prefix(">=") {
        Some(least) => least.parse().is_ok_and(|least: u64| generation >= least),
        None => text.parse() == Ok(generation),
    })
}
