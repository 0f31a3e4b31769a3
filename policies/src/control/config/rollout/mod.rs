//! The durable state of a running rollout.

mod transitions;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ledger::Content;
use crate::{
    protocol::{Approval, BlockerCode, Profile, RolloutState, Traffic},
    releases::Release,
    rollouts::{Expected, Membership, Plan, Preview, Stage},
    values::{Generation, InstanceName, Role, Selector, Span, Timestamp, Weight},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Rollout {
    /// The candidate, and the epochs that ACKs for it must carry.
    expected: Expected,
    plan: Plan,
    /// The plan stated no stages, so its weights are not limits that somebody chose.
    #[serde(default)]
    has_default_stages: bool,
    started_at: Timestamp,
    phase: Phase,
    pause: Option<Pause>,
    clock: Clock,
    /// The reading of `clock` at which the deadline passes.
    deadline: Span,
    /// A recent reading of `clock` up to which a promoter is known to have had figures.
    #[serde(default)]
    watched: Span,
    requested: Weight,
    /// When `requested` falls back to 0.
    expires_at: Option<Timestamp>,
    /// How long `requested` was set for, which `expires_at` cannot say if the wall clock was wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expires_after: Option<Span>,
    effective: Weight,
    /// The candidate has taken live traffic.
    live: bool,
    /// An operator has waived the minimum sample.
    waived: bool,
    /// Each role's traffic weight at its greatest in this membership epoch, so that losing
    /// instances never makes the candidate's holders look like a larger share.
    capacity: BTreeMap<Role, u64>,
    /// Instances that an operator took out of the membership. They are never admitted again.
    retired: BTreeSet<InstanceName>,
    /// Unset in a rollout that a store of an earlier version holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    publication: Option<Publication>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_urgent: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    approval: Option<Approval>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    previews: Vec<Preview>,
    /// The blockers that people have been told of in the present phase.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    announced: Vec<BlockerCode>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Publication {
    pub by: String,
    pub message: Option<String>,
}

/// What a publish settles about a rollout, beyond its release.
pub(super) struct Start {
    pub content: Content,
    pub membership: Membership,
    pub has_default_stages: bool,
    pub needs_approval: bool,
    /// What the audit log adds to the words "published generation 7".
    pub remarks: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    /// Waits for enough instances and for the configs that it depends on.
    Pending,
    Stage {
        index: usize,
        /// The reading of the clock when the stage's instances were ready.
        baking_since: Option<Span>,
        advanced: bool,
    },
    /// Everyone applies the candidate, and the pointer waits for evidence.
    Quorum,
    Guard {
        /// The reading of the clock at which the guard has passed.
        until: Span,
        /// What the predecessor's traffic looked like.
        baseline: Traffic,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Pause {
    pub reason: String,
    /// The promoter paused it for a breach, so resuming starts the verdict and the deadline afresh.
    pub after_breach: bool,
    /// The promoter paused it at the deadline, when nothing was missing but requests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_traffic: bool,
}

/// The clock that times the deadline, bakes and the guard. It stands still while the rollout waits
/// for a person or a controller.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Clock {
    spent: Span,
    running_since: Option<Timestamp>,
}

impl Clock {
    fn read(self, now: Timestamp) -> Span {
        self.spent + self.running_since.map_or(Span::ZERO, |since| now - since)
    }

    fn run(&mut self, running: bool, now: Timestamp) {
        if running != self.running_since.is_some() {
            self.spent = self.read(now);
            self.running_since = running.then_some(now);
        }
    }
}

/// The instances that the candidate has reached so far.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Reach {
    pub target: Selector,
    selectors: Vec<Selector>,
}

impl Reach {
    /// The instances that the candidate has reached once these stages have begun.
    pub fn of(target: &Selector, stages: &[Stage]) -> Self {
        let applying = stages.iter().filter(|stage| !stage.shadow);
        Self {
            target: target.clone(),
            selectors: applying.map(|stage| stage.select.clone()).collect(),
        }
    }

    /// Which stage first selected the instance, if any did.
    pub fn rank(&self, profile: &Profile) -> Option<usize> {
        let rank = self.selectors.iter().position(|one| profile.matches(one));
        rank.filter(|_| profile.matches(&self.target))
    }

    /// The selectors of the stages so far that name the instance's zone, role or labels.
    pub fn naming<'a>(&'a self, profile: &'a Profile) -> impl Iterator<Item = &'a Selector> {
        let selectors = self.selectors.iter();
        selectors.filter(|selector| !selector.is_empty() && profile.matches(selector))
    }
}

impl Rollout {
    pub fn new(expected: Expected, release: &Release, start: &Start) -> Self {
        Self {
            expected,
            deadline: release.plan.deadline,
            plan: release.plan.clone(),
            has_default_stages: start.has_default_stages,
            started_at: release.published_at,
            publication: Some(Publication {
                by: release.published_by.clone(),
                message: release.message.clone(),
            }),
            is_urgent: release.urgent,
            approval: start.needs_approval.then_some(Approval::Awaited),
            previews: Vec::new(),
            announced: Vec::new(),
            phase: Phase::Pending,
            pause: None,
            clock: Clock::default(),
            watched: Span::ZERO,
            requested: Weight::ZERO,
            expires_at: None,
            expires_after: None,
            effective: Weight::ZERO,
            live: false,
            waived: false,
            capacity: BTreeMap::new(),
            retired: BTreeSet::new(),
        }
    }

    pub fn expected(&self) -> &Expected {
        &self.expected
    }

    pub fn generation(&self) -> Generation {
        self.expected.generation
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn has_default_stages(&self) -> bool {
        self.has_default_stages
    }

    pub fn started_at(&self) -> Timestamp {
        self.started_at
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    pub fn paused(&self) -> Option<&Pause> {
        self.pause.as_ref()
    }

    pub fn requested(&self) -> Weight {
        self.requested
    }

    pub fn effective(&self) -> Weight {
        self.effective
    }

    pub fn has_taken_traffic(&self) -> bool {
        self.live
    }

    pub fn is_waived(&self) -> bool {
        self.waived
    }

    pub fn capacity(&self) -> &BTreeMap<Role, u64> {
        &self.capacity
    }

    pub fn has_retired(&self, name: &InstanceName) -> bool {
        self.retired.contains(name)
    }

    pub fn publication(&self) -> Option<&Publication> {
        self.publication.as_ref()
    }

    pub fn is_urgent(&self) -> bool {
        self.is_urgent
    }

    pub fn approval(&self) -> Option<&Approval> {
        self.approval.as_ref()
    }

    pub fn awaits_approval(&self) -> bool {
        self.approval == Some(Approval::Awaited)
    }

    pub fn previews(&self) -> &[Preview] {
        &self.previews
    }

    pub fn has_announced(&self, code: BlockerCode) -> bool {
        self.announced.contains(&code)
    }

    /// The stages that have begun.
    pub fn stages_begun(&self) -> &[Stage] {
        match self.phase {
            Phase::Pending => &[],
            Phase::Stage { index, .. } => self.plan.stages().get(..=index).unwrap_or_default(),
            Phase::Quorum | Phase::Guard { .. } => self.plan.stages(),
        }
    }

    /// How long the candidate has left to be promoted. Unset once it has been, and if it is urgent.
    pub fn deadline_in(&self, now: Timestamp) -> Option<Span> {
        (!self.is_promoted() && !self.is_urgent).then(|| self.deadline - self.clock.read(now))
    }

    /// Whether its deadline has passed.
    pub fn is_late(&self, now: Timestamp) -> bool {
        self.deadline_in(now) == Some(Span::ZERO)
    }

    pub fn is_promoted(&self) -> bool {
        matches!(self.phase, Phase::Guard { .. })
    }

    pub fn stage(&self) -> Option<&Stage> {
        match self.phase {
            Phase::Stage { index, .. } => self.plan.stages().get(index),
            _ => None,
        }
    }

    pub fn is_manual(&self) -> bool {
        self.stage().is_some_and(|stage| stage.manual)
    }

    /// Whether the candidate has yet to be applied anywhere.
    pub fn is_shadow(&self) -> bool {
        self.phase == Phase::Pending || self.stage().is_some_and(|stage| stage.shadow)
    }

    pub fn reach(&self) -> Reach {
        let target = &self.plan.target;
        match self.phase {
            Phase::Quorum | Phase::Guard { .. } => Reach::of(target, &[Stage::default()]),
            _ => Reach::of(target, self.stages_begun()),
        }
    }

    /// What is left of the bake or the guard, once it has begun.
    pub fn remaining(&self, now: Timestamp) -> Option<Span> {
        let end = match &self.phase {
            Phase::Stage { baking_since, .. } => (*baking_since)? + self.stage()?.bake,
            Phase::Guard { until, .. } => *until,
            Phase::Pending | Phase::Quorum => return None,
        };
        Some(end - self.clock.read(now))
    }

    pub fn state(&self) -> RolloutState {
        match self.phase {
            _ if self.pause.is_some() => RolloutState::Paused,
            Phase::Pending | Phase::Quorum => RolloutState::AwaitingQuorum,
            Phase::Stage { .. } if self.is_shadow() => RolloutState::Shadow,
            Phase::Stage { .. } => RolloutState::Canary,
            Phase::Guard { .. } => RolloutState::Guard,
        }
    }
}
