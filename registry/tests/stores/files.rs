//! Files by hash.

use std::{collections::HashSet, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::stream;
use quorate_policies::{
    releases::{FileEntry, Listing},
    values::{ConfigName, Digest},
};
use quorate_registry::{
    files::{Files, FilesError},
    store::Store,
};

use crate::{embedded, keys, noise};

crate::on_both!(
    files_come_back_whole_and_a_bad_upload_harms_none,
    files_read_ahead_stay_in_memory_until_a_release_leaves_them_out,
);

pub fn config() -> ConfigName {
    "checkout".parse().unwrap()
}

pub async fn upload(files: &Files, hash: Digest, content: &Bytes) -> Result<(), FilesError> {
    let pieces = content
        .chunks(100_000)
        .map(|piece| Ok::<_, String>(content.slice_ref(piece)));
    files.put(&config(), hash, stream::iter(pieces)).await
}

pub fn listing(hash: Digest, length: usize) -> Listing {
    let (path, length) = ("a".parse().unwrap(), length as u64);
    vec![FileEntry { path, hash, length }].try_into().unwrap()
}

async fn files_come_back_whole_and_a_bad_upload_harms_none(store: Arc<dyn Store>) {
    let (files, config) = (Files::new(store), config());
    for length in [0, 1, 255 << 10, (255 << 10) + 1, 2 * (255 << 10), 1 << 20] {
        let content = noise(1, length);
        let hash = Digest::of(&content);
        let other = noise(2, length + 1);
        assert!(matches!(
            upload(&files, hash, &other).await,
            Err(FilesError::OtherHash(_))
        ));
        assert_eq!(files.missing(&config, &[hash, hash]).await.unwrap(), [hash]);
        assert!(matches!(
            files.read(&config, hash).await,
            Err(FilesError::NotFound(_))
        ));

        upload(&files, hash, &content).await.unwrap();
        upload(&files, hash, &other).await.unwrap_err();
        assert!(files.read(&config, hash).await.unwrap() == content);
        files.check(&config, &listing(hash, length)).await.unwrap();
        files
            .check(&config, &listing(hash, length + 1))
            .await
            .unwrap_err();
        files
            .read(&"pricing".parse().unwrap(), hash)
            .await
            .unwrap_err();
    }
}

async fn files_read_ahead_stay_in_memory_until_a_release_leaves_them_out(store: Arc<dyn Store>) {
    let (files, config) = (Files::new(store.clone()), config());
    let mut entries = Vec::new();
    for seed in 0..40 {
        let (content, path) = (noise(seed, 300), seed.to_string().parse().unwrap());
        let (hash, length) = (Digest::of(&content), 300);
        upload(&files, hash, &content).await.unwrap();
        entries.push(FileEntry { path, hash, length });
    }
    let (kept, dropped) = (entries[0].hash, entries[1].hash);
    files
        .read_ahead(&config, &entries.try_into().unwrap())
        .await;

    let chunks = keys(&*store, "chunks/").await.into_iter();
    let damage = chunks.map(|key| crate::put(&key, "damaged")).collect();
    store.write(damage).await.unwrap();
    files.read(&config, dropped).await.unwrap();
    files.check(&config, &listing(kept, 300)).await.unwrap();
    files.read(&config, kept).await.unwrap();
    files.read(&config, dropped).await.unwrap_err();
    assert_eq!(files.missing(&config, &[kept]).await.unwrap(), [kept]);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_frees_all_but_what_is_kept_or_promised() {
    let (_folder, store) = embedded();
    let (files, config) = (Files::new(store.clone()), config());
    let contents = [1, 2, 3, 4].map(|seed| noise(seed, 600 << 10));
    let [kept, promised, dropped, fresh] = contents.each_ref().map(|bytes| Digest::of(bytes));
    for content in [&contents[0], &contents[0], &contents[1], &contents[2]] {
        upload(&files, Digest::of(content), content).await.unwrap();
    }
    upload(&files, Digest::of(b"other"), &contents[0])
        .await
        .unwrap_err();

    // A new leader does not know what the last one promised.
    let (all, hour) = (keys(&*store, "").await, Duration::from_secs(3600));
    tokio::time::advance(hour).await;
    Files::new(store.clone())
        .sweep(&config, &HashSet::new())
        .await
        .unwrap();
    assert_eq!(keys(&*store, "").await, all);

    assert_eq!(files.missing(&config, &[promised]).await.unwrap(), []);
    upload(&files, fresh, &contents[3]).await.unwrap();
    files.sweep(&config, &HashSet::from([kept])).await.unwrap();
    assert!(files.read(&config, dropped).await.is_err());
    for hash in [kept, promised, fresh] {
        assert_eq!(Digest::of(&files.read(&config, hash).await.unwrap()), hash);
    }
    assert_eq!(keys(&*store, "chunks/").await.len(), 3 * 3);
    assert_eq!(
        files.configs().await.unwrap(),
        HashSet::from([config.clone()])
    );

    tokio::time::advance(hour).await;
    files.sweep(&config, &HashSet::new()).await.unwrap();
    assert_eq!(keys(&*store, "").await, [""; 0]);
}
