//! `quorate plan`: shows, sets or clears a config's default plan.

use std::path::PathBuf;

use anyhow::Result;
use quorate_policies::protocol::Action;

use super::orders::OrderFlags;
use crate::{globals::Globals, terminal, user_file};

/// Shows, sets or clears the plan for publishes that bring none
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate plan checkout > plan.toml
  quorate plan checkout --set plan.toml --reason \"longer bakes\"
  quorate plan checkout --clear")]
pub struct DefaultPlan {
    #[command(flatten)]
    flags: OrderFlags,
    /// Stores this plan as the default
    #[arg(long, value_name = "FILE")]
    set: Option<PathBuf>,
    /// Returns to the built-in plan
    #[arg(long, conflicts_with = "set")]
    clear: bool,
}

impl DefaultPlan {
    pub fn run(self, globals: &Globals) -> Result<()> {
        if self.clear || self.set.is_some() {
            let plan = self.set.as_deref().map(user_file::toml).transpose()?;
            return self.flags.give(Action::DefaultPlan(plan), globals);
        }
        let config = &self.flags.config;
        let stored = globals.status(config)?.default_plan;
        let (origin, plan) = match stored {
            Some(plan) => ("its stored plan", plan),
            None => ("the built-in plan", Default::default()),
        };
        let text = terminal::safe_lines(&toml::to_string(&plan)?);
        terminal::show(globals.json, &plan, |_| {
            format!("# {config} uses {origin}\n{text}")
        })
    }
}
