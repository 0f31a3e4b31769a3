//! `quorate receipt`: a pointer move with its evidence, recounted on this machine.

use std::path::PathBuf;

use anyhow::{Context, Result};
use quorate_policies::{
    rollouts::{Evidence, FullReceipt},
    values::ConfigName,
};

use crate::{
    globals::Globals,
    terminal::{self, row},
    user_file,
    view::{self, or_dash},
};

/// Shows a pointer move with its evidence, or rechecks a saved one offline
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate receipt checkout
  quorate receipt checkout 12 --json > receipt.json
  quorate receipt --check receipt.json")]
pub struct Receipt {
    /// The config, such as checkout
    config: Option<ConfigName>,
    /// As `quorate history` lists it; without it, the latest
    number: Option<u64>,
    /// Recounts the quorum of a receipt that was saved with --json, without a registry
    #[arg(long, value_name = "FILE", conflicts_with = "config")]
    check: Option<PathBuf>,
}

impl Receipt {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let full: FullReceipt = match &self.check {
            Some(path) => serde_json::from_str(&user_file::text(path)?).with_context(|| {
                format!(
                    "{} is not what `quorate receipt --json` prints",
                    path.display()
                )
            })?,
            None => self.fetch(globals)?,
        };
        let number = full.receipt.number;
        full.recheck()
            .with_context(|| format!("receipt {number} does not hold"))?;
        terminal::show(globals.json, &full, text)
    }

    fn fetch(&self, globals: &Globals) -> Result<FullReceipt> {
        let config = self
            .config
            .as_ref()
            .context("name a config, or pass --check FILE")?;
        let number = match self.number {
            Some(number) => number,
            None => super::active(globals, config)?.receipt,
        };
        globals.ask(async |client| client.receipt(config, number).await)
    }
}

fn text(FullReceipt { receipt, grounds }: &FullReceipt) -> String {
    let (from, to) = (or_dash(receipt.from), receipt.to);
    let (number, config) = (receipt.number, &receipt.config);
    let (kind, digest) = (receipt.kind, receipt.digest);
    let mut rows = vec![
        row("receipt", format!("{number} of {config}")),
        row("move", format!("{kind} from {from} to {to}, {digest}")),
        row("by", format!("{} at {}", receipt.by, receipt.at)),
        row("reason", or_dash(receipt.reason.as_ref())),
        row("rollout epoch", receipt.rollout_epoch),
    ];
    rows.extend(
        receipt
            .published_by
            .iter()
            .map(|by| row("published by", by)),
    );
    rows.extend(receipt.message.iter().map(|text| row("message", text)));
    // The count is coloured, so it must not be escaped.
    let quorum = receipt.quorum.as_ref().map(view::quorum);
    rows.extend(quorum.map(|count| ["quorum".to_owned(), count]));
    rows.extend(receipt.verdict.iter().flat_map(view::verdict));
    let ack = |ack: &Evidence| {
        let (program, artifact) = (ack.program_version.as_ref(), ack.program_artifact.as_ref());
        [
            ack.instance.to_string(),
            ack.boot.to_string(),
            or_dash(program),
            or_dash(artifact),
        ]
    };
    let evidence = match grounds {
        Some(grounds) => {
            let acks = view::table(
                ["ACK", "BOOT", "PROGRAM", "ARTIFACT"],
                grounds.acks.iter().map(ack),
            );
            format!("{acks}\nrechecked: the evidence reaches quorum")
        }
        None => format!("a {kind} rests on no evidence, so there is none to recheck"),
    };
    format!("{}\n{evidence}", view::columns(&rows))
}
