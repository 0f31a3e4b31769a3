//! Damage to a store's records is reported. It is never read as other records, or as none.

use std::{fs, io::Cursor, os::unix::fs::FileExt, path::Path};

use futures::TryStreamExt;
use quorate_registry::{
    backup::{Verified, export},
    store::{Embedded, Entry, Store, StoreError},
};

use crate::{apply, embedded, etcd, keys, noise, open_etcd, put};

const PAGE: usize = 4096;

async fn records_in(folder: &Path) -> Result<Vec<Entry>, StoreError> {
    let store = Embedded::open(folder)?;
    let loaded = store.load("").await;
    store.close();
    Ok(loaded?.1)
}

/// A file whose last commit is large, as it is after a crash and after a clean stop.
async fn stored_files() -> ([Vec<u8>; 2], Vec<Entry>) {
    let folder = tempfile::tempdir().unwrap();
    let store = Embedded::open(folder.path()).unwrap();
    for section in ["archive", "live"] {
        let record = |seed| put(&format!("{section}/{seed:03}"), noise(seed, 300));
        apply(&store, (0..30).map(record).collect()).await;
    }
    let (_, records) = store.load("").await.unwrap();
    let read = || fs::read(folder.path().join("store.redb")).unwrap();
    let crashed = read();
    store.close();
    ([crashed, read()], records)
}

#[tokio::test]
async fn whichever_page_is_damaged_a_store_opens_whole_or_says_to_restore() {
    let (files, records) = stored_files().await;
    let mut refusals = 0;
    for file in &files {
        let is_used = |page: &usize| file[*page..][..PAGE].iter().any(|byte| *byte != 0);
        for page in (0..file.len()).step_by(PAGE).filter(is_used) {
            // A page's kind, its count of entries, and something that it holds.
            for at in [0, 2, 200] {
                let (folder, mut damaged) = (tempfile::tempdir().unwrap(), file.clone());
                damaged[page + at] ^= 4;
                fs::write(folder.path().join("store.redb"), damaged).unwrap();
                match records_in(folder.path()).await {
                    Ok(found) => assert!(found == records, "byte {at} of the page at {page}"),
                    Err(StoreError::Damaged(_)) => refusals += 1,
                    Err(error) => panic!("byte {at} of the page at {page}: {error}"),
                }
            }
        }
    }
    assert!(refusals > 10, "{refusals}");
}

#[tokio::test]
async fn a_file_that_is_cut_short_says_to_restore() {
    let ([file, _], _) = stored_files().await;
    for length in [100, PAGE, 4 * PAGE] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("store.redb"), &file[..length]).unwrap();
        let outcome = records_in(folder.path()).await;
        assert!(
            matches!(outcome, Err(StoreError::Damaged(_))),
            "{outcome:?}"
        );
    }
}

#[tokio::test]
async fn records_that_are_damaged_while_the_store_is_open_fail_the_backup() {
    // These are more than redb's cache holds, so that some must be read from the file.
    let (folder, store) = embedded();
    let record = |number| put(&format!("archive/{number:02}"), vec![b'x'; 250 << 10]);
    apply(&*store, (0..64).map(record).collect()).await;
    let path = folder.path().join("store.redb");
    let file = fs::File::options().write(true).open(&path).unwrap();
    for (page, bytes) in (0..).zip(fs::read(path).unwrap().chunks(PAGE)) {
        if bytes == [b'x'; PAGE] {
            file.write_all_at(b"y", page * PAGE as u64).unwrap();
        }
    }
    let frames: Vec<_> = export(&*store).await.unwrap().try_collect().await.unwrap();
    let error = Verified::new(Cursor::new(frames.concat())).err().unwrap();
    let error = error.to_string();
    assert!(
        error.contains("under archive/") && error.contains("restore a backup"),
        "{error}"
    );
}

#[tokio::test]
async fn a_damaged_record_in_etcd_is_reported_and_can_be_replaced() {
    let (cluster, store) = etcd().await;
    let record = [&noise(1, 2000)[..], b"a needle", &noise(2, 2000)].concat();
    apply(&*store, vec![put("live/a", record)]).await;
    let whole = open_etcd(&cluster.url()).await;
    whole.clear_if_damaged().await.unwrap();
    assert_eq!(keys(&*store, "").await, ["live/a"]);

    cluster.damage("a needle").await;
    assert!(matches!(store.load("").await, Err(StoreError::Damaged(_))));
    whole.clear_if_damaged().await.unwrap();
    assert_eq!(keys(&*store, "").await, [""; 0]);
}

#[tokio::test]
async fn a_file_that_is_emptied_or_gone_is_no_new_store() {
    let spoilers: [fn(&Path); 2] = [
        |file| fs::write(file, "").unwrap(),
        |file| fs::remove_file(file).unwrap(),
    ];
    for spoil in spoilers {
        let folder = tempfile::tempdir().unwrap();
        records_in(folder.path()).await.unwrap();
        spoil(&folder.path().join("store.redb"));
        assert!(matches!(
            records_in(folder.path()).await,
            Err(StoreError::Damaged(_))
        ));
        Embedded::open_to_replace(folder.path()).unwrap().close();
        assert!(records_in(folder.path()).await.unwrap().is_empty());
    }
}
