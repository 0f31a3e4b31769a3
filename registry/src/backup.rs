//! A whole store as one stream of bytes, which restores into either kind of store.
//!
//! It begins with the line `quorate backup <format>`. Each key and its value follow, both after
//! their length in four big-endian bytes. The last key is empty, and its value is the digest of all
//! before it. If the store fails halfway, that value is `failed: ` and the reason instead.

use std::{
    io::{self, BufRead, Read, Seek},
    time::SystemTime,
};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use quorate_policies::{
    control::keys::{INCARNATION, ORIGIN},
    values::{Hasher, Incarnation, Revision, Timestamp},
};
use serde::Serialize;

use crate::{
    files::{DamagedFile, FileIndex},
    store::{Batch, Commit, Entry, FORMAT, Group, Store, StoreError, check_format},
};

const TITLE: &str = "quorate backup ";
const FAILED: &str = "failed: ";
/// This key exists from a restore's first write to its last, so that no node starts on half a store.
const RESTORING: &str = "restoring";
const BATCH_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("this is not a quorate backup: make one with `quorate backup`")]
    NotBackup,
    #[error("the backup is cut short or damaged: use another copy")]
    Damaged,
    #[error("the registry could not read all of its store: {0}")]
    Unreadable(String),
    #[error("the store is not empty: restore into a new one, or pass --replace to discard it")]
    NotEmpty,
    #[error("something else is writing to the store: stop every node, and restore again")]
    Disturbed,
    #[error("a restore into this store did not finish: run it again, with --replace")]
    Unfinished,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Summary {
    pub keys: u64,
    /// The total length of the values.
    pub bytes: u64,
}

/// Streams everything in `store` as of one moment, while the store goes on taking commits.
pub async fn export(
    store: &dyn Store,
) -> Result<impl Stream<Item = Result<Bytes, StoreError>> + Send + use<>, StoreError> {
    let (_, entries) = store.scan("").await?;
    let frames = stream::unfold(Some((entries, Hasher::default())), async |state| {
        let (mut entries, mut hasher) = state?;
        let ending = match entries.try_next().await {
            Ok(Some(entry)) => {
                let frame = frame(&entry);
                hasher.update(&frame);
                return Some((Ok(frame), Some((entries, hasher))));
            }
            Ok(None) => hasher.finish().to_string(),
            // The status of the response has been sent, so only its body can carry the reason.
            Err(error) => format!("{FAILED}{error}"),
        };
        Some((Ok(frame(&(String::new(), ending.into()))), None))
    });
    Ok(stream::iter([Ok(format!("{TITLE}{FORMAT}\n").into())]).chain(frames))
}

fn frame((key, value): &Entry) -> Bytes {
    let mut frame = BytesMut::with_capacity(8 + key.len() + value.len());
    for field in [key.as_bytes(), value] {
        frame.put_u32(field.len() as u32);
        frame.put_slice(field);
    }
    frame.freeze()
}

struct Reader<R> {
    source: R,
    hasher: Hasher,
}

impl<R: BufRead> Reader<R> {
    fn new(mut source: R) -> Result<Self, BackupError> {
        let mut line = Vec::new();
        source.by_ref().take(64).read_until(b'\n', &mut line)?;
        let format = line
            .strip_prefix(TITLE.as_bytes())
            .ok_or(BackupError::NotBackup)?;
        match check_format("the backup", &String::from_utf8_lossy(format)) {
            Err(StoreError::Damaged(_)) => return Err(BackupError::Damaged),
            outcome => outcome?,
        }
        let hasher = Hasher::default();
        Ok(Self { source, hasher })
    }

    /// Reads the next entry. It returns `None` at the end, if the checksum is right.
    fn entry(&mut self) -> Result<Option<Entry>, BackupError> {
        let key = String::from_utf8(self.field()?).map_err(|_| BackupError::Damaged)?;
        let entry = (key, Bytes::from(self.field()?));
        if !entry.0.is_empty() {
            self.hasher.update(&frame(&entry));
            return Ok(Some(entry));
        }
        if let Some(reason) = entry.1.strip_prefix(FAILED.as_bytes()) {
            let reason = String::from_utf8_lossy(reason).into_owned();
            return Err(BackupError::Unreadable(reason));
        }
        let intact = entry.1 == self.hasher.clone().finish().to_string();
        intact.then_some(None).ok_or(BackupError::Damaged)
    }

