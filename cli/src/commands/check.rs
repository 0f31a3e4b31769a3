//! `quorate check`: tries a router's settings without starting it.

use anyhow::Result;

use crate::{
    daemon::{RouterFlags, require_routes},
    globals::Globals,
    terminal,
};

/// Checks the settings and certificates of `serve` or `router`, as before a reload
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate check --settings quorate.toml && systemctl reload quorate")]
pub struct Check {
    #[command(flatten)]
    flags: RouterFlags,
}

impl Check {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let (settings, _) = self.flags.load()?;
        require_routes(&settings)?;
        settings.check()?;
        let routes = settings.routes.len();
        let result = serde_json::json!({ "valid": true, "routes": routes });
        terminal::show(globals.json, &result, |_| {
            format!("the settings are valid; routes: {routes}")
        })
    }
}
