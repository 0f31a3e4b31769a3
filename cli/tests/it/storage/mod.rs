//! Losing nodes, stores and links, and getting them back.

mod backup;
mod cluster;
mod damage;
mod format;
mod outage;
mod scale;
mod shared_etcd;

use quorate_bench::{CONFIG, Fleet, SdkApp};
use serde_json::Value;

/// Two instances on which generation 1 is active.
async fn running(fleet: &Fleet) -> [SdkApp; 2] {
    let apps = ["a", "b"].map(|zone| fleet.sdk_app(&format!("web-{zone}"), zone));
    fleet.registered(2).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    apps
}

/// The generation that each receipt made active, oldest first.
async fn pointer_moves(fleet: &Fleet) -> Vec<u64> {
    let path = format!("/v1/configs/{CONFIG}/receipts");
    let receipts = fleet
        .cli
        .read_when(&path, "receipts", Value::is_array)
        .await;
    let receipts = receipts.as_array().unwrap().iter().rev();
    receipts
        .map(|receipt| receipt["to"].as_u64().unwrap())
        .collect()
}
