//! What is particular to the store in a folder.

use std::fs;

use quorate_registry::store::{Embedded, Store, StoreError};

use crate::{apply, embedded, put};

#[tokio::test]
async fn a_folder_has_one_owner_at_a_time_and_keeps_its_commits() {
    let (folder, store) = embedded();
    apply(&*store, vec![put("live/a", "1")]).await;
    assert!(matches!(
        Embedded::open(folder.path()),
        Err(StoreError::InUse(_))
    ));
    drop(store);
    // A child that another test is just forking can hold the lock for a moment.
    let reopen = async || Embedded::open(folder.path());
    let store = quorate_bench::eventually("the folder", reopen).await;
    let (revision, entries) = store.load("").await.unwrap();
    assert_eq!(
        (revision.get(), entries),
        (1, vec![("live/a".into(), "1".into())])
    );
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("store.format", "2\n"),
        ("store.redb", "whatever comes next"),
    ];
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let error = Embedded::open(folder.path()).err().unwrap();
    assert!(
        matches!(error, StoreError::NewerFormat { found: 2, .. }),
        "{error}"
    );
    for (name, text) in files {
        assert_eq!(fs::read_to_string(folder.path().join(name)).unwrap(), text);
    }
}
