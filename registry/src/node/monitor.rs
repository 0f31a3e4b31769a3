//! The registry's part of the `/metrics` page.

use std::sync::Arc;

use prometheus::proto::MetricFamily;

use super::state::{Duty, NodeState};
use crate::metrics;

/// Reads a node's metrics from any task. It is cheap to clone.
#[derive(Clone)]
pub struct Scraper(pub(super) Arc<NodeState>);

impl Scraper {
    pub async fn gather(&self) -> Vec<MetricFamily> {
        match &*self.0.duty.load_full() {
            Duty::Leading(leadership) if !self.0.lease_has_ended() => {
                metrics::gather(Some(&leadership.leader), true).await
            }
            duty => metrics::gather(None, matches!(duty, Duty::Following { .. })).await,
        }
    }
}
