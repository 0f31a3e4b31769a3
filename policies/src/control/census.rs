//! What the dashboard, the metrics and history read beside a config's status.

use super::Control;
use crate::{
    protocol::{Census, InstanceView, Refusal},
    rollouts::Budget,
    values::{ConfigName, Generation, InstanceName, Timestamp},
};

impl Control {
    pub fn census(&self, name: &ConfigName) -> Result<Census, Refusal> {
        Ok(self.config(name)?.census())
    }

    pub fn instance(
        &self,
        config: &ConfigName,
        name: &InstanceName,
        now: Timestamp,
    ) -> Result<Option<InstanceView>, Refusal> {
        Ok(self.config(config)?.instance(name, &self.shared.at(now)))
    }

    pub fn is_revoked(&self, name: &ConfigName, generation: Generation) -> Result<bool, Refusal> {
        Ok(self.config(name)?.is_revoked(generation))
    }

    /// The budget of the running rollout, if there is one.
    pub fn budget(&self, name: &ConfigName) -> Result<Option<&Budget>, Refusal> {
        Ok(self.config(name)?.budget())
    }
}
