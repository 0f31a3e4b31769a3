//! `quorate demo`: a real fleet on loopback, taken through a canary, a promotion, a rollback and a
//! release that breaks a page.

mod fleet;
mod shop;
mod story;
mod traffic;

use std::process::ExitCode;

use anyhow::{Result, ensure};
pub use shop::Shop;
use tokio::signal::unix::{SignalKind, signal};

use self::fleet::Fleet;
use crate::{globals::Globals, stop::StopSignals, terminal};

/// Takes a real fleet through a canary, a promotion, a rollback and a bad release
///
/// It starts a registry, a router and six instances on free loopback ports, sends requests through
/// the router, and removes everything when it ends.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate demo
  quorate demo --keep")]
pub struct Demo {
    /// Keeps the fleet running at the end, to explore it, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

impl Demo {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, globals: &Globals) -> Result<ExitCode> {
        let mut stop = StopSignals::catch()?;
        let mut hangup = signal(SignalKind::hangup())?;
        // Leaving the select drops the fleet, which is the clean-up.
        tokio::select! {
            shown = self.show(globals.json) => shown?,
            () = stop.next() => {}
            _ = hangup.recv() => {}
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn show(&self, json: bool) -> Result<()> {
        let mut fleet = Fleet::start().await?;
        terminal::note(format_args!("Watch it live: {}", fleet.dashboard()));
        let counts = story::tell(&mut fleet).await?;
        terminal::show(json, &counts, ToString::to_string)?;
        ensure!(
            counts.failed + counts.mixed == 0,
            "requests failed or were mixed, which is a bug in quorate"
        );
        if self.keep {
            terminal::note(fleet.invitation());
            std::future::pending::<()>().await;
        }
        Ok(())
    }
}
