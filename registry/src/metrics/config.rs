//! The series of one config: its pointer, its fleet and its rollout.

use std::collections::BTreeMap;

use quorate_api::scrape::Scrape;
use quorate_policies::{
    control::Control,
    protocol::{Census, Refusal, RolloutState, RolloutStatus, Status},
    rollouts::{Budget, Group, NoEvidence, Outcome, Verdict},
    values::{ConfigName, Timestamp},
};

const TROUBLES: [NoEvidence; 4] = [
    NoEvidence::NotApplied,
    NoEvidence::WrongDigest,
    NoEvidence::Rejected,
    NoEvidence::Unhealthy,
];

/// A copy of what one config's series need. The leader's task only takes the copy, so that a scrape
/// holds it up as little as possible.
pub struct Reading {
    pub status: Status,
    census: Census,
    budget: Option<Budget>,
}

impl Reading {
    pub fn take(control: &Control, name: &ConfigName, now: Timestamp) -> Result<Self, Refusal> {
        Ok(Self {
            status: control.status(name, now)?,
            census: control.census(name)?,
            budget: control.budget(name)?.cloned(),
        })
    }

    pub fn write(&self, page: &mut Scrape) {
        page.config = Some(self.status.config.clone());
        pointer(page, &self.status);
        fleet(page, &self.status);
        census(page, &self.census);
        let Some(rollout) = &self.status.rollout else {
            return;
        };
        let help = "The generation of the running rollout, or else of the last.";
        page.set("rollout_generation", help, rollout.generation.get());
        let help = "1 for the state of the running rollout, or else of the last.";
        let mut states = page.gauge("rollout_state", help);
        for &state in RolloutState::ALL {
            states.set(&[("state", &state.to_string())], state == rollout.state);
        }
        // Only a running rollout has a budget, so an ended one gets none of these series.
        if let Some(budget) = &self.budget {
            progress(page, rollout);
            quorum(page, rollout);
            verdict(page, &rollout.verdict, budget);
        }
    }
}

fn pointer(page: &mut Scrape, status: &Status) {
    let active = status.active.as_ref();
    let help = "The generation that the pointer names; 0 before the first promotion.";
    page.set(
        "active_generation",
        help,
        active.map_or(0, |active| active.generation.get()),
    );
    let help = "When the pointer last moved.";
    page.gauge("active_since_timestamp_seconds", help)
        .set_some(&[], active.map(|active| active.since));
    page.set(
        "membership_epoch",
        "Rises with each change of membership.",
        status.membership_epoch.get(),
    );
    page.set(
        "rollout_epoch",
        "Rises whenever ACKs are collected anew.",
        status.rollout_epoch.get(),
    );
    page.set(
        "frozen",
        "1 while the pointer waits for confirmation.",
        status.frozen.is_some(),
    );
    page.set(
        "locked",
        "1 while a lock refuses publishes.",
        status.lock.is_some(),
    );
    let is_urgent = |rollout: &RolloutStatus| rollout.urgent && !rollout.state.has_ended();
    let help = "1 while an urgent release waits for quorum.";
    page.set("rollout_urgent", help, status.rollout.iter().any(is_urgent));
    page.set(
        "routers_live",
        "Routers of the config that hold a lease.",
        status.routers.len(),
    );
    let applied = status.routers.iter().filter(|router| router.applied);
    let help = "Live routers that route by the present pointer and weight.";
    page.set("routers_applied", help, applied.count());
}

fn fleet(page: &mut Scrape, status: &Status) {
    let help = "Live instances by the state of each generation that they report.";
    let mut instances = page.gauge("instances", help);
    for count in &status.fleet {
        let labels = [
            ("zone", count.zone.as_str()),
            ("generation", &count.generation.to_string()),
            ("state", &count.state),
        ];
        instances.set(&labels, count.instances);
    }
    for sum in &status.exits {
        let labels = [("generation", &*sum.generation.to_string())];
        let help = "Exits of the application and crashes of its workers, on live instances.";
        page.gauge("app_exits", help).set(&labels, sum.ends.exits);
        let help = "Workers that were replaced for an unknown reason, on live instances.";
        page.gauge("worker_exits", help)
            .set(&labels, sum.ends.worker_exits);
    }
    let help = "Live instances whose only proof of a switch is an exit code.";
    page.set(
        "instances_proven_by_exit_code",
        help,
        status.proof_by_exit_code,
    );
}

