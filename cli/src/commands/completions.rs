//! `quorate completions`: a completion script for a shell.

use anyhow::Result;
use clap::CommandFactory;

use crate::{Cli, globals::Globals, terminal};

/// Prints a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(quorate completions bash)
  quorate completions fish > ~/.config/fish/completions/quorate.fish")]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, _: &Globals) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "quorate", &mut script);
        terminal::print(String::from_utf8(script)?)
    }
}
