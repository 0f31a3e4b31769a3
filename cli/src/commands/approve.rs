//! `quorate approve`: shows a release that awaits approval, and lets it start.

use anyhow::{Context, Result};
use quorate_policies::{
    protocol::{Action, Approval},
    values::Generation,
};

use super::orders::OrderFlags;
use crate::{
    globals::Globals,
    terminal::{self, row},
    view::{columns, or_dash},
};

/// Lets a release start that needs a second token's approval
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate approve checkout
  quorate approve checkout 84 --reason \"reviewed the diff\"")]
pub struct Approve {
    #[command(flatten)]
    flags: OrderFlags,
    /// The generation to approve; without it, shows what awaits approval and approves nothing
    generation: Option<Generation>,
}

impl Approve {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let config = &self.flags.config;
        if let Some(generation) = self.generation.or(self.flags.expect_generation) {
            return self.flags.give(Action::Approve { generation }, globals);
        }
        let rollout = globals.status(config)?.rollout;
        let generation = rollout
            .filter(|one| one.approval == Some(Approval::Awaited) && !one.state.has_ended())
            .with_context(|| format!("no release of {config} awaits approval"))?
            .generation;
        let release = globals.ask(async |client| client.release(config, generation).await)?;
        let (by, at) = (&release.published_by, release.published_at);
        let head = columns(&[
            row(
                "generation",
                format!("{generation} ({})", release.digest.short()),
            ),
            row("published", format!("by {by} at {at}")),
            row("message", or_dash(release.message.as_ref())),
            row(
                "changes",
                format!("see `quorate diff {config} {generation}`"),
            ),
        ]);
        let plan = terminal::safe_lines(&toml::to_string(&release.plan)?);
        terminal::show(globals.json, &release, |_| {
            format!("{head}\n# its plan\n{plan}")
        })?;
        terminal::note(format_args!(
            "\nnothing is approved yet: run `quorate approve {config} {generation}`"
        ));
        Ok(())
    }
}
