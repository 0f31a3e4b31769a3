//! `quorate fetch`: writes a stored generation into a folder.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use futures::{TryStreamExt, stream};
use quorate_api::Client;
use quorate_policies::{
    releases::{FileEntry, Release},
    values::{ConfigName, Generation},
};

use crate::{globals::Globals, progress, stop::interruptible, terminal, transfer, view};

/// Writes a stored generation into a folder
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate fetch checkout ./config
  quorate fetch checkout ./old --generation 83")]
pub struct Fetch {
    /// The config, such as checkout
    config: ConfigName,
    /// A new or empty folder
    folder: PathBuf,
    /// Fetches this generation instead of the active one
    #[arg(long)]
    generation: Option<Generation>,
}

impl Fetch {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let (config, name) = (&self.config, self.folder.display());
        let generation = match self.generation {
            Some(generation) => generation,
            None => super::active(globals, config)?.generation,
        };
        let release = globals.ask(async |client| client.release(config, generation).await)?;
        ensure!(
            release.files.digest() == release.digest,
            "the files of generation {generation} do not add up to its digest: check the registry's store"
        );
        let existed = self.folder.exists();
        let filled =
            globals.with_client(async |client| interruptible(self.fill(&client, &release)).await);
        if filled.is_err() && !existed {
            // This removes the folder only if it is empty. Its own error would hide the one that
            // matters.
            let _ = fs::remove_dir(&self.folder);
        }
        filled.with_context(|| format!("cannot fetch generation {generation} into {name}"))?;
        terminal::show(globals.json, &release, |release| {
            let size = view::size(release.files.files().len(), release.files.bytes());
            format!(
                "fetched generation {generation} of {config}, {}\n{size}",
                release.digest
            )
        })
    }

    /// No file appears in the folder until all have arrived whole.
    async fn fill(&self, client: &Client, release: &Release) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        ensure!(
            self.folder.read_dir()?.next().is_none(),
            "it is not empty: name a new folder"
        );
        let staging = tempfile::tempdir_in(&self.folder)?;
        let bar = progress::bytes("fetching", release.files.bytes());
        stream::iter(release.files.files().iter().map(Ok))
            .try_for_each_concurrent(transfer::AT_ONCE, async |file| {
                let saved = self.save(client, file, staging.path()).await;
                bar.inc(file.length);
                saved.with_context(|| file.path.to_string())
            })
            .await?;
        for entry in staging.path().read_dir()?.collect::<Result<Vec<_>, _>>()? {
            fs::rename(entry.path(), self.folder.join(entry.file_name()))?;
        }
        Ok(())
    }

    async fn save(&self, client: &Client, file: &FileEntry, root: &Path) -> Result<()> {
        let path = root.join(file.path.as_str());
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        transfer::download(client, &self.config, file, &mut File::create_new(path)?).await
    }
}
