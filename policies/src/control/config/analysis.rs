//! The evidence about one config's running rollout: routers' figures, exits and gates.
//!
//! None of it is stored. A registry that takes over gathers its own, and the routers help it along
//! by sending their latest observations again.

use super::{gates::Gates, roster::Record};
use crate::{
    protocol::{EndpointName, Exit, GenerationStatus, InstanceReport, Sample, Traffic},
    rollouts::{
        Allowance, Comparison, Figures, Finding,
        judge::{Chart, Conclusion, ExitRates, Exited, Exposure, Judge, Setting, Totals},
    },
    values::{BootId, Generation, InstanceName, RouterName, Span, Timestamp},
};

/// A breaker that stays open this long is a breach, though it let too little through for proof.
const TRIPPED_TOO_LONG: Span = Span::from_secs(5);
/// This many unpinned requests over this long, with none for the candidate, show that its share has no user.
const PASSED_BY: (Span, u64) = (Span::from_secs(2), 100);

/// Exits of the program that one report brings news of.
pub(super) struct ReportedExit {
    /// Unset where the whole instance restarted.
    exit: Option<(Exit, u64)>,
    is_judged: bool,
    exited: Exited,
}

#[derive(Debug, Default)]
pub(super) struct Analysis {
    pub gates: Gates,
    totals: Totals,
    /// Made for each rollout, since most configs have none most of the time.
    judge: Option<Box<Judge>>,
    chart: Option<Chart>,
    exits: ExitRates,
    tripped_since: Option<Timestamp>,
    /// Since when the candidate has been waiting for its first user, and the baseline's requests since.
    passed_by: Option<(Timestamp, u64)>,
    /// Once proven, a breach stands until the rollout ends or is resumed.
    breach: Option<Conclusion>,
    suspicion: Option<Conclusion>,
    /// The reading of the rollout's clock up to which figures have reached this registry.
    pub watched: Option<Span>,
}

impl Analysis {
    /// Forgets the rollout. `baseline` is the traffic that the next verdict's figures start from.
    pub fn restart(&mut self, baseline: Traffic) {
        let mut exits = std::mem::take(&mut self.exits);
        exits.forget_candidate();
        *self = Self {
            totals: Totals::against(baseline),
            exits,
            ..Self::default()
        };
    }

