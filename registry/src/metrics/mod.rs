//! The registry's Prometheus series.
//!
//! Gauges are written afresh from the leader's state at each scrape, so no series outlives its
//! generation, zone or blocker, and a follower has none.

mod config;
#[cfg(test)]
mod tests;

use std::time::Duration;

use config::Reading;
use prometheus::proto::MetricFamily;
use quorate_api::scrape::Scrape;

use crate::leader::Leader;

/// A leader that is stuck in a commit answers no reads. After this long the page goes out without
/// them, and says that the store is unavailable.
const PATIENCE: Duration = Duration::from_secs(3);

/// Reads the series. `leader` is given if this node leads, and `has_leader` says whether any does.
pub(crate) async fn gather(leader: Option<&Leader>, has_leader: bool) -> Vec<MetricFamily> {
    let mut page = Scrape::default();
    page.set(
        "registry_leader",
        "1 on the node that leads.",
        leader.is_some(),
    );
    let help = "1 while this node leads or follows a leader.";
    page.set("registry_has_leader", help, has_leader);
    let Some(leader) = leader else {
        return page.into_families();
    };
    let read = leader.read(|control, now| {
        let readings = control.configs();
        let readings = readings.map(|name| Reading::take(control, name, now));
        readings.collect::<Result<Vec<_>, _>>()
    });
    let readings = tokio::time::timeout(PATIENCE, read).await.ok();
    let readings = readings.and_then(Result::ok);
    let help = "1 while the leader can commit to its store.";
    page.set(
        "store_available",
        help,
        readings.is_some() && leader.counters.is_available(),
    );
    for reading in readings.iter().flatten() {
        leader.counters.start_at_zero(&reading.status.config);
        reading.write(&mut page);
    }
    let mut families = page.into_families();
    families.extend(leader.counters.gather());
    families
}
