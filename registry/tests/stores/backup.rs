//! Backups, between the two kinds of store.

use std::{
    io::Cursor,
    time::{SystemTime, UNIX_EPOCH},
};

use futures::TryStreamExt;
use quorate_policies::control::keys::{INCARNATION, ORIGIN};
use quorate_registry::{
    backup::{BackupError, Verified, check_whole, export},
    store::Store,
};

use crate::{apply, embedded, etcd, keys, noise, put};

async fn backup(store: &dyn Store) -> Vec<u8> {
    let frames: Vec<_> = export(store).await.unwrap().try_collect().await.unwrap();
    frames.concat()
}

fn verify(bytes: &[u8]) -> Result<Verified<Cursor<&[u8]>>, BackupError> {
    Verified::new(Cursor::new(bytes))
}

#[tokio::test]
async fn a_store_moves_to_etcd_and_back_under_ever_greater_incarnations() {
    let ((_folder, redb), (_cluster, etcd)) = (embedded(), etcd().await);
    let groups = vec![
        put(INCARNATION, "7"),
        put("archive/a", noise(1, 9 << 20)),
        put("live/b", ""),
    ];
    apply(&*redb, groups).await;
    let (_, before) = redb.load("archive/").await.unwrap();

    let (there, now) = (backup(&*redb).await, SystemTime::now());
    let first = verify(&there)
        .unwrap()
        .restore(&*etcd, false, now)
        .await
        .unwrap();
    assert_eq!(
        etcd.get(INCARNATION).await.unwrap().unwrap(),
        first.to_string()
    );

    apply(&*redb, vec![put("live/later", "1")]).await;
    let back = backup(&*etcd).await;
    let refused = verify(&back).unwrap().restore(&*redb, false, now).await;
    assert!(matches!(refused, Err(BackupError::NotEmpty)));
    assert_eq!(keys(&*redb, "live/later").await.len(), 1);

    // Even on a clock that is far behind.
    let second = verify(&back)
        .unwrap()
        .restore(&*redb, true, UNIX_EPOCH)
        .await
        .unwrap();
    assert_eq!(redb.get(ORIGIN).await.unwrap().unwrap(), "7");
    let third = verify(&there)
        .unwrap()
        .restore(&*redb, true, UNIX_EPOCH)
        .await
        .unwrap();
    assert!(7 < first.get() && first < second && second < third);
    assert_eq!(
        keys(&*redb, "").await,
        ["archive/a", "live/b", INCARNATION, ORIGIN]
    );
    assert!(redb.load("archive/").await.unwrap().1 == before);
    check_whole(&*redb).await.unwrap();
}

#[tokio::test]
async fn any_cut_or_changed_byte_is_found() {
    let (_folder, store) = embedded();
    apply(&*store, vec![put("live/a", "1"), put("live/b", "22")]).await;
    let whole = backup(&*store).await;
    assert_eq!(verify(&whole).unwrap().summary.keys, 2);
    for at in 0..whole.len() {
        let mut changed = whole.clone();
        changed[at] ^= 0x40;
        assert!(
            verify(&changed).is_err() && verify(&whole[..at]).is_err(),
            "{at}"
        );
    }
}

#[tokio::test]
async fn a_restore_that_broke_off_is_no_store() {
    let ((_folder, source), cluster) = (
        embedded(),
        quorate_bench::EtcdCluster::start(1, &["--quota-backend-bytes=2000000"]).await,
    );
    apply(&*source, vec![put("archive/a", noise(1, 24 << 20))]).await;
    let (target, bytes) = (
        crate::open_etcd(&cluster.url()).await,
        backup(&*source).await,
    );
    let restore = verify(&bytes)
        .unwrap()
        .restore(&target, false, SystemTime::now());
    assert!(matches!(restore.await, Err(BackupError::Store(_))));
    assert!(matches!(
        check_whole(&target).await,
        Err(BackupError::Unfinished)
    ));
}