fn census(page: &mut Scrape, census: &Census) {
    for (name, help, live) in [
        ("instances_live", "Instances that hold a lease.", true),
        ("instances_silent", "Instances whose lease expired.", false),
    ] {
        let mut zones = BTreeMap::<_, usize>::new();
        for cohort in &census.cohorts {
            let count = zones.entry(cohort.zone.as_str()).or_default();
            *count += usize::from(cohort.live == live) * cohort.instances.len();
        }
        let mut family = page.gauge(name, help);
        for (zone, count) in zones {
            family.set(&[("zone", zone)], count);
        }
    }
    let help = "Live instances that do not hold the active generation healthily.";
    let mut troubled = page.gauge("instances_troubled", help);
    for reason in TROUBLES {
        let cohorts = census.cohorts.iter();
        let cohorts = cohorts.filter(|cohort| cohort.trouble == Some(reason));
        let count: usize = cohorts.map(|cohort| cohort.instances.len()).sum();
        troubled.set(&[("reason", &reason.to_string())], count);
    }
    let help = "Update attempts whose end an instance reported.";
    let mut attempts = page.counter("update_attempts_total", help);
    attempts.set(&[("outcome", "applied")], census.attempts.applied);
    attempts.set(&[("outcome", "rejected")], census.attempts.rejected);
}

fn progress(page: &mut Scrape, rollout: &RolloutStatus) {
    page.set(
        "rollout_start_timestamp_seconds",
        "When the rollout began.",
        rollout.started_at,
    );
    page.gauge("rollout_stage", "The running stage, counted from 1.")
        .set_some(&[], rollout.stage.map(|index| index + 1));
    let help = "What is left of the time that the rollout may take to promote.";
    page.gauge("rollout_deadline_seconds", help)
        .set_some(&[], rollout.deadline_in);
    let help = "The candidate's share of traffic, as asked for.";
    page.set("weight_requested_ratio", help, rollout.requested_weight);
    let help = "The candidate's share of traffic, as its capacity allows.";
    page.set("weight_effective_ratio", help, rollout.effective_weight);
    let mut codes = BTreeMap::<_, u64>::new();
    for blocker in &rollout.blockers {
        *codes.entry(blocker.code.to_string()).or_default() += 1;
    }
    let help = "What stands between the rollout and its next step.";
    let mut blockers = page.gauge("rollout_blockers", help);
    for (code, count) in codes {
        blockers.set(&[("code", &code)], count);
    }
}

fn quorum(page: &mut Scrape, rollout: &RolloutStatus) {
    for report in &rollout.quorum.groups {
        let (kind, name) = match &report.group {
            Group::Zone(zone) => ("zone", zone.as_str()),
            Group::Role(role) => ("role", role.as_str()),
            Group::Weight => ("weight", ""),
        };
        let labels = [("kind", kind), ("name", name)];
        page.gauge("quorum_have", "Members, or weight, whose ACK counts.")
            .set(&labels, report.have);
        page.gauge("quorum_need", "Members, or weight, that promotion needs.")
            .set(&labels, report.need);
        page.gauge("quorum_size", "Members, or weight, in the group.")
            .set(&labels, report.total);
    }
}

fn verdict(page: &mut Scrape, verdict: &Verdict, budget: &Budget) {
    let mut outcomes = page.gauge("verdict", "1 for the present verdict on the candidate.");
    for outcome in [Outcome::Pending, Outcome::Pass, Outcome::Fail] {
        let labels = [("outcome", &*outcome.to_string())];
        outcomes.set(&labels, outcome == verdict.outcome);
    }
    for (side, figures) in [
        ("candidate", &verdict.candidate),
        ("baseline", &verdict.baseline),
    ] {
        let labels = [("side", side)];
        page.gauge("verdict_requests", "Attempts that the verdict rests on.")
            .set(&labels, figures.requests);
        page.gauge("verdict_error_ratio", "The share of them that failed.")
            .set(&labels, figures.error_rate);
        page.gauge("verdict_p99_seconds", "Their 99th percentile of latency.")
            .set_some(&labels, figures.p99_ms.map(|p99| p99 / 1000.0));
    }
    page.gauge("budget_error_ratio", "The plan's limit on errors.")
        .set_some(&[], budget.error_rate);
    page.gauge("budget_p99_seconds", "The plan's limit on latency.")
        .set_some(&[], budget.p99);
}
