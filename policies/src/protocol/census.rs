//! A compact summary of a config's instances, for the dashboard and for metrics.

use serde::{Deserialize, Serialize};

use crate::{
    protocol::{InstanceStatus, Lifecycle, Presence},
    rollouts::NoEvidence,
    values::{Generation, InstanceName, Zone},
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Census {
    /// Sorted by zone. Every instance that has not left is in exactly one cohort.
    pub cohorts: Vec<Cohort>,
    pub attempts: AttemptCount,
}

/// The instances of one zone that are in the same condition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Cohort {
    pub zone: Zone,
    /// False once their leases have expired.
    pub live: bool,
    pub presence: Presence,
    /// Why live instances do not hold the active generation healthily.
    pub trouble: Option<NoEvidence>,
    pub generations: Vec<GenerationState>,
    pub instances: Vec<InstanceName>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GenerationState {
    pub generation: Generation,
    pub state: String,
    /// What is wrong with an applied generation, if anything: `wrong_digest` or `unhealthy`.
    pub fault: Option<NoEvidence>,
}

/// How many update attempts have ended in each way since the leader loaded its state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AttemptCount {
    pub applied: u64,
    pub rejected: u64,
}

impl AttemptCount {
    /// Counts the attempts that ended between two reports of one boot.
    #[cfg_attr(not(feature = "promoter"), expect(dead_code))]
    pub(crate) fn add(&mut self, before: &InstanceStatus, after: &InstanceStatus) {
        for status in &after.generations {
            let was = before.of(status.generation).map(|status| &status.state);
            match &status.state {
                // A rejection that differs from the last one comes from a new attempt.
                state @ Lifecycle::Rejected { .. } if was != Some(state) => self.rejected += 1,
                state if state.is_applied() && !was.is_some_and(Lifecycle::is_applied) => {
                    self.applied += 1;
                }
                _ => {}
            }
        }
    }
}
