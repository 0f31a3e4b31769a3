//! `quorate policy`: shows, sets or clears what every release of a config must satisfy.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use quorate_policies::{protocol::Action, values::from_toml};

use super::orders::OrderFlags;
use crate::{globals::Globals, terminal, user_file};

/// Shows, sets or clears the least plan, the need for approval, and who may publish urgently
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate policy checkout > policy.toml
  quorate policy checkout --set policy.toml --reason \"production rules\"
  quorate policy checkout --clear")]
pub struct ConfigPolicy {
    #[command(flatten)]
    flags: OrderFlags,
    /// Stores this policy
    #[arg(long, value_name = "FILE")]
    set: Option<PathBuf>,
    /// Removes the policy
    #[arg(long, conflicts_with = "set")]
    clear: bool,
}

impl ConfigPolicy {
    pub fn run(self, globals: &Globals) -> Result<()> {
        if let Some(file) = &self.set {
            let (text, name) = (user_file::text(file)?, file.display());
            // A failed export leaves an empty file, which must not quietly lift every rule.
            let is_blank = text
                .lines()
                .all(|line| line.trim().is_empty() || line.trim().starts_with('#'));
            ensure!(
                !is_blank,
                "{name} states nothing: to remove the policy, pass --clear"
            );
            let policy = from_toml(text.as_bytes()).context(name.to_string())?;
            return self.flags.give(Action::Policy(Some(policy)), globals);
        } else if self.clear {
            return self.flags.give(Action::Policy(None), globals);
        }
        let config = &self.flags.config;
        let policy = globals.status(config)?.policy;
        let text = match &policy {
            Some(policy) => terminal::safe_lines(&toml::to_string(policy)?),
            None => format!("# {config} has no policy"),
        };
        terminal::show(globals.json, &policy, |_| text)
    }
}