    fn field(&mut self) -> Result<Vec<u8>, BackupError> {
        let length = self.exactly(4)?.as_slice().get_u32();
        self.exactly(length.into())
    }

    /// Reads `length` bytes. It allocates as it reads, since a damaged length can be anything.
    fn exactly(&mut self, length: u64) -> Result<Vec<u8>, BackupError> {
        let mut bytes = Vec::new();
        let read = self.source.by_ref().take(length).read_to_end(&mut bytes)?;
        (read as u64 == length)
            .then_some(bytes)
            .ok_or(BackupError::Damaged)
    }
}

/// A backup that has been read to its end, and whose checksum is right.
pub struct Verified<R> {
    source: R,
    pub summary: Summary,
    /// Files that were already damaged in the store. All else in the backup can be restored.
    pub damaged: Vec<DamagedFile>,
}

impl<R: BufRead + Seek> Verified<R> {
    pub fn new(mut source: R) -> Result<Self, BackupError> {
        let (mut reader, mut summary) = (Reader::new(&mut source)?, Summary::default());
        let mut files = FileIndex::default();
        while let Some(entry) = reader.entry()? {
            summary.keys += 1;
            summary.bytes += entry.1.len() as u64;
            files.note(&entry, reader.source.stream_position()?);
        }
        let damaged = files.damaged(&mut source)?;
        source.rewind()?;
        Ok(Self {
            source,
            summary,
            damaged,
        })
    }

    /// Copies everything into `store`, under a new incarnation. Its number is taken from the clock,
    /// because the backup cannot know which incarnations the fleet has seen since it was made.
    pub async fn restore(
        self,
        store: &dyn Store,
        replace: bool,
        now: SystemTime,
    ) -> Result<Incarnation, BackupError> {
        let (expected, mut existing) = store.scan("").await?;
        let mut writer = Writer {
            store,
            expected,
            groups: Vec::new(),
            bytes: 0,
        };
        let mut incarnation = Incarnation::new(Timestamp::from(now).millis());
        // The incarnation and the mark of a restore are neither copied nor deleted. The new
        // incarnation must exceed both the store's and the backup's.
        let mut is_content = |(key, value): &Entry| {
            if key == INCARNATION {
                let old: Incarnation = serde_json::from_slice(value).unwrap_or_default();
                incarnation = incarnation.max(old.next());
            }
            key != INCARNATION && key != RESTORING
        };
        writer
            .push(RESTORING.to_owned(), Some(Bytes::new()))
            .await?;
        while let Some(entry) = existing.try_next().await? {
            if !replace {
                return Err(BackupError::NotEmpty);
            } else if is_content(&entry) {
                writer.push(entry.0, None).await?;
            }
        }
        let mut reader = Reader::new(self.source)?;
        while let Some(entry) = reader.entry()? {
            if is_content(&entry) {
                writer.push(entry.0, Some(entry.1)).await?;
            } else if entry.0 == INCARNATION {
                // A store that has no record of its identity goes by its incarnation. If the backup
                // has that record, it sorts later and replaces this one.
                writer.push(ORIGIN.to_owned(), Some(entry.1)).await?;
            }
        }
        writer.groups.push(vec![
            (INCARNATION.to_owned(), Some(incarnation.to_string().into())),
            (RESTORING.to_owned(), None),
        ]);
        writer.flush().await?;
        Ok(incarnation)
    }
}

/// Refuses a store that holds only a part of a backup.
pub async fn check_whole(store: &dyn Store) -> Result<(), BackupError> {
    match store.get(RESTORING).await? {
        Some(_) => Err(BackupError::Unfinished),
        None => Ok(()),
    }
}

/// Commits a restore's writes in batches.
struct Writer<'a> {
    store: &'a dyn Store,
    expected: Revision,
    groups: Vec<Group>,
    bytes: usize,
}

impl Writer<'_> {
    async fn push(&mut self, key: String, value: Option<Bytes>) -> Result<(), BackupError> {
        self.bytes += key.len() + value.as_ref().map_or(0, Bytes::len);
        self.groups.push(vec![(key, value)]);
        if self.bytes >= BATCH_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), BackupError> {
        let (expected, groups) = (self.expected, std::mem::take(&mut self.groups));
        (self.expected, self.bytes) = (expected.next(), 0);
        match self.store.commit(Batch { expected, groups }).await {
            Commit::Applied => Ok(()),
            Commit::Conflict => Err(BackupError::Disturbed),
            Commit::Unknown(error) | Commit::Refused(error) => Err(error.into()),
        }
    }
}
