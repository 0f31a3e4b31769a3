//! Moves a bundle's files to and from the registry, in pieces so that memory stays flat.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    pin::pin,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use futures::{TryStreamExt, stream};
use indicatif::ProgressBar;
use quorate_api::{Client, MAX_PACKED_FILE_BYTES};
use quorate_policies::{
    releases::FileEntry,
    values::{ConfigName, Hasher},
};

use crate::{folder::Folder, globals::Globals, progress};

/// How many transfers run at once. That is enough to hide a distant registry's latency when files
/// are small.
pub const AT_ONCE: usize = 16;
/// How many small files go into one request. They make at most 8 MiB, which is half of what the
/// registry takes.
const FILES_PER_PACK: usize = 128;
const PIECE_BYTES: u64 = 128 << 10;

/// Asks which files the registry lacks. Of several with the same content, it returns one.
pub async fn missing<'a>(
    globals: &Globals,
    client: &Client,
    config: &ConfigName,
    folder: &'a Folder,
) -> Result<Vec<&'a FileEntry>> {
    let files = folder.listing.files();
    let hashes: Vec<_> = files.iter().map(|file| file.hash).collect();
    let missing = globals.persist(async || client.missing_files(config, &hashes).await);
    let mut missing: HashSet<_> = missing.await?.into_iter().collect();
    Ok(files
        .iter()
        .filter(|file| missing.remove(&file.hash))
        .collect())
}

pub async fn upload(
    globals: &Globals,
    client: &Client,
    config: &ConfigName,
    folder: &Folder,
    files: &[&FileEntry],
) -> Result<()> {
    let bar = &progress::bytes("uploading", files.iter().map(|file| file.length).sum());
    let upload_large = async |file: &FileEntry| {
        let opened = Arc::new(File::open(folder.path_of(file))?);
        let body = || pieces(opened.clone(), file.length, bar.clone());
        let sent = globals.persist(async || client.upload(config, file.hash, body).await);
        anyhow::Ok(sent.await?)
    };
    let is_small = |file: &&FileEntry| file.length <= MAX_PACKED_FILE_BYTES as u64;
    let (small, large): (Vec<_>, Vec<_>) = files.iter().copied().partition(is_small);
    let upload_pack = async |files: &[&FileEntry]| {
        let read = |file: &&FileEntry| {
            let content = folder.content(file);
            content.with_context(|| format!("cannot read {}", file.path))
        };
        let contents = files.iter().map(read).collect::<Result<Vec<_>>>()?;
        let sent = globals.persist(async || client.upload_many(config, &contents).await);
        sent.await.context("cannot upload the files")?;
        bar.inc(files.iter().map(|file| file.length).sum());
        anyhow::Ok(())
    };
    let packs = stream::iter(small.chunks(FILES_PER_PACK).map(Ok));
    packs
        .try_for_each_concurrent(AT_ONCE / 4, upload_pack)
        .await?;
    stream::iter(large.into_iter().map(Ok))
        .try_for_each_concurrent(AT_ONCE, async |file| {
            upload_large(file)
                .await
                .with_context(|| format!("cannot upload {}", file.path))
        })
        .await
}

/// A file that has changed since it was hashed is caught by the registry, which hashes it again.
fn pieces(file: Arc<File>, length: u64, bar: ProgressBar) -> reqwest::Body {
    let piece = move |offset: u64| {
        let mut piece = vec![0; PIECE_BYTES.min(length - offset) as usize];
        let count = file.read_at(&mut piece, offset)?;
        piece.truncate(count);
        bar.inc(count as u64);
        io::Result::Ok(piece)
    };
    let offsets = (0..length).step_by(PIECE_BYTES as usize);
    reqwest::Body::wrap_stream(stream::iter(offsets.map(piece)))
}

/// Writes a stored file to `sink`, and fails unless it is the one that the release lists.
pub async fn download(
    client: &Client,
    config: &ConfigName,
    file: &FileEntry,
    sink: &mut impl Write,
) -> Result<()> {
    let mut pieces = pin!(client.download(config, file.hash).await?);
    let (mut hasher, mut length) = (Hasher::default(), 0);
    while length <= file.length
        && let Some(piece) = pieces.try_next().await?
    {
        length += piece.len() as u64;
        hasher.update(&piece);
        sink.write_all(&piece)?;
    }
    let (expected, actual) = (file.hash, hasher.finish());
    ensure!(
        actual == expected,
        "it arrived as {actual}, not {expected}: check the registry's store"
    );
    Ok(())
}
