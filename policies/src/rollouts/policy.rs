//! What an admin requires of every release of a config.

use std::{collections::BTreeSet, fmt::Display};

use serde::{Deserialize, Serialize};

use super::{OnBreach, Plan, Stage, quorum::DEFAULT_THRESHOLD};
use crate::{
    protocol::Refusal,
    values::{Span, TokenName, Weight},
};

const MAX_TOKENS: usize = 100;

/// A policy file. Every key is optional and unknown keys are refused.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// A release waits until a token other than its publisher's approves it.
    pub approval: bool,
    /// If any are named, only these tokens and admins may approve.
    pub approvers: BTreeSet<TokenName>,
    /// The tokens that may publish urgently, besides admins.
    pub urgent: BTreeSet<TokenName>,
    /// A release's plan may only be stricter. Its `may_change` is the most that one may declare.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub least_plan: Option<Plan>,
}

impl Policy {
    pub fn check(&self) -> Result<(), Refusal> {
        let fault = if self.approvers.len().max(self.urgent.len()) > MAX_TOKENS {
            "each of its lists may name at most 100 tokens"
        } else if !self.approval && !self.approvers.is_empty() {
            "it names approvers, so it needs approval = true"
        } else {
            return self.least_plan.as_ref().map_or(Ok(()), Plan::check);
        };
        Err(Refusal::Invalid(format!("the policy is invalid: {fault}")))
    }
}

impl Plan {
    /// Lists what must change for this plan to be as strict as `least`. Both must have their
    /// default stages written out.
    pub fn laxer_than(&self, least: &Self) -> Vec<String> {
        let quorum = [&self.quorum, &least.quorum];
        let budget = [&self.budget, &least.budget];
        let faults = [
            at_least("guard", [self.guard, least.guard]),
            at_least("quorum.health_window", quorum.map(|one| one.health_window)),
            at_least("quorum.min_instances", quorum.map(|one| one.min_instances)),
            at_least("quorum.settle", quorum.map(|one| one.settle)),
            threshold("quorum.zone", quorum.map(|one| one.zone)),
            threshold("quorum.role", quorum.map(|one| one.role)),
            threshold("quorum.weight", quorum.map(|one| one.weight)),
            retirement(quorum.map(|one| one.retire_silent_after)),
            at_least("budget.min_requests", budget.map(|one| one.min_requests)),
            at_most("budget.error_rate", budget.map(|one| one.error_rate)),
            at_most("budget.p99", budget.map(|one| one.p99)),
            (least.on_breach == OnBreach::Rollback && self.on_breach != least.on_breach)
                .then(|| "on_breach must be rollback".to_owned()),
            (!self.target.is_empty() && self.target != least.target)
                .then(|| format!("target must be {}", least.target)),
            missing_stage(self.stages(), least.stages()),
        ];
        let mut faults = Vec::from_iter(faults.into_iter().flatten());
        let gates = least.gate.iter().filter(|gate| !self.gate.contains(gate));
        faults.extend(gates.map(|gate| format!("it must keep gate {:?} as it is", gate.name)));
        for change in &self.may_change {
            if !least.may_change.iter().any(|limit| change.is_within(limit)) {
                faults.push(format!("it may not declare the change '{change}'"));
            }
        }
        faults
    }
}

fn at_least<T: PartialOrd + Display>(key: &str, [stated, least]: [T; 2]) -> Option<String> {
    (stated < least).then(|| format!("{key} must be {least} or more"))
}

fn at_most<T: PartialOrd + Display>(key: &str, [stated, most]: [Option<T>; 2]) -> Option<String> {
    let most = most?;
    stated
        .is_none_or(|stated| stated > most)
        .then(|| format!("{key} must be {most} or less"))
}

/// An unset threshold forgives one missing member, so it is laxer than any stated one can be.
fn threshold(key: &str, [stated, least]: [Option<Weight>; 2]) -> Option<String> {
    let stated = stated.or(least.map(|_| Weight::ZERO))?;
    at_least(key, [stated, least.unwrap_or(DEFAULT_THRESHOLD)])
}

