//! A service that greets from its config, `app.json`: `{"greeting": "hello"}`.
//!
//! With `QUORATE_URL` and `QUORATE_TOKEN` set: `cargo run --example axum -- web-1`

use axum::{Extension, Router, routing::get};
use quorate_sdk::{Client, ClientSettings, Instance, Settings, Snapshot};
use tokio::signal::unix::{SignalKind, signal};

#[derive(serde::Deserialize)]
struct Config {
    greeting: String,
}

async fn greet(Extension(config): Extension<Snapshot<Config>>) -> String {
    format!(
        "{} from generation {}\n",
        config.greeting,
        config.generation()
    )
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    quorate_sdk::isolate_rule_checks();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let name = std::env::args().nth(1).unwrap_or("web-1".to_owned());
    let mut settings = Settings::new("checkout", &name)?;
    settings.profile.address = Some(listener.local_addr()?.to_string().parse()?);

    let client = Client::new(ClientSettings::from_env()?)?;
    let instance =
        Instance::<Config>::start(client, settings, |bundle| Ok(bundle.json("app.json")?))?;

    let app = Router::new().route("/", get(greet)).layer(instance.fence());
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        served = axum::serve(listener, app) => served?,
        stopped = instance.stopped() => stopped?,
        _ = terminate.recv() => instance.leave().await,
    }
    Ok(())
}
