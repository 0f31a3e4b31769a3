//! `quorate backup` and `quorate restore`.

use std::{
    fs::File,
    io::{BufReader, Seek, Write},
    path::{Path, PathBuf},
    pin::pin,
    time::SystemTime,
};

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use quorate_api::Client;
use quorate_registry::{backup::Verified, files::DamagedFile};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::{globals::Globals, stop::interruptible, store::StoreFlags, terminal, view};

/// Saves everything that a running registry holds to a file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate backup /backups/quorate.backup")]
pub struct Backup {
    /// Replaced only once the new backup is whole
    file: PathBuf,
}

impl Backup {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let name = self.file.display();
        let unwritable = || format!("cannot write {name}");
        ensure!(
            self.file.metadata().map_or(true, |found| found.is_file()),
            "{name} is not a plain file: name one to write"
        );
        let folder = self.file.parent().unwrap_or(Path::new("."));
        let download = async |client: Client| {
            let mut draft = NamedTempFile::new_in(folder).with_context(unwritable)?;
            let mut chunks = pin!(client.backup().await?);
            while let Some(chunk) = chunks.try_next().await? {
                draft.write_all(&chunk).with_context(unwritable)?;
            }
            Ok(draft)
        };
        let mut draft =
            globals.with_client(async |client| interruptible(download(client)).await)?;
        draft.as_file().sync_all().with_context(unwritable)?;
        draft.rewind()?;
        let Verified {
            summary, damaged, ..
        } = Verified::new(BufReader::new(draft.as_file()))?;
        if !damaged.is_empty() {
            // The last good backup may hold the only intact copy, so it is not replaced.
            let aside = self.file.with_added_extension("damaged");
            draft.persist(&aside).with_context(unwritable)?;
            bail!(
                "{}, then back up again. Everything else is saved in {}",
                describe(&damaged),
                aside.display()
            );
        }
        draft.persist(&self.file).with_context(unwritable)?;
        terminal::show(globals.json, &summary, |summary| {
            let size = indicatif::HumanBytes(summary.bytes);
            terminal::safe(format!("saved {} keys, {size}, to {name}", summary.keys))
        })
    }
}

/// Fills a data folder or etcd from a backup, while no registry runs on it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate restore quorate.backup --data-dir /var/lib/quorate
  quorate restore quorate.backup --store etcd://10.0.0.1:2379,10.0.0.2:2379")]
pub struct Restore {
    /// Written by `quorate backup`
    file: PathBuf,
    /// Discards what the store holds
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    target: StoreFlags,
}

impl Restore {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, globals: &Globals) -> Result<()> {
        let unreadable = || format!("cannot restore from {}", self.file.display());
        let file = File::open(&self.file).with_context(unreadable)?;
        let backup = Verified::new(BufReader::new(file)).with_context(unreadable)?;
        if !backup.damaged.is_empty() {
            terminal::note(terminal::safe(describe(&backup.damaged)));
        }
        let (store, keys) = (
            self.target.open_idle(self.replace).await?,
            backup.summary.keys,
        );
        let incarnation = backup
            .restore(&*store, self.replace, SystemTime::now())
            .await?;
        let restored = json!({ "keys": keys, "incarnation": incarnation });
        terminal::show(globals.json, &restored, |_| {
            format!(
                "restored {keys} keys, tokens included. Start `quorate serve`; each config then \
                 stays as the fleet runs it until `quorate confirm`"
            )
        })
    }
}

fn describe(damaged: &[DamagedFile]) -> String {
    let files = view::few(damaged.iter(), 10);
    format!("the store's copy of {files} is damaged: publish a folder that holds the same content")
}
