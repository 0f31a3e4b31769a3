//! The demo's application: a small service on the SDK.

use std::process::ExitCode;

use anyhow::Result;
use axum::{
    Extension, Json, Router,
    http::{StatusCode, Uri},
};
use quorate_sdk::{Instance, Settings, Snapshot};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

use super::fleet::CONFIG;
use crate::globals::Globals;

/// One instance of the demo's fleet.
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Shop {
    name: String,
    zone: String,
}

#[derive(Deserialize)]
struct Config {
    shipping: String,
    #[serde(default)]
    disabled_pages: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub generation: u64,
    shipping: String,
}

impl Shop {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mut settings = Settings::new(CONFIG, &self.name)?;
        settings.profile.zone = self.zone.parse()?;
        settings.profile.address = Some(listener.local_addr()?.to_string().parse()?);
        let instance = Instance::<Config>::start(globals.client()?, settings, |bundle| {
            Ok(bundle.json("shop.json")?)
        })?;
        axum::serve(
            listener,
            Router::new().fallback(page).layer(instance.fence()),
        )
        .await?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn page(
    Extension(config): Extension<Snapshot<Config>>,
    uri: Uri,
) -> Result<Json<Page>, StatusCode> {
    if config.disabled_pages.iter().any(|page| page == uri.path()) {
        return Err(StatusCode::NOT_FOUND);
    }
    Ok(Json(Page {
        generation: config.generation().get(),
        shipping: config.shipping.clone(),
    }))
}
