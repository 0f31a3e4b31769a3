//! Answers the dashboard's questions that concern several configs.

use super::Control;
use crate::{
    protocol::{Overview, Refusal, RollbackPreview},
    values::{ConfigName, Timestamp},
};

impl Control {
    /// Each config that `is_seen`, with its instances whose names contain `wanted`.
    pub fn overview(
        &self,
        is_seen: impl Fn(&ConfigName) -> bool,
        wanted: &str,
        now: Timestamp,
    ) -> Vec<Overview> {
        let (wanted, env) = (wanted.to_lowercase(), self.shared.at(now));
        let seen = self.existing().filter(|(name, _)| is_seen(name));
        seen.map(|(_, one)| one.overview(&wanted, &env)).collect()
    }

    pub fn preview_rollback(&self, name: &ConfigName) -> Result<RollbackPreview, Refusal> {
        Ok(match self.config(name)?.way_back() {
            Ok(to) => RollbackPreview::Possible {
                to,
                warnings: self.broken_dependencies(name, to),
            },
            Err(refusal) => RollbackPreview::Refused {
                reason: refusal.to_string(),
            },
        })
    }
}
