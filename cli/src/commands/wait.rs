//! `quorate wait`: follows a rollout that is already running.

use anyhow::{Context, Result};
use quorate_policies::values::{ConfigName, Generation, Span};

use crate::{exit::Exit, follow::follow, globals::Globals, terminal};

/// Follows a rollout to its outcome, which the exit code names
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate wait checkout --timeout 30m
  quorate wait checkout --generation 84

Exit codes:
  0  complete, and active on every live router
  3  failed    4  aborted    5  superseded    6  rolled back
  7  timed out               8  paused by a breach")]
pub struct Wait {
    /// The config, such as checkout
    config: ConfigName,
    /// Follows this generation instead of the latest
    #[arg(long)]
    generation: Option<Generation>,
    /// Stops waiting after this long; the rollout goes on
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
}

impl Wait {
    pub fn run(self, globals: &Globals) -> Result<Exit> {
        let config = &self.config;
        let followed = globals.with_client(async |client| {
            // A registry that never answered is more likely a wrong URL than an outage.
            let status = globals
                .persist(async || client.status(config).await)
                .await?;
            let latest = status.rollout.map(|rollout| rollout.generation);
            let generation = self.generation.or(latest);
            let generation =
                generation.with_context(|| format!("{config} has no rollout: publish it first"))?;
            follow(&client, config, generation, self.timeout).await
        })?;
        terminal::show(globals.json, &followed.rollout, |_| followed.text(config))?;
        Ok(followed.exit)
    }
}
