//! A node's share of `/metrics`.

use std::sync::Arc;

use prometheus::proto::MetricFamily;

use super::{Duty, Node, Shared};
use crate::metrics;

/// Cheap to clone.
#[derive(Clone)]
pub struct Scraper(Arc<Shared>);

impl Node {
    pub fn scraper(&self) -> Scraper {
        Scraper(self.shared.clone())
    }
}

impl Scraper {
    pub async fn gather(&self) -> Vec<MetricFamily> {
        match &*self.0.duty.load_full() {
            Duty::Leading(term) if !self.0.lease_has_ended() => {
                metrics::gather(Some(&term.leader), true).await
            }
            duty => metrics::gather(None, matches!(duty, Duty::Following { .. })).await,
        }
    }
}
