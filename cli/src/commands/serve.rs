//! `quorate serve`: a router, the registry and its promoter.

use anyhow::Result;

use crate::{
    daemon::{Launch, RouterFlags},
    globals::Globals,
    registry::RegistryFlags,
};

/// Runs a router, the registry and the promoter in one process
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate serve --data-dir ./quorate --route checkout
  quorate serve --settings quorate.toml

The first start writes admin.token in the data folder.
SIGHUP reloads the settings, SIGUSR2 upgrades the binary, and SIGTERM drains.")]
pub struct Serve {
    #[command(flatten)]
    flags: RouterFlags,
    #[command(flatten)]
    registry: RegistryFlags,
}

impl Serve {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let (flags, embedded) = (&self.flags, Some(&self.registry));
        Launch {
            flags,
            embedded,
            globals,
        }
        .run()
    }
}
