//! `quorate plan`: shows, sets or clears a config's default plan.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use quorate_policies::{Action, ConfigName};

use crate::{globals::Globals, terminal, user_file};

/// Shows, sets or clears the plan for publishes that bring none
#[derive(clap::Args)]
pub struct DefaultPlan {
    config: ConfigName,
    /// Stores this plan file as the default
    #[arg(long, value_name = "FILE")]
    set: PathBuf,
}

impl DefaultPlan {
    pub fn run(self, globals: &Globals) -> Result<ExitCode> {
        let order = Action::DefaultPlan(Some(user_file::toml(&self.set)?)).into();
        let done =
            globals.with_client(async |client| Ok(client.order(&self.config, order).await?))?;
        terminal::show(globals.json, &done, |done| terminal::safe(&done.message))?;
        Ok(ExitCode::SUCCESS)
    }
}
