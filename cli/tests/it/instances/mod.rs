//! Instances that speak the protocol themselves: the SDK, and the Python example.

mod bundles;
mod conformance;
mod economy;
mod embedding;
pub mod scripted;

use quorate_bench::{CONFIG, Cli};
use quorate_sdk::{Client, ClientSettings, Instance, Settings};
use serde_json::Value;

pub fn settings(name: &str) -> Settings {
    Settings::new(CONFIG, name).unwrap()
}

fn client(cli: &Cli) -> Client {
    Client::new(ClientSettings::new(&cli.url, &cli.token).unwrap()).unwrap()
}

/// An SDK instance whose config is its bundle's `app.json`.
pub fn start(cli: &Cli, settings: Settings) -> Instance<Value> {
    Instance::start(client(cli), settings, |bundle| Ok(bundle.json("app.json")?)).unwrap()
}
