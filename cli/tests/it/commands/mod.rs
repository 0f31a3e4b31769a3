//! The operator's commands, against scripted instances.

mod bundles;
mod compare;
mod costly_rules;
mod folders;
mod input;
mod ruled_values;
mod steering;
mod waiting;

use quorate_bench::{CONFIG, Fleet, Puppet};
use serde_json::json;

/// A fleet in which `files` are active as generation 1, on `web-a` in zone a and `web-b` in zone b.
async fn serving(files: &[(&str, &str)]) -> (Fleet, [Puppet; 2]) {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let puppet = |zone| Puppet::start(&fleet.cli, &format!("web-{zone}"), json!({ "zone": zone }));
    let puppets = ["a", "b"].map(puppet);
    fleet.registered(2).await;
    fleet.activate(&fleet.bundle(files)).await;
    (fleet, puppets)
}

/// The same, with generation 2 held in a manual stage.
async fn in_canary() -> (Fleet, [Puppet; 2]) {
    let (fleet, puppets) = serving(&[("app.json", "1")]).await;
    let plan = quorate_bench::MANUAL_PLAN;
    fleet.publish(&fleet.app_bundle("two"), plan).await;
    fleet.rollout_is("CANARY").await;
    (fleet, puppets)
}

/// Runs `quorate <verb> checkout <rest>`, which must succeed.
async fn ok(fleet: &Fleet, verb: &str, rest: &[&str]) -> String {
    fleet.cli.ok(&[&[verb, CONFIG], rest].concat()).await
}

/// Runs `quorate <verb> checkout <rest>`, which must fail, and returns why.
async fn fails(fleet: &Fleet, verb: &str, rest: &[&str]) -> String {
    fleet.cli.fails(&[&[verb, CONFIG], rest].concat()).await
}

#[track_caller]
pub fn says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}
