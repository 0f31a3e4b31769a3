//! `quorate history`: pointer moves, releases or the audit log, of one config or of all.

use anyhow::Result;
use quorate_api::{Page, ReleaseSummary};
use quorate_policies::{
    protocol::Event,
    rollouts::Receipt,
    values::{ConfigName, Timestamp},
};
use serde::Serialize;

use crate::{
    globals::Globals,
    moment,
    terminal::{self, safe},
    view::{self, gist, or_dash},
};

/// Lists a config's pointer moves, or the releases or the audit log of one config or all
///
/// The newest entry comes first. Times are in UTC, unless you give an offset.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate history --since 02:45 --until 03:15
  quorate history --releases --since 24h
  quorate history checkout
  quorate history checkout --events --limit 200")]
pub struct History {
    /// The config, such as checkout; without it, the audit log of all configs
    config: Option<ConfigName>,
    /// Lists the audit log: every publish, stage and order, with who and why
    #[arg(long, visible_alias = "audit")]
    events: bool,
    /// Lists every release, with its outcome and the reason
    #[arg(long, conflicts_with = "events")]
    releases: bool,
    /// Lists only entries from this time on, such as 03:00, '2027-01-02 03:00', or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = moment::past)]
    since: Option<Timestamp>,
    /// Lists only entries up to this time
    #[arg(long, value_name = "TIME", value_parser = |text: &str| moment::past(text).map(|_| text.to_owned()))]
    until: Option<String>,
    /// Lists this many entries, up to 1,000
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// Lists only entries with a lower number
    #[arg(long, value_name = "NUMBER", requires = "config")]
    before: Option<u64>,
}

impl History {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let page = Page {
            before: self.before,
            limit: Some(self.limit.into()),
            since: self.since,
            until: self
                .until
                .as_deref()
                .map(|text| moment::end(text, self.since))
                .transpose()?,
        };
        match self.config.as_ref() {
            config if self.releases => {
                let releases = globals.ask(async |client| client.releases(config, page).await)?;
                let header = [
                    "CONFIG",
                    "GENERATION",
                    "AT",
                    "BY",
                    "OUTCOME",
                    "MESSAGE",
                    "REASON",
                ];
                let place =
                    |one: &ReleaseSummary| (one.head.generation.get(), one.head.published_at);
                self.show(globals, releases, (header, release), place)
            }
            Some(config) if !self.events => {
                let receipts = globals.ask(async |client| client.receipts(config, page).await)?;
                let header = [
                    "RECEIPT", "AT", "BY", "KIND", "FROM", "TO", "DIGEST", "REASON",
                ];
                self.show(globals, receipts, (header, receipt), |one| {
                    (one.number, one.at)
                })
            }
            config => {
                let events = globals.ask(async |client| client.events(config, page).await)?;
                let header = ["CONFIG", "EVENT", "AT", "BY", "KIND", "WHAT"];
                self.show(globals, events, (header, event), |one| (one.number, one.at))
            }
        }
    }

    fn show<T: Serialize, const N: usize>(
        &self,
        globals: &Globals,
        mut entries: Vec<T>,
        (header, row): ([&str; N], impl Fn(&T) -> [String; N]),
        number_and_time: impl Fn(&T) -> (u64, Timestamp),
    ) -> Result<()> {
        let hint = self.end_page(&mut entries, number_and_time);
        terminal::show(globals.json, &entries, |all| {
            view::table(header, all.iter().map(row))
        })?;
        if let Some(hint) = hint {
            terminal::note(format_args!("for older entries, {hint}"));
        }
        Ok(())
    }

    /// Says how to get the page after a full one. Across configs a page can end only between two
    /// moments, so the entries of its last moment are left to the next.
    fn end_page<T>(
        &self,
        entries: &mut Vec<T>,
        number_and_time: impl Fn(&T) -> (u64, Timestamp),
    ) -> Option<String> {
        let (number, at) = number_and_time(entries.get(usize::from(self.limit) - 1)?);
        if self.config.is_some() {
            return (number > 1).then(|| format!("add --before {number}"));
        }
        match entries.partition_point(|entry| number_and_time(entry).1 > at) {
            0 => Some("raise --limit".to_owned()),
            later => {
                entries.truncate(later);
                Some(format!("add --until {at}"))
            }
        }
    }
}

/// The promoter makes every promotion, so a reader learns more from who published it and why.
fn receipt(receipt: &Receipt) -> [String; 8] {
    let why = [receipt.message.as_deref(), receipt.reason.as_deref()];
    let why = Vec::from_iter(why.into_iter().flatten()).join("; ");
    [
        receipt.number.to_string(),
        receipt.at.to_string(),
        safe(receipt.published_by.as_ref().unwrap_or(&receipt.by)),
        receipt.kind.to_string(),
        or_dash(receipt.from),
        receipt.to.to_string(),
        receipt.digest.short(),
        or_dash(Some(why).filter(|why| !why.is_empty())),
    ]
}

fn release(summary: &ReleaseSummary) -> [String; 7] {
    let (head, outcome) = (&summary.head, summary.outcome);
    [
        head.config.to_string(),
        head.generation.to_string(),
        head.published_at.to_string(),
        safe(&head.published_by),
        format!("{outcome}{}", if head.urgent { ", urgent" } else { "" }),
        or_dash(head.message.as_ref().map(gist)),
        or_dash(summary.reason.as_ref().map(gist)),
    ]
}

fn event(event: &Event) -> [String; 6] {
    let reason = event.reason.iter().map(|reason| format!(": {reason}"));
    [
        event.config.to_string(),
        event.number.to_string(),
        event.at.to_string(),
        safe(&event.by),
        event.kind.to_string(),
        safe(format!("{}{}", event.message, reason.collect::<String>())),
    ]
}
