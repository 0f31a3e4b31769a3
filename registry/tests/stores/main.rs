//! The stores and what is built straight on them, against redb and a real etcd.

#![allow(clippy::unwrap_used, reason = "in a test it is an assertion")]

mod backup;
mod compaction;
mod conformance;
mod damage;
mod embedded;
mod etcd;
mod files;
mod retention;

use std::sync::Arc;

use bytes::Bytes;
use quorate_bench::EtcdCluster;
use quorate_registry::store::{Batch, Commit, Embedded, Etcd, EtcdUrl, Group, Store};
use rand::{Rng, SeedableRng, rngs::StdRng};
use tempfile::TempDir;

fn embedded() -> (TempDir, Arc<dyn Store>) {
    let folder = TempDir::new().unwrap();
    let store = Embedded::open(folder.path()).unwrap();
    (folder, Arc::new(store))
}

async fn open_etcd(url: &str) -> Etcd {
    Etcd::open(url.parse::<EtcdUrl>().unwrap().into())
        .await
        .unwrap()
}

async fn etcd() -> (EtcdCluster, Arc<dyn Store>) {
    let cluster = EtcdCluster::start(1, &[]).await;
    let store = open_etcd(&cluster.url()).await;
    (cluster, Arc::new(store))
}

/// Makes a test for each kind of store out of each function that takes one.
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        mod on_redb {$(
            #[tokio::test]
            async fn $test() {
                let (_folder, store) = crate::embedded();
                super::$test(store).await;
            }
        )+}
        mod on_etcd {$(
            #[tokio::test]
            async fn $test() {
                let (_cluster, store) = crate::etcd().await;
                super::$test(store).await;
            }
        )+}
    };
}
use on_both;

fn put(key: &str, value: impl Into<Bytes>) -> Group {
    vec![(key.to_owned(), Some(value.into()))]
}

/// Commits at whatever revision the store has.
async fn attempt(store: &dyn Store, groups: Vec<Group>) -> Commit {
    let (expected, _) = store.load("none/").await.unwrap();
    store.commit(Batch { expected, groups }).await
}

async fn apply(store: &dyn Store, groups: Vec<Group>) {
    let outcome = attempt(store, groups).await;
    assert!(matches!(outcome, Commit::Applied), "{outcome:?}");
}

async fn keys(store: &dyn Store, prefix: &str) -> Vec<String> {
    let (_, entries) = store.load(prefix).await.unwrap();
    entries.into_iter().map(|(key, _)| key).collect()
}

/// Bytes that do not compress.
fn noise(seed: u64, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes.into()
}
