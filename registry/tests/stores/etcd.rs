//! What is particular to etcd: the election, lost replies, the quota.

use quorate_bench::{EtcdCluster, Fault, FaultProxy, etcd_url, eventually, free_address};
use quorate_policies::values::Revision;
use quorate_registry::store::{Batch, Commit, Election, Etcd, EtcdUrl, Store, StoreError};

use crate::{apply, attempt, keys, noise, open_etcd, put};

async fn wins(election: &mut Election) -> Etcd {
    let poll = async || {
        election
            .poll()
            .await
            .map_err(Some)?
            .leading
            .ok_or(None::<StoreError>)
    };
    eventually("the lead", poll).await
}

#[tokio::test]
async fn a_deposed_leader_writes_nothing_even_at_the_right_revision() {
    let cluster = EtcdCluster::start(1, &[]).await;
    let store = open_etcd(&cluster.url()).await;
    let [mut first, mut second] =
        ["first", "second"].map(|info| Election::new(&store, info.into()));
    let old = wins(&mut first).await;
    let poll = second.poll().await.unwrap();
    assert!(poll.leading.is_none());
    assert_eq!(poll.infos, [&b"first"[..], b"second"]);

    // The first is no longer polled, so its lease runs out.
    let new = wins(&mut second).await;
    assert!(matches!(
        attempt(&old, vec![put("live/a", "1")]).await,
        Commit::Conflict
    ));
    assert!(old.write(vec![put("files/a", "1")]).await.is_err());
    apply(&new, vec![put("live/b", "1")]).await;
    assert_eq!(keys(&store, "").await, ["live/b"]);

    assert!(first.poll().await.unwrap().leading.is_none());
    second.resign().await;
    assert!(first.poll().await.unwrap().leading.is_some());
}

#[tokio::test]
async fn a_lost_reply_is_unknown_and_leaves_whole_groups_in_order() {
    let cluster = EtcdCluster::start(1, &[]).await;
    let proxy = FaultProxy::start(cluster.members[0].address).await;
    // The first member is down: the store moves on to the next.
    let store = open_etcd(&etcd_url([free_address(), proxy.address])).await;
    let pair = |number| {
        ["a", "b"]
            .map(|side| put(&format!("live/{number:03}{side}"), "1"))
            .concat()
    };
    let groups: Vec<_> = (0..200).map(pair).collect();

    proxy.inject(Fault::DropRepliesAfter("live/100a"));
    let batch = Batch {
        expected: Revision::new(0),
        groups: groups.clone(),
    };
    assert!(matches!(store.commit(batch).await, Commit::Unknown(_)));
    proxy.heal();
    apply(&store, vec![]).await;

    let landed = keys(&store, "").await;
    assert!((202..400).contains(&landed.len()), "{}", landed.len());
    let prefix = groups[..landed.len() / 2].iter().flatten();
    assert!(prefix.map(|(key, _)| key).eq(&landed));
}

#[tokio::test]
async fn overwriting_fits_the_quota_with_compaction_and_is_refused_clearly_without() {
    let cluster = EtcdCluster::start(1, &["--quota-backend-bytes=16777216"]).await;
    let store = open_etcd(&cluster.url()).await;
    let write = |seed| vec![put("live/a", noise(seed, 400 << 10))];
    for seed in 0..60 {
        apply(&store, write(seed)).await;
        let now = store.compact(None).await.unwrap();
        store.compact(Some(now)).await.unwrap();
    }
    for seed in 0..200 {
        if let Commit::Refused(error) = attempt(&store, write(seed)).await {
            assert!(matches!(error, StoreError::Full(_)), "{error}");
            assert!(store.get("live/a").await.unwrap().is_some());
            return;
        }
    }
    panic!("80 MB went into a quota of 16");
}

#[tokio::test]
async fn prefixes_are_apart_and_a_newer_format_is_refused() {
    let cluster = EtcdCluster::start(1, &[]).await;
    let url = |name| format!("{}/{name}", cluster.url());
    apply(&open_etcd(&url("a")).await, vec![put("live/a", "1")]).await;
    assert!(keys(&open_etcd(&url("ab")).await, "").await.is_empty());

    let address = cluster.members[0].address.to_string();
    let mut raw = etcd_client::Client::connect([address], None).await.unwrap();
    let written = raw.put("/a/format", "2", None).await.unwrap();
    let error = Etcd::open(url("a").parse::<EtcdUrl>().unwrap().into())
        .await
        .err()
        .unwrap();
    assert!(
        matches!(error, StoreError::NewerFormat { found: 2, .. }),
        "{error}"
    );
    let read = raw.get("/a/format", None).await.unwrap();
    assert_eq!(
        read.header().unwrap().revision(),
        written.header().unwrap().revision()
    );
}

#[test]
fn addresses_are_checked() {
    for good in ["etcd://a", "etcd://a:1, [::1]:2/prod/"] {
        assert!(good.parse::<EtcdUrl>().is_ok(), "{good}");
    }
    for bad in [
        "a:1",
        "http://a:1",
        "etcd://",
        "etcd://a:x",
        "etcd://a,",
        "etcd://u:p@a",
        "etcd://a/b/c",
    ] {
        assert!(bad.parse::<EtcdUrl>().is_err(), "{bad}");
    }
}

#[tokio::test]
async fn keys_laid_out_in_format_1_are_read() {
    let cluster = EtcdCluster::start(1, &[]).await;
    let address = cluster.members[0].address.to_string();
    let mut raw = etcd_client::Client::connect([address], None).await.unwrap();
    let compressed = zstd::encode_all(&b"value"[..], 0).unwrap();
    for (key, value) in [
        ("format", &b"1"[..]),
        ("revision", b"7"),
        ("data/a", b"=value"),
        ("data/b", &[b"z", &compressed[..]].concat()),
        ("data/c", b"p000000000000000700000000 2"),
        ("parts/c\x00000000000000000700000000/0", &compressed[..5]),
        ("parts/c\x00000000000000000700000000/1", &compressed[5..]),
    ] {
        raw.put(format!("/quorate/{key}"), value, None)
            .await
            .unwrap();
    }
    let loaded = open_etcd(&cluster.url()).await.load("").await.unwrap();
    let entries = ["a", "b", "c"].map(|key| (key.to_owned(), "value".into()));
    assert_eq!(loaded, (Revision::new(7), entries.into()));
}
