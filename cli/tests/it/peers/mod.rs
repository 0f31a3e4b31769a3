//! Instances and routers that come from another store, are ahead of this one, share a name or say
//! too much.

mod freezes;
mod limits;
mod strangers;
mod twins;

use quorate_bench::{Cli, Fleet, Reply, SdkApp, fetch};
use reqwest::Method;
use serde_json::{Value, json};

/// Sends one report as a worker named `probe`, with the fields of `more` added.
pub async fn report(cli: &Cli, config: &str, more: Value) -> Reply {
    let mut report =
        json!({ "boot": "1", "sequence": 1, "profile": {}, "status": { "presence": "leaving" } });
    report
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    let path = format!("/v1/configs/{config}/instances/probe");
    fetch(cli.api(Method::PUT, &path).json(&report))
        .await
        .unwrap()
}

/// Two instances on which generation 1 is active.
async fn running(fleet: &Fleet) -> [SdkApp; 2] {
    let apps = ["web-1", "web-2"].map(|name| fleet.sdk_app(name, "a"));
    fleet.registered(2).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    apps
}