fn retirement([stated, least]: [Option<Span>; 2]) -> Option<String> {
    let key = "quorum.retire_silent_after";
    match least {
        Some(least) => at_least(key, [stated?, least]),
        None => stated.map(|_| format!("{key} must stay unset")),
    }
}

/// The `required` stages must come in their order, and no stage before one of them may expose more
/// than that one does. A lower weight does not stand in for one, since it would test less.
fn missing_stage(stages: &[Stage], required: &[Stage]) -> Option<String> {
    let mut required = (1..).zip(required).peekable();
    for stage in stages {
        let &(_, next) = required.peek()?;
        if !exposes_no_more(stage, next) {
            break;
        }
        // Only its bake may differ, by being longer.
        let mut shortened = stage.clone();
        shortened.bake = stage.bake.min(next.bake);
        required.next_if(|_| shortened == *next);
    }
    let (number, stage) = required.next()?;
    let lasts = match stage.manual {
        true => "manual".to_owned(),
        false => format!("baking {}", stage.bake),
    };
    Some(format!(
        "it must keep stage {number} ({stage}, {lasts}) as it is but for a longer bake, and no stage before that may be wider, be manual or have an audience"
    ))
}

fn exposes_no_more(stage: &Stage, limit: &Stage) -> bool {
    let mut labels = limit.select.0.iter();
    stage.shadow
        || !limit.shadow
            && stage.weight <= limit.weight
            // A manual stage takes any weight.
            && (limit.manual || !stage.manual)
            && (stage.audience.is_none() || stage.audience == limit.audience)
            && labels.all(|(key, value)| stage.select.0.get(key) == Some(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "{ weight = '5%', bake = '1m', select.zone = 'a' }";
    const SECOND: &str = "{ weight = '50%', bake = '1m' }";

    fn faults(keys: &str, stages: &[&str]) -> String {
        let plan = |keys: &str, stages: &[&str]| {
            toml::from_str::<Plan>(&format!("{keys}\nstage = [{}]", stages.join(","))).unwrap()
        };
        let least = plan("may_change = ['/legacy/**=404']", &[FIRST, SECOND]);
        plan(keys, stages).laxer_than(&least).join("; ")
    }

    #[test]
    fn a_stricter_plan_passes() {
        let longer = "{ weight = '5%', bake = '5m', select.zone = 'a' }";
        let stages = [
            "{ shadow = true }",
            longer,
            "{ weight = '20%' }",
            SECOND,
            "{ manual = true }",
        ];
        let keys = "guard = '1h'\nquorum.zone = '100%'\nmay_change = ['GET /legacy/*/a=404']";
        assert_eq!(faults(keys, &stages), "");
    }

    #[test]
    fn each_way_around_the_least_plan_is_named() {
        for (keys, fault) in [
            ("guard = '0s'", "guard must be 1m or more"),
            ("on_breach = 'pause'", "on_breach"),
            ("target.zone = 'a'", "target must be all"),
            ("quorum.zone = '50%'", "quorum.zone must be 80%"),
            ("quorum.retire_silent_after = '1s'", "must stay unset"),
            ("budget.min_requests = 0", "budget.min_requests"),
            ("may_change = ['/**=404']", "may not declare"),
            ("may_change = ['/legacy/**=500']", "may not declare"),
        ] {
            assert!(faults(keys, &[FIRST, SECOND]).contains(fault), "{keys}");
        }
        for early in [
            "{ weight = '100%', select.zone = 'a' }",
            "{ manual = true, select.zone = 'a' }",
            "{ audience.header = 'host', select.zone = 'a' }",
            "{ weight = '1%' }",
        ] {
            assert!(
                faults("", &[early, FIRST, SECOND]).contains("stage 1"),
                "{early}"
            );
        }
        assert!(faults("", &[FIRST, "{ weight = '50%' }"]).contains("stage 2"));
        assert!(faults("", &[FIRST, "{ bake = '1m' }"]).contains("stage 2"));
    }
}
