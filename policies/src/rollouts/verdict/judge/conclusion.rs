//! Reads off the open cases what is proven and what is suspected, and puts it into words.

use std::cmp::Reverse;

use super::{
    Judge, Scope, Setting, Totals, case::Case, fault::Fault, sequential::Standing, totals::limit,
};
use crate::{
    protocol::EndpointName,
    rollouts::{Finding, describe},
};

const FINDINGS_SHOWN: usize = 5;
const UNSERVED_SHOWN: usize = 20;

/// Something that speaks against the judged generation.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Conclusion {
    pub reason: String,
    pub findings: Vec<Finding>,
    /// Only more traffic can settle it, so it holds the promotion and lets the stages widen.
    pub needs_traffic: bool,
}

impl From<Vec<Finding>> for Conclusion {
    fn from(findings: Vec<Finding>) -> Self {
        Self {
            reason: describe(&findings),
            findings,
            needs_traffic: false,
        }
    }
}

fn missed_budget(fault: Fault) -> Option<&'static str> {
    match fault {
        Fault::OverErrorBudget => Some("its error rate is above the budget"),
        Fault::OverLatencyBudget => Some("its p99 is above the budget"),
        _ => None,
    }
}

impl Judge {
    pub fn breach(&self, totals: &Totals, setting: Setting) -> Option<Conclusion> {
        let ejections = || self.instances.finding(true, setting.now);
        let proven = self.strongest(Standing::Proven, totals, setting);
        proven.or_else(|| Some(vec![ejections()?].into()))
    }

    /// What is neither proven nor cleared, and is grave enough to wait for.
    pub fn suspicion(&self, totals: &Totals, setting: Setting) -> Option<Conclusion> {
        // Not being to blame for a missed budget is not the same as meeting it.
        let is_missed = |fault: &Fault| {
            let present = self.present[*fault as usize].rate();
            limit(*fault, setting.budget).is_some_and(|limit| present > limit)
                && totals.misses(*fault, setting.budget)
        };
        let missed = || {
            let reason = missed_budget(Fault::ALL.into_iter().find(is_missed)?)?.to_owned();
            Some(Conclusion {
                reason,
                ..Conclusion::default()
            })
        };
        let ejections = || Some(vec![self.instances.finding(false, setting.now)?].into());
        let suspected = self.strongest(Standing::Suspicious, totals, setting);
        suspected.or_else(ejections).or_else(missed)
    }

    /// The case that has come furthest, which explains why a router's breaker has opened.
    pub fn leading_case(&self, totals: &Totals, setting: Setting) -> Option<Conclusion> {
        self.strongest(Standing::Open, totals, setting)
    }

    fn standing(&self, (fault, scope): (Fault, Scope), case: &Case, setting: Setting) -> Standing {
        let harmed: usize = case.harm.values().map(|harm| harm.harmed).sum();
        match case.standing(!setting.is_guard, setting.now) {
            Standing::Proven if fault == Fault::SlowWhileNew => Standing::Suspicious,
            Standing::SuspiciousIfCommon if harmed * 2 > self.users_in(scope) as usize => {
                Standing::Suspicious
            }
            standing => standing,
        }
    }

    fn strongest(&self, least: Standing, totals: &Totals, setting: Setting) -> Option<Conclusion> {
        let counts = |(key, case): &(&(Fault, Scope), &Case)| {
            self.standing(**key, case, setting) >= least
                && (!key.0.is_budget() || totals.misses(key.0, setting.budget))
        };
        let rank = |((fault, _), case): &(&(Fault, Scope), &Case)| {
            (
                *fault != Fault::SlowWhileNew,
                (case.progress() * 100.0) as u32,
            )
        };
        let ((fault, _), case) = self.cases.iter().filter(counts).max_by_key(rank)?;
        // The fault may be on its way to a proof on other endpoints too, which the widest case shows.
        let widest = self.cases.get(&(*fault, Scope::ALL)).into_iter();
        let others = widest.flat_map(|widest| &widest.harm);
        let others =
            others.filter(|(one, harm)| harm.reaches_most() && !case.harm.contains_key(one));
        let mut harms: Vec<_> = case.harm.iter().collect();
        harms.sort_by_key(|(_, harm)| Reverse(harm.harmed));
        let finding = |(endpoint, harm): (&usize, &super::case::Harm)| {
            let against = format!(
                "{} of {} on generation {}",
                self.baseline_harmed[*endpoint][*fault as usize],
                self.users.population(*endpoint).on_baseline,
                setting.baseline
            );
            let (name, profiles) = (&self.endpoint_names[*endpoint], &self.baseline.profiles);
            let usual_rate = self.baseline.long_run(Some(*endpoint), *fault).rate();
            harm.finding(*fault, name, &profiles[*endpoint], (&against, usual_rate))
        };
        let findings = harms.into_iter().chain(others).filter_map(finding);
        let mut conclusion = Conclusion::from(findings.take(FINDINGS_SHOWN).collect::<Vec<_>>());
        if let Some(missed) = missed_budget(*fault) {
            conclusion.reason = format!("{missed}: {}", conclusion.reason);
        }
        conclusion.needs_traffic = *fault == Fault::SlowWhileNew;
        Some(conclusion)
    }

    /// The busiest endpoints that work on the baseline and that the judged generation has not served.
    pub fn unserved(&self) -> Vec<EndpointName> {
        let is_unserved = |(endpoint, name): &(usize, &EndpointName)| {
            self.users.population(*endpoint).on_candidate == 0
                && self.baseline.profiles[*endpoint].has_succeeded()
                && !name.is_mixture()
        };
        let all = self.endpoint_names.iter().enumerate();
        let mut unserved: Vec<_> = all.filter(is_unserved).collect();
        unserved.sort_by_key(|(endpoint, _)| Reverse(self.users.population(*endpoint).on_baseline));
        let busiest = unserved.into_iter().take(UNSERVED_SHOWN);
        busiest.map(|(_, name)| name.clone()).collect()
    }
}