    /// Judges the same rollout afresh, against the same baseline.
    pub fn judge_afresh(&mut self) {
        let (mut judge, watched) = (self.judge.take(), self.watched);
        let chart = self.chart.take();
        judge.iter_mut().for_each(|judge| judge.forget_evidence());
        self.restart(self.totals.baseline().clone());
        (self.judge, self.chart, self.watched) = (judge, chart, watched);
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    pub fn figures(&self) -> (Figures, Figures) {
        let (candidate, baseline) = (self.totals.candidate(), self.totals.baseline());
        (candidate.into(), baseline.into())
    }

    pub fn add_traffic(&mut self, traffic: &Traffic, is_judged: bool) {
        if let Some(chart) = &mut self.chart {
            chart.add(traffic, is_judged);
        }
        match is_judged {
            true => self.totals.add_candidate(traffic),
            false => self.totals.add_baseline(traffic),
        }
    }

    /// Whether enough traffic has passed a candidate that `is_waiting` and has served no request.
    /// After a yes, the count starts again.
    pub fn is_passed_by(&mut self, is_waiting: bool, now: Timestamp) -> bool {
        let is_waiting = is_waiting && self.totals.candidate().requests == 0;
        let (since, requests) = self.passed_by.unwrap_or((now, 0));
        let is_enough = is_waiting && now - since >= PASSED_BY.0 && requests >= PASSED_BY.1;
        self.passed_by = (is_waiting && !is_enough).then_some((since, requests));
        is_enough
    }

    pub fn add_sample(&mut self, router: &RouterName, boot: &BootId, sample: &Sample) {
        let judge = self.judge.get_or_insert_default();
        let passing = judge.observe(router, boot, sample);
        if let Some((_, requests)) = &mut self.passed_by {
            *requests += passing.iter().filter(|one| !one.pinned).count() as u64;
        }
    }

    pub fn add_exits(&mut self, exits: Vec<ReportedExit>) {
        for reported in exits {
            match (reported.exit, reported.is_judged) {
                (Some((exit, count)), true) => self.exits.add(exit, count, reported.exited),
                (None, true) => self.exits.add_restart(reported.exited),
                (exit, false) => {
                    let (exit, count) = exit.unwrap_or((Exit::Crash, 1));
                    self.exits.add_usual(exit, count, reported.exited.at);
                }
            }
        }
    }

    /// Notes that time has passed in which the baseline could have exited.
    pub fn watch_exits(&mut self, now: Timestamp) {
        self.exits.watch(now);
    }

    /// Weighs what has come in since the last call. `exposure` is asked only after an exit.
    pub fn weigh(
        &mut self,
        setting: Setting,
        is_tripped: bool,
        may_change: &[Allowance],
        exposure: impl FnOnce() -> Exposure,
    ) {
        let (totals, now) = (&self.totals, setting.now);
        self.tripped_since = is_tripped.then(|| self.tripped_since.unwrap_or(now));
        let chart = self.chart.get_or_insert_with(|| Chart::new(now));
        chart.advance(now);
        let judge = self.judge.get_or_insert_default();
        if !judge.tick(setting) || self.breach.is_some() {
            return;
        }
        let exposure = (!self.exits.is_empty()).then(exposure);
        let exits = |is_proof| {
            let finding = self.exits.finding(is_proof, may_change, exposure?)?;
            Some(Conclusion {
                needs_traffic: true,
                ..vec![finding].into()
            })
        };
        let cut_off = || {
            self.tripped_since
                .filter(|since| now - *since >= TRIPPED_TOO_LONG)?;
            Some(judge.leading_case(totals, setting).unwrap_or_default())
        };
        self.breach = judge.breach(totals, setting).or_else(cut_off);
        if let Some(breach) = self.breach.as_mut().filter(|_| is_tripped) {
            let colon = if breach.reason.is_empty() { "" } else { ": " };
            breach.reason = format!("a router's breaker cut it off{colon}{}", breach.reason);
        }
        self.breach = self.breach.take().or_else(|| exits(true));
        self.suspicion = judge.suspicion(totals, setting).or_else(|| exits(false));
    }

    pub fn breach(&self) -> Option<&Conclusion> {
        self.breach.as_ref()
    }

    pub fn suspicion(&self) -> Option<&Conclusion> {
        self.suspicion.as_ref()
    }

    pub fn is_tripped(&self) -> bool {
        self.tripped_since.is_some()
    }

    /// Whether routers have sent observations of the judged generation, and not only totals.
    pub fn has_observations(&self) -> bool {
        self.judge.as_ref().is_some_and(|one| one.has_evidence())
    }

    /// Unset until an attempt has been observed.
    pub fn comparison(&self) -> Option<Comparison> {
        let (judge, chart) = (self.judge.as_ref()?, self.chart.as_ref()?);
        let (endpoints, more) = judge.endpoints(self.findings());
        (!endpoints.is_empty()).then(|| Comparison {
            endpoints,
            more,
            saved: judge.saved(),
            is_cut_off: self.is_tripped(),
            recent: chart.recent(),
            since: chart.since,
            period: chart.period,
            periods: chart.periods.clone(),
        })
    }

    /// What is proven or, failing that, suspected.
    pub fn findings(&self) -> &[Finding] {
        let conclusion = self.breach().or(self.suspicion());
        conclusion.map_or(&[], |one| &one.findings)
    }

    pub fn unserved(&self) -> Vec<EndpointName> {
        self.judge.as_deref().map_or_default(Judge::unserved)
    }
}

/// The exits that `report` tells of and `old` did not. Those of generations other than the `judged`
/// one and the `baseline` say nothing about either.
pub(super) fn reported_exits(
    name: &InstanceName,
    (old, report): (&Record, &InstanceReport),
    [judged, baseline]: [Option<Generation>; 2],
    now: Timestamp,
) -> Vec<ReportedExit> {
    let reported = |exit, is_judged, cause: &str| ReportedExit {
        exit,
        is_judged,
        exited: Exited {
            instance: name.clone(),
            zone: report.profile.zone.clone(),
            cause: cause.to_owned(),
            at: now,
        },
    };
    let mut exits = Vec::new();
    if old.is_cut_short_by(&report.boot) {
        let is_judged = judged.is_some_and(|judged| old.has_applied(judged));
        exits.push(reported(None, is_judged, "the instance restarted"));
    } else if old.boot == report.boot && report.sequence > old.sequence {
        let matters = |one: &&GenerationStatus| [judged, baseline].contains(&Some(one.generation));
        for status in report.status.generations.iter().filter(matters) {
            // A program that cannot start is a rejection, whose message says more than a count.
            let before = old.status.of(status.generation);
            let Some(before) = before.filter(|before| before.state.is_applied()) else {
                continue;
            };
            let (before, ends) = (&before.ends, &status.ends);
            let cause = ends.last_exit.as_deref().unwrap_or("cause unknown");
            for (exit, count, before) in [
                (Exit::Crash, ends.exits, before.exits),
                (Exit::Unexplained, ends.worker_exits, before.worker_exits),
            ] {
                if count > before {
                    let is_judged = judged == Some(status.generation);
                    exits.push(reported(Some((exit, count - before)), is_judged, cause));
                }
            }
        }
    }
    exits
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_requests_that_are_news_count_as_passing_the_candidate_by() {
        let observation = json!({
            "endpoint": "GET /", "instance": "web-1", "zone": "a", "user": 1, "address": 1,
            "reply": { "ending": { "status": 200 }, "wait_us": 1 }, "age_ms": 0,
        });
        let (router, boot) = ("edge".parse().unwrap(), "1".parse().unwrap());
        let mut analysis = Analysis::default();
        assert!(!analysis.is_passed_by(true, Timestamp::default()));
        // The past, 60 new requests, those again with 39 more, and then the hundredth.
        for (first, count, is_enough) in [
            (0, 500, false),
            (500, 60, false),
            (500, 99, false),
            (599, 1, true),
        ] {
            let sample = json!({
                "generation": 2,
                "candidate": { "first": 0, "observations": [] },
                "baseline": { "first": first, "observations": vec![&observation; count] },
            });
            analysis.add_sample(&router, &boot, &serde_json::from_value(sample).unwrap());
            let later = Timestamp::default() + PASSED_BY.0;
            assert_eq!(
                analysis.is_passed_by(true, later),
                is_enough,
                "{first}+{count}"
            );
        }
    }
}
