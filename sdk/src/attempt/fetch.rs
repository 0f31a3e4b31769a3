//! Gathers a release's files. Only those that no other generation has are downloaded, and each is
//! hashed as it streams in.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use quorate_api::{Backoff, ClientError};
use quorate_policies::{
    releases::{FileEntry, Release},
    values::{Digest, Hasher},
};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::Semaphore,
};

use super::{Preparation, blocking};
use crate::{
    Fault, Stage,
    bundle::{Files, check_hash, hash_file, verify_folder},
    cache::Cache,
};

const PARALLEL_FILES: usize = 8;
/// A whole fleet downloads at once, so an instance opens another connection only for this many files.
const FILES_PER_CONNECTION: usize = 16;

/// Limits how many of `count` downloads run at once.
fn connections_for(count: usize) -> Semaphore {
    Semaphore::new(count.div_ceil(FILES_PER_CONNECTION).max(1))
}

impl Preparation {
    pub(super) async fn fetch(&self, release: &Arc<Release>) -> Result<Files, Fault> {
        match &self.cache {
            Some(cache) => self.fill_folder(cache, release).await.map(Files::Folder),
            None => self.fill_memory(release).await.map(Files::Memory),
        }
    }

    async fn fill_memory(&self, release: &Release) -> Result<HashMap<Digest, Bytes>, Fault> {
        let (mut contents, mut lacking, mut reused) = (HashMap::new(), Vec::new(), 0);
        for file in release.files.files() {
            let mut neighbours = self.neighbours.iter();
            if let Some(content) = neighbours.find_map(|bundle| bundle.content(file).ok()) {
                contents.insert(file.hash, content);
                reused += 1;
            } else if let Some(sent) = &self.enclosure
                && let Some(content) = sent.packed.get(&file.hash)
            {
                contents.insert(file.hash, content.clone());
                self.reporter.note(|record| {
                    record.downloaded_files += 1;
                    record.downloaded_bytes += content.len() as u64;
                });
            } else {
                lacking.push(file);
            }
        }
        self.reporter.note(|record| record.reused_files += reused);
        let (lacking, connections) = (&lacking, &connections_for(lacking.len()));
        let downloads = stream::iter(0..lacking.len()).map(|index| async move {
            let file = lacking[index];
            let room = || Ok(Vec::with_capacity(file.length as usize));
            Ok::<_, Fault>((file.hash, self.download(file, connections, room).await?))
        });
        let mut downloads = downloads.buffer_unordered(PARALLEL_FILES);
        while let Some((hash, content)) = downloads.next().await.transpose()? {
            contents.insert(hash, content.into());
        }
        Ok(contents)
    }

    /// Creates the generation's folder, which appears whole or not at all. A folder that is already
    /// right is left alone, since an application may be running from it.
    async fn fill_folder(
        &self,
        cache: &Arc<Cache>,
        release: &Arc<Release>,
    ) -> Result<PathBuf, Fault> {
        let disk = |error: io::Error| Fault::disk(Stage::Download, &error);
        let folder = cache.folder(release.generation);
        let (searched, wanted) = (cache.clone(), release.clone());
        let sources = blocking(Stage::Download, move || {
            find_reusable_files(&searched, &wanted).map_err(disk)
        })
        .await?;
        let files = release.files.files();
        let Some(sources) = sources else {
            self.reporter
                .note(|record| record.reused_files = files.len() as u64);
            return Ok(folder);
        };
        let scratch = cache.scratch(&self.reporter.attempt_id()).map_err(disk)?;
        let staging = scratch.path().join("files");
        fs::create_dir(&staging).map_err(disk)?;
        let lacking = files.iter().filter(|it| !sources.contains_key(&it.hash));
        let connections = connections_for(lacking.count());
        stream::iter(0..files.len())
            .map(|index| {
                self.place(
                    &files[index],
                    sources.get(&files[index].hash).cloned(),
                    &staging,
                    &connections,
                )
            })
            .buffer_unordered(PARALLEL_FILES)
            .try_collect::<()>()
            .await?;
        // There is no await between these two, so a cancellation cannot leave the generation
        // without a folder.
        cache.evict(release.generation, &scratch).map_err(disk)?;
        fs::rename(&staging, &folder).map_err(disk)?;
        Ok(folder)
    }

