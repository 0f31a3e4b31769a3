//! `quorate status`: what is active, what is rolling out, and what blocks it.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use quorate_policies::values::ConfigName;

use crate::{globals::Globals, terminal, transfer::AT_ONCE, view};

/// Shows what is active, what is rolling out, what blocks it and how to clear that
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate status
  quorate status checkout
  quorate status checkout --json | jq '.rollout.blockers[]'")]
pub struct Status {
    /// Without it, a line for each config
    config: Option<ConfigName>,
}

impl Status {
    pub fn run(self, globals: &Globals) -> Result<()> {
        if let Some(config) = &self.config {
            let status = globals.status(config)?;
            return terminal::show(globals.json, &status, view::status::screen);
        }
        let statuses: Vec<_> = globals.ask(async |client| {
            let configs = client.configs().await?;
            let statuses = stream::iter(&configs).map(|config| client.status(config));
            statuses.buffered(AT_ONCE).try_collect().await
        })?;
        terminal::show(globals.json, &statuses, |all| view::status::overview(all))
    }
}
