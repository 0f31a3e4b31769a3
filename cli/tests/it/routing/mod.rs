//! Which generation and which instance a request reaches, and what the router tells of it.

mod balancing;
mod breaker;
mod dead;
mod exporting;
mod feed;
mod generations;
mod observing;
mod opinions;

use quorate_bench::{CONFIG, Fleet, MANUAL_PLAN, Puppet};
use serde_json::{Value, json};

use crate::proxy::raw::{Link, Message, Origin};

/// An instance that acknowledges everything, and sends its requests to `origin`.
fn holder(fleet: &Fleet, name: &str, origin: &Origin, mut profile: Value) -> Puppet {
    profile["address"] = json!(origin.address);
    Puppet::start(&fleet.cli, name, profile)
}

/// Activates generation 1 once `count` instances have registered, and waits for all to hold it.
async fn first_release(fleet: &Fleet, count: usize) {
    fleet.registered(count).await;
    fleet.activate(&fleet.app_bundle("one")).await;
    fleet.acknowledged(1, count).await;
    fleet.active(1).await;
}

/// Publishes a candidate and waits until every router gives it `weight`.
async fn canary(fleet: &Fleet, marker: &str, weight: &str) {
    fleet.publish(&fleet.app_bundle(marker), MANUAL_PLAN).await;
    fleet.rollout_is("CANARY").await;
    set_weight(fleet, weight).await;
}

async fn set_weight(fleet: &Fleet, weight: &str) {
    fleet.cli.ok(&["weight", CONFIG, weight]).await;
    fleet
        .status_when(weight, |status| {
            status["rollout"]["effective_weight"] == weight && status["routers_applied"] == true
        })
        .await;
}

fn get(fleet: &Fleet, path: &str, lines: &str) -> Message {
    Link::connect(fleet.serve.listen).get(path, lines)
}

/// Of a response that must be a success.
#[track_caller]
fn generation(response: &Message) -> &str {
    assert_eq!(response.subject(), "200", "{response:?}");
    response.field("x-config-generation").unwrap()
}
