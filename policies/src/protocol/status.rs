//! A config as operators see it: the pointer, the rollout and what blocks it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    protocol::{FleetExits, InstanceStatus, Profile},
    rollouts::{Plan, Policy, QuorumReport, Stage, Verdict},
    values::{
        BootId, ConfigName, Digest, Generation, InstanceName, MembershipEpoch, Revision,
        RolloutEpoch, RouterName, Span, Timestamp, Weight, Zone,
    },
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Status {
    pub config: ConfigName,
    /// The revision of the last decision about this config's pointer or rollout.
    pub revision: Revision,
    pub active: Option<ActiveStatus>,
    /// The running rollout, or else the last one.
    pub rollout: Option<RolloutStatus>,
    pub membership_epoch: MembershipEpoch,
    pub rollout_epoch: RolloutEpoch,
    /// Why the config is frozen, if it is. It then stays as it is until an operator confirms,
    /// aborts or rolls back.
    pub frozen: Option<String>,
    /// Generations whose files are kept.
    pub retained: Vec<Generation>,
    pub default_plan: Option<Plan>,
    #[serde(default)]
    pub policy: Option<Policy>,
    #[serde(default)]
    pub lock: Option<Lock>,
    /// How many instances are live.
    #[serde(default)]
    pub live: u64,
    /// Live instances, counted by zone, generation and state.
    pub fleet: Vec<FleetCount>,
    /// How many instances have let their lease run out.
    pub silent: u64,
    /// How many live instances have only a command's exit code as proof that they switched.
    pub proof_by_exit_code: u64,
    /// The commonest warnings of live instances.
    #[serde(default)]
    pub warnings: Vec<Warning>,
    /// The first few live instances that do not hold the active generation healthily, and why.
    pub troubled: Vec<Concern>,
    /// For each generation whose application has exited unasked on a live instance, how often.
    #[serde(default)]
    pub exits: Vec<FleetExits>,
    /// How far instances are with starting the active generation.
    #[serde(default)]
    pub starts: Starts,
    pub routers: Vec<RouterStatus>,
    /// Every live router routes by the present pointer and weight.
    pub routers_applied: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ActiveStatus {
    pub generation: Generation,
    pub digest: Digest,
    pub since: Timestamp,
    pub receipt: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FleetCount {
    pub zone: Zone,
    pub generation: Generation,
    pub state: String,
    pub instances: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RouterStatus {
    pub name: RouterName,
    pub applied: bool,
    /// Another process routes the config under the same name, and is listed too.
    #[serde(default)]
    pub shares_name: bool,
    pub last_heard: Option<Span>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RolloutStatus {
    pub generation: Generation,
    pub digest: Digest,
    pub state: RolloutState,
    /// Why the rollout paused or ended.
    pub reason: Option<String>,
    pub started_at: Timestamp,
    pub stages: Vec<Stage>,
    /// The index in `stages` of the stage that the rollout is in, if any.
    pub stage: Option<usize>,
    pub requested_weight: Weight,
    pub effective_weight: Weight,
    /// Why the effective weight differs from the requested one.
    pub weight_reason: Option<String>,
    /// What is left of the bake or the guard.
    pub remaining: Option<Span>,
    pub deadline_in: Option<Span>,
    /// About how long it will take to promote, if that depends on no person and traffic comes.
    #[serde(default)]
    pub estimate: Option<Span>,
    /// It takes all traffic as fast as instances apply it, and only the pointer waits.
    #[serde(default)]
    pub urgent: bool,
    /// Set if the release needs a second token's approval.
    #[serde(default)]
    pub approval: Option<Approval>,
    /// The quorum over the whole membership, as promotion counts it. For a rollout that has ended,
    /// it is the last count.
    pub quorum: QuorumReport,
    pub verdict: Verdict,
    /// What stands between the rollout and its next step; for a failed one, what stopped it.
    pub blockers: Vec<Blocker>,
    /// Unset for a rollout that ended under a version which did not record it.
    pub step: Option<super::RolloutStep>,
    /// Unset until a router has reported an attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Box<crate::rollouts::Comparison>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum RolloutState {
    Shadow,
    Canary,
    /// Past its stages: everyone applies the candidate, and the pointer waits for evidence.
    AwaitingQuorum,
    Paused,
    /// The store did not say whether the promotion landed. The registry is finding out.
    PromotionUnknown,
    /// The generation is active, and a breach of its budgets can still roll it back.
    Guard,
    Complete,
    /// An operator or a controller ended it.
    Aborted,
    /// The promoter ended it for a breach, for rejections or for missing its deadline.
    Failed,
    Superseded,
    RolledBack,
}

impl RolloutState {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn has_ended(self) -> bool {
        use RolloutState::{Aborted, Complete, Failed, RolledBack, Superseded};
        matches!(self, Complete | Aborted | Failed | Superseded | RolledBack)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Blocker {
    pub code: BlockerCode,
    pub message: String,
    pub have: u64,
    pub need: u64,
    /// The first few instances concerned.
    pub instances: Vec<Concern>,
    /// How many more instances are concerned than those listed.
    pub more: u64,
    /// The least harmful command that would clear it, where one can.
    pub remedy: Option<String>,
    /// What to try before that command, in words.
    #[serde(default)]
    pub try_first: Option<String>,
    /// It is part of a healthy rollout and clears by itself.
    #[serde(default)]
    pub progress: bool,
}

impl Blocker {
    /// What to do about it, the least harmful way first.
    pub fn advice(&self) -> Option<String> {
        let ways = [self.try_first.as_deref(), self.remedy.as_deref()];
        let ways = Vec::from_iter(ways.into_iter().flatten());
        (!ways.is_empty()).then(|| ways.join(", or "))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum BlockerCode {
    AwaitingApproval,
    Locked,
    TooFewInstances,
    ZoneBelowThreshold,
    RoleBelowThreshold,
    WeightBelowThreshold,
    ManualStage,
    Converting,
    Baking,
    Paused,
    /// The promoter paused the rollout for a breach or for missing its deadline.
    Breached,
    ReportsMissing,
    SampleTooSmall,
    /// The deadline passed with nothing missing but requests, so the rollout paused.
    TooLittleTraffic,
    VerdictPending,
    GateWithoutData,
    GateOutOfBounds,
    DependencyNotActive,
    Frozen,
    StoreUnavailable,
}

/// How far the instances that stop their predecessor are with starting the active generation.
/// `quorate rollback` waits on this.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Starts {
    /// How many live instances are still starting it.
    pub pending: u64,
    /// How many have given up on it, for now.
    pub failed: u64,
    /// The first few of those that have given up.
    pub failures: Vec<Concern>,
    /// Whether the shares of traffic take account of every report so far.
    pub is_weighed: bool,
}

/// An instance that gives no evidence, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Concern {
    pub name: InstanceName,
    pub reason: crate::rollouts::NoEvidence,
    pub last_error: Option<String>,
}

/// Something that instances warn of, and how many of them do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Warning {
    pub message: String,
    pub instances: u64,
}

impl Warning {
    /// Counts the warnings in instances' statuses, and returns the ten commonest.
    pub fn tally<'a>(statuses: impl Iterator<Item = &'a InstanceStatus>) -> Vec<Self> {
        let mut counts = BTreeMap::<&str, u64>::new();
        for message in statuses.flat_map(|status| &status.warnings) {
            *counts.entry(message).or_default() += 1;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, instances)| std::cmp::Reverse(*instances));
        let warning = |(message, instances): (&str, u64)| Self {
            message: message.to_owned(),
            instances,
        };
        counts.into_iter().take(10).map(warning).collect()
    }
}

/// A change freeze.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Lock {
    pub by: String,
    pub reason: String,
    pub until: Timestamp,
}

impl std::fmt::Display for Lock {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { by, reason, until } = self;
        write!(f, "locked by {by} until {until} ({reason})")
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Approval {
    Awaited,
    Given { by: String, at: Timestamp },
}

/// One row of `quorate instances`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct InstanceView {
    pub name: InstanceName,
    pub boot: BootId,
    pub live: bool,
    /// It counts toward the running rollout's quorum.
    pub member: bool,
    pub last_heard: Option<Span>,
    pub profile: Profile,
    pub status: InstanceStatus,
}

crate::values::text::display_as_serialized!(RolloutState, BlockerCode);