    async fn place(
        &self,
        file: &FileEntry,
        source: Option<PathBuf>,
        staging: &Path,
        connections: &Semaphore,
    ) -> Result<(), Fault> {
        let location = file.path.clone();
        let disk = move |error: io::Error| Fault::disk(Stage::Download, &error).at(&location);
        let path = staging.join(file.path.as_str());
        let (target, hash, failed) = (path.clone(), file.hash, disk.clone());
        if blocking(Stage::Download, move || {
            reuse(source.as_deref(), &target, hash).map_err(failed)
        })
        .await?
        {
            self.reporter.note(|record| record.reused_files += 1);
            return Ok(());
        }
        let written = self
            .download(file, connections, || {
                fs::File::create(&path).map(tokio::fs::File::from_std)
            })
            .await?;
        written.sync_data().await.map_err(disk)
    }

    /// Downloads one file. Each time that the transfer breaks, it starts over with a new sink from
    /// `open`.
    async fn download<W: AsyncWrite + Unpin>(
        &self,
        file: &FileEntry,
        connections: &Semaphore,
        open: impl Fn() -> io::Result<W>,
    ) -> Result<W, Fault> {
        let disk = |error: io::Error| Fault::disk(Stage::Download, &error).at(&file.path);
        let (_turn, mut backoff) = (connections.acquire().await, Backoff::default());
        loop {
            let mut sink = open().map_err(disk)?;
            match self.transfer(file, &mut sink).await {
                Ok(actual) => {
                    check_hash(file, actual)?;
                    self.reporter.note(|record| record.downloaded_files += 1);
                    return Ok(sink);
                }
                Err(Broken::Disk(error)) => return Err(disk(error)),
                Err(Broken::Link(error)) => {
                    let waited = self
                        .pause_if_transient(Stage::Download, error, &mut backoff)
                        .await;
                    waited.map_err(|fault| fault.at(&file.path))?;
                }
            }
        }
    }

    async fn transfer(
        &self,
        file: &FileEntry,
        sink: &mut (impl AsyncWrite + Unpin),
    ) -> Result<Digest, Broken> {
        let (config, enclosure) = (&self.settings.config, self.enclosure.as_ref());
        let mut chunks = match enclosure.and_then(|sent| sent.file(file.hash)) {
            Some(content) => stream::iter([Ok(content)]).boxed(),
            // The future is boxed so that a file which needs no download does not take the memory
            // of one.
            None => Box::pin(self.client.download(config, file.hash))
                .await?
                .boxed(),
        };
        let (mut hasher, mut length) = (Hasher::default(), 0);
        // A file that is too long cannot match its hash, so the download stops before it fills the
        // disk.
        while length <= file.length
            && let Some(chunk) = chunks.try_next().await?
        {
            length += chunk.len() as u64;
            self.reporter
                .note(|record| record.downloaded_bytes += chunk.len() as u64);
            hasher.update(&chunk);
            sink.write_all(&chunk).await?;
        }
        sink.flush().await?;
        Ok(hasher.finish())
    }
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum Broken {
    Link(#[from] ClientError),
    Disk(#[from] io::Error),
}

/// Saves the release, and returns where other generations have a file of each hash. It returns
/// `None` if the release's own folder is already complete.
fn find_reusable_files(
    cache: &Cache,
    release: &Release,
) -> io::Result<Option<HashMap<Digest, PathBuf>>> {
    if cache.release(release.generation).as_ref() != Some(release) {
        cache.save_release(release)?;
    }
    if verify_folder(&cache.folder(release.generation), &release.files).is_ok() {
        return Ok(None);
    }
    let mut sources = HashMap::new();
    for known in cache
        .generations()
        .into_iter()
        .filter_map(|generation| cache.release(generation))
    {
        let folder = cache.folder(known.generation);
        if folder.exists() {
            sources.extend(
                known
                    .files
                    .files()
                    .iter()
                    .map(|file| (file.hash, folder.join(file.path.as_str()))),
            );
        }
    }
    Ok(Some(sources))
}

/// Copies `source` to `target`, and says whether the copy has the right hash. A hard link would be
/// quicker, but then an edit of one generation would change the others.
fn reuse(source: Option<&Path>, target: &Path, hash: Digest) -> io::Result<bool> {
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    let Some(Ok(mut source)) = source.map(fs::File::open) else {
        return Ok(false);
    };
    let mut copy = fs::File::create(target)?;
    io::copy(&mut source, &mut copy)?;
    copy.sync_data()?;
    Ok(hash_file(target)? == hash)
}
