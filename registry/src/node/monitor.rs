//! The registry's part of `/metrics` and `/healthz`.

use std::sync::Arc;

use prometheus::proto::MetricFamily;

use super::state::{Duty, NodeState};
use crate::metrics;

/// Reads a node's metrics and health from any task. It is cheap to clone.
#[derive(Clone)]
pub struct Monitor(pub(super) Arc<NodeState>);

impl Monitor {
    /// The reason why the node is not healthy, if it is not.
    pub fn failure(&self) -> Option<String> {
        self.0.failure.lock().clone()
    }

    pub async fn gather(&self) -> Vec<MetricFamily> {
        match &*self.0.duty.load_full() {
            Duty::Leading(leadership) if !self.0.lease_has_ended() => {
                metrics::gather(Some(&leadership.leader), true).await
            }
            duty => metrics::gather(None, matches!(duty, Duty::Following { .. })).await,
        }
    }
}
