//! `quorate history`: a config's pointer moves, or its audit log.

use std::process::ExitCode;

use anyhow::Result;
use quorate_api::Page;
use quorate_policies::{protocol::Event, rollouts::Receipt, values::ConfigName};

use crate::{
    globals::Globals,
    terminal::{self, safe},
    view::{self, or_dash},
};

/// Lists a config's pointer moves or its audit log, newest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate history checkout
  quorate history checkout --events --limit 200")]
pub struct History {
    /// The config, such as checkout
    config: ConfigName,
    /// Lists the audit log: every publish, stage and order, with who and why
    #[arg(long, visible_alias = "audit")]
    events: bool,
    /// Lists this many entries, up to 1,000
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// Lists only entries with a lower number
    #[arg(long, value_name = "NUMBER")]
    before: Option<u64>,
}

impl History {
    pub fn run(self, globals: &Globals) -> Result<ExitCode> {
        let page = Page {
            before: self.before,
            limit: Some(self.limit.into()),
        };
        let oldest = if self.events {
            let events = globals.ask(async |client| client.events(&self.config, page).await)?;
            let header = ["EVENT", "AT", "BY", "KIND", "WHAT"];
            terminal::show(globals.json, &events, |all| {
                view::table(header, all.iter().map(event))
            })?;
            events.last().map(|event| event.number)
        } else {
            let receipts = globals.ask(async |client| client.receipts(&self.config, page).await)?;
            let header = [
                "RECEIPT", "AT", "BY", "KIND", "FROM", "TO", "DIGEST", "REASON",
            ];
            terminal::show(globals.json, &receipts, |all| {
                view::table(header, all.iter().map(receipt))
            })?;
            receipts.last().map(|receipt| receipt.number)
        };
        if let Some(oldest @ 2..) = oldest {
            terminal::note(format_args!("for older entries, add --before {oldest}"));
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn receipt(receipt: &Receipt) -> [String; 8] {
    [
        receipt.number.to_string(),
        receipt.at.to_string(),
        safe(&receipt.by),
        receipt.kind.to_string(),
        or_dash(receipt.from),
        receipt.to.to_string(),
        receipt.digest.short(),
        or_dash(receipt.reason.as_ref()),
    ]
}

fn event(event: &Event) -> [String; 5] {
    let reason = event.reason.iter().map(|reason| format!(": {reason}"));
    [
        event.number.to_string(),
        event.at.to_string(),
        safe(&event.by),
        event.kind.to_string(),
        safe(format!("{}{}", event.message, reason.collect::<String>())),
    ]
}
