//! How a release is rolled out: its stages, thresholds, budgets and deadline.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Allowance, Audience, Membership};
use crate::{
    protocol::Refusal,
    values::{Selector, Span, Weight},
};

pub(crate) const MAX_STAGES: usize = 50;
const MAX_GATES: usize = 16;
/// Below this, a bundle that most instances reject could be promoted.
const LEAST_THRESHOLD: Weight = Weight::percent(50);
const MAX_ALLOWANCES: usize = 100;

/// A plan file. Every key is optional and unknown keys are refused.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    /// How long the rollout may take to promote. Pauses and manual stages stop this clock.
    pub deadline: Span,
    /// How long budgets stay armed after promotion.
    pub guard: Span,
    pub on_breach: OnBreach,
    /// The instances that take part. The others load the generation once it is active.
    pub target: Selector,
    pub quorum: QuorumPolicy,
    pub budget: Budget,
    /// Absent: shadow, the internal ring, then zone by zone. Empty: promote on quorum alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Vec<Stage>>,
    /// How long each stage bakes when `stage` is absent.
    pub bake: Span,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gate: Vec<Gate>,
    /// Answers that the release changes on purpose.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub may_change: Vec<Allowance>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            deadline: Span::from_secs(3600),
            guard: Span::from_secs(60),
            on_breach: OnBreach::Rollback,
            target: Selector::default(),
            quorum: QuorumPolicy::default(),
            budget: Budget::default(),
            stage: None,
            bake: Span::from_secs(30),
            gate: Vec::new(),
            may_change: Vec::new(),
        }
    }
}

impl Plan {
    /// The stages of a release's plan, where the default ones are already written out.
    pub fn stages(&self) -> &[Stage] {
        self.stage.as_deref().unwrap_or_default()
    }

    /// Whether a candidate is judged on live traffic before it is promoted.
    pub(crate) fn is_canaried(&self, membership: &Membership) -> bool {
        !self.stages().is_empty() && membership.takes_traffic()
    }

    /// How many requests the pointer waits for.
    pub(crate) fn sample_size(&self, membership: &Membership) -> u64 {
        match self.is_canaried(membership) {
            true => self.budget.min_requests,
            false => 0,
        }
    }

    /// Refuses what is wrong with the plan whatever the fleet.
    pub fn check(&self) -> Result<(), Refusal> {
        let invalid =
            |fault: String| Err(Refusal::Invalid(format!("the plan is invalid: {fault}")));
        if self.stages().len() > MAX_STAGES || self.gate.len() > MAX_GATES {
            return invalid(format!(
                "it may have at most {MAX_STAGES} stages and {MAX_GATES} gates"
            ));
        }
        let (zone, role, weight) = (self.quorum.zone, self.quorum.role, self.quorum.weight);
        for (key, stated) in [("zone", zone), ("role", role), ("weight", weight)] {
            if let Some(stated) = stated.filter(|stated| *stated < LEAST_THRESHOLD) {
                return invalid(format!(
                    "quorum.{key} is {stated}: a threshold must be {LEAST_THRESHOLD} or more"
                ));
            }
        }
        if self.may_change.len() > MAX_ALLOWANCES {
            return invalid(format!(
                "it may state at most {MAX_ALLOWANCES} intended changes"
            ));
        }
        let mut is_applied = false;
        for (number, stage) in (1..).zip(self.stages()) {
            if stage.shadow
                && (is_applied || stage.weight > Weight::ZERO || !stage.select.is_empty())
            {
                return invalid(format!(
                    "shadow stage {number} must come first and have no weight or select"
                ));
            }
            if stage.shadow && stage.audience.is_some() {
                return invalid(format!("shadow stage {number} cannot have an audience"));
            } else if let Some(Err(fault)) = stage.audience.as_ref().map(Audience::check) {
                return invalid(format!("the audience of stage {number} {fault}"));
            }
            is_applied |= !stage.shadow;
        }
        let mut names = BTreeSet::new();
        for Gate { name, min, max, .. } in &self.gate {
            if !names.insert(name) {
                return invalid(format!("two gates are named {name:?}"));
            }
            let (least, most) = (min.unwrap_or(f64::MIN), max.unwrap_or(f64::MAX));
            if min.or(*max).is_none() || !(least.is_finite() && most.is_finite() && least <= most) {
                return invalid(format!(
                    "gate {name:?} needs a min, a max, or both with min below max"
                ));
            }
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnBreach {
    Rollback,
    Pause,
}

/// A stated threshold is exact and rounds up. Unset, it is 80%, and one missing member of a group
/// of two or more does not block.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct QuorumPolicy {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Weight>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Weight>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<Weight>,
    /// How long an instance must stay healthy on a generation before it acknowledges it.
    pub health_window: Span,
    /// How many instances a config's first release waits for.
    pub min_instances: u32,
    /// How long a group waits for newcomers to replace departed members before it shrinks.
    pub settle: Span,
    /// Retires members whose lease expired this long ago. Unset, only an operator does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retire_silent_after: Option<Span>,
}

impl Default for QuorumPolicy {
    fn default() -> Self {
        Self {
            zone: None,
            role: None,
            weight: None,
            health_window: Span::from_secs(3),
            min_instances: 1,
            settle: Span::from_secs(30),
            retire_silent_after: None,
        }
    }
}

/// Absolute limits. The comparison with the active generation applies with or without them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_rate: Option<Weight>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99: Option<Span>,
    /// The pointer waits until the candidate has served this many requests.
    pub min_requests: u64,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            error_rate: None,
            p99: None,
            min_requests: 100,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Stage {
    /// Instances that apply the candidate, beside those of earlier stages.
    pub select: Selector,
    pub weight: Weight,
    pub bake: Span,
    /// Stays, taking `quorate weight`, until `quorate advance`.
    pub manual: bool,
    /// Everyone downloads and validates the candidate; nobody applies it.
    pub shadow: bool,
    /// Requests that get the candidate from this stage on, whatever the weight.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<Audience>,
}

impl std::fmt::Display for Stage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.audience {
            _ if self.shadow => f.write_str("shadow"),
            Some(audience) => write!(f, "{audience} and {} on {}", self.weight, self.select),
            None => write!(f, "{} on {}", self.weight, self.select),
        }
    }
}

/// A business metric that must stay within bounds. No data holds the rollout.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Gate {
    pub name: String,
    /// PromQL that yields one number. `$config`, `$candidate` and `$predecessor` are filled in.
    pub prometheus: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
    /// How long the metric must stay out of bounds to be a breach.
    #[serde(
        rename = "for",
        default = "several_scrapes",
        skip_serializing_if = "is_several_scrapes"
    )]
    pub lasting: Span,
}

fn is_several_scrapes(span: &Span) -> bool {
    *span == several_scrapes()
}

/// Prometheus scrapes every 15 s to 60 s, and repeats one sample to every query in between.
fn several_scrapes() -> Span {
    Span::from_secs(150)
}
