//! `quorate diff`: what differs between two generations, or a generation and a folder.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result};
use console::style;
use futures::{StreamExt, TryStreamExt, stream};
use quorate_api::Client;
use quorate_policies::{
    releases::{BundlePath, FileEntry, Listing},
    values::{ConfigName, Generation},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    exit::Exit,
    folder::Folder,
    globals::Globals,
    terminal::{self, safe},
    transfer, view,
};

/// A file above this size is reported as changed, but not compared line by line.
const MAX_TEXT_BYTES: u64 = 8 << 20;
/// Both sides of this many files are in memory together.
const AT_ONCE: usize = 4;

/// Shows what differs between two generations, or a generation and a folder
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate diff checkout ./config    # the active generation against a folder
  quorate diff checkout 83 84
  quorate diff checkout             # what the latest release changed")]
pub struct Diff {
    /// The config, such as checkout
    config: ConfigName,
    /// Generations or folders. One is compared with the active generation
    #[arg(value_name = "GENERATION|FOLDER", num_args = 0..=2, action = clap::ArgAction::Set)]
    sides: Vec<String>,
    /// Names the changed files without their lines
    #[arg(long)]
    summary: bool,
    /// Exits with 9 if anything differs
    #[arg(long)]
    exit_code: bool,
}

enum Side {
    Stored(Generation, Listing),
    Local(Folder),
}

#[derive(Serialize)]
struct Change<'a> {
    path: &'a BundlePath,
    change: &'static str,
    /// The changed lines. A binary or very large file has none.
    patch: Option<String>,
}

impl Diff {
    pub fn run(self, globals: &Globals) -> Result<Exit> {
        let (old, new) = self.sides(globals)?;
        let mut pairs = BTreeMap::<_, [Option<&FileEntry>; 2]>::new();
        for (index, side) in [&old, &new].into_iter().enumerate() {
            for file in side.listing().files() {
                pairs.entry(&file.path).or_default()[index] = Some(file);
            }
        }
        pairs.retain(|_, [old, new]| old != new);
        let mut changes = Vec::new();
        globals.with_client(async |client| {
            let compare = |(path, files)| self.compare(&client, path, [&old, &new], files);
            let compared = stream::iter(pairs.clone()).map(compare);
            let mut compared = compared.buffered(AT_ONCE);
            while let Some(change) = compared.try_next().await? {
                match globals.json {
                    true => changes.push(change),
                    false => terminal::print(change.text(self.summary))?,
                }
            }
            Ok(())
        })?;
        let (from, to) = (old.name(), new.name());
        let report = json!({ "from": from, "to": to, "files": changes });
        let changed = view::count(pairs.len() as u64, "file");
        terminal::show(globals.json, &report, |_| {
            format!("{changed} changed from {from} to {to}")
        })?;
        let differs = self.exit_code && !pairs.is_empty();
        Ok(if differs {
            Exit::Differs
        } else {
            Exit::Success
        })
    }

    fn sides(&self, globals: &Globals) -> Result<(Side, Side)> {
        let config = &self.config;
        let release =
            |generation| globals.ask(async |client| client.release(config, generation).await);
        // A config that has no generation yet is compared as an empty bundle.
        let stored = |generation: Option<Generation>| match generation {
            Some(generation) => Ok(Side::Stored(generation, release(generation)?.files)),
            None => Ok(Side::Stored(Generation::default(), Listing::default())),
        };
        let named = |text: &String| match text.parse() {
            Ok(generation) => stored(Some(generation)),
            Err(_) => Folder::read(Path::new(text)).map(Side::Local),
        };

        match &self.sides[..] {
            [old, new] => Ok((named(old)?, named(new)?)),
            [new] => Ok((
                stored(
                    globals
                        .status(config)?
                        .active
                        .map(|active| active.generation),
                )?,
                named(new)?,
            )),
            _ => {
                let latest = globals.status(config)?.rollout;
                let latest =
                    latest.with_context(|| format!("{config} has no release: publish it first"))?;
                let new = release(latest.generation)?;
                Ok((
                    stored(new.predecessor)?,
                    Side::Stored(new.generation, new.files),
                ))
            }
        }
    }

    async fn compare<'a>(
        &self,
        client: &Client,
        path: &'a BundlePath,
        sides: [&Side; 2],
        files: [Option<&FileEntry>; 2],
    ) -> Result<Change<'a>> {
        let change = match files {
            [None, _] => "added",
            [_, None] => "removed",
            _ => "changed",
        };
        let content = async |index: usize| {
            let read = sides[index]
                .content(client, &self.config, files[index])
                .await;
            read.with_context(|| format!("cannot read {path} of {}", sides[index].name()))
        };
        let mut patch = None;
        if !self.summary
            && files
                .iter()
                .flatten()
                .all(|file| file.length <= MAX_TEXT_BYTES)
        {
            patch = quorate_registry::patch(&content(0).await?, &content(1).await?);
        }
        Ok(Change {
            path,
            change,
            patch,
        })
    }
}

impl Side {
    fn listing(&self) -> &Listing {
        match self {
            Self::Stored(_, listing) => listing,
            Self::Local(folder) => &folder.listing,
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Stored(generation, _) if generation.get() == 0 => "nothing".to_owned(),
            Self::Stored(generation, _) => format!("generation {generation}"),
            Self::Local(_) => "the folder".to_owned(),
        }
    }

    /// Returns a file's content on this side, which is empty if this side lacks the file.
    async fn content(
        &self,
        client: &Client,
        config: &ConfigName,
        file: Option<&FileEntry>,
    ) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match (self, file) {
            (_, None) => {}
            (Self::Local(folder), Some(file)) => bytes = folder.content(file)?,
            (Self::Stored(..), Some(file)) => {
                transfer::download(client, config, file, &mut bytes).await?
            }
        }
        Ok(bytes)
    }
}

impl Change<'_> {
    fn text(&self, summary: bool) -> String {
        let title = style(format!("{} {}", self.change, safe(self.path))).bold();
        let patch = match &self.patch {
            Some(patch) => terminal::safe_lines(patch),
            None if summary => String::new(),
            None => "(binary, or larger than 8 MiB)".to_owned(),
        };
        let coloured = |line: &str| match line.as_bytes().first() {
            Some(b'+') => format!("\n{}", style(line).green()),
            Some(b'-') => format!("\n{}", style(line).red()),
            Some(b'@') => format!("\n{}", style(line).cyan()),
            _ => format!("\n{line}"),
        };
        format!("{title}{}", patch.lines().map(coloured).collect::<String>())
    }
}
