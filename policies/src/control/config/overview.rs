//! Answers the dashboard's questions about one config that its status leaves open.

use super::{Config, quorum_count::CONCERNS_SHOWN};
use crate::{
    control::env::Env,
    protocol::{Overview, Refusal},
    values::Generation,
};

impl Config {
    /// `wanted` is in lower case. If it is empty, no instance is found.
    pub fn overview(&self, wanted: &str, env: &Env) -> Overview {
        let mut status = self.status(env);
        if let Some(rollout) = &mut status.rollout {
            rollout.comparison = None;
        }
        let searched = self.roster.iter().take_while(|_| !wanted.is_empty());
        let found = searched
            .filter(|(name, one)| !one.has_left() && name.as_str().to_lowercase().contains(wanted))
            .map(|(name, _)| name.clone());
        let found = found.take(CONCERNS_SHOWN).collect();
        Overview { status, found }
    }

    /// The generation that a rollback would return to.
    pub fn way_back(&self) -> Result<Generation, Refusal> {
        Ok(self.rollback_target(None)?.generation)
    }
}
