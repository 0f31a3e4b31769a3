//! Rollouts that run themselves, and those that a controller drives.

mod controllers;
pub mod findings;
mod gates;
mod judging;
mod replacement;
mod weights;

use quorate_bench::{Fleet, SdkApp};
use serde_json::Value;

use crate::QUORATE;

/// One side-by-side instance in each of three zones, with generation 1 active.
async fn three_zones(flags: &[&str]) -> ([SdkApp; 3], Fleet) {
    let fleet = Fleet::start(QUORATE, flags).await;
    let apps = ["a", "b", "c"].map(|zone| fleet.sdk_app(&format!("web-{zone}"), zone));
    fleet.registered(3).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    (apps, fleet)
}

/// Waits until every router routes by an effective weight of `weight`.
async fn weighs(fleet: &Fleet, weight: &str) -> Value {
    let holds = |status: &Value| {
        status["rollout"]["effective_weight"] == weight && status["routers_applied"] == true
    };
    fleet
        .status_when(&format!("a weight of {weight}"), holds)
        .await
}

/// Waits for a blocker with `code` whose message has `text`.
async fn blocked(fleet: &Fleet, code: &str, text: &str) -> Value {
    let is_it = |blocker: &Value| {
        blocker["code"] == code && blocker["message"].as_str().unwrap().contains(text)
    };
    let holds = |status: &Value| {
        status["rollout"]["blockers"]
            .as_array()
            .unwrap()
            .iter()
            .any(is_it)
    };
    fleet.status_when(&format!("{code}: {text}"), holds).await
}
