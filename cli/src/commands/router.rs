//! `quorate router`: one more router for a registry that runs elsewhere.

use anyhow::Result;

use crate::{
    daemon::{Launch, RouterFlags},
    globals::Globals,
};

/// Runs a router that follows the registry at --url
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate router --data-dir ./edge --listen 0.0.0.0:8081 --route checkout
  quorate router --settings quorate.toml

SIGHUP reloads the settings, SIGUSR2 upgrades the binary, and SIGTERM drains.")]
pub struct Router {
    #[command(flatten)]
    flags: RouterFlags,
}

impl Router {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let (flags, embedded) = (&self.flags, None);
        Launch {
            flags,
            embedded,
            globals,
        }
        .run()
    }
}
