//! What every store must do.

use std::sync::Arc;

use futures::{TryStreamExt, future::join_all};
use quorate_policies::values::Revision;
use quorate_registry::store::{Batch, Commit, Store};

use crate::{apply, keys, noise, put};

crate::on_both!(
    one_of_several_batches_for_a_revision_applies,
    reads_keep_to_their_prefix_and_order,
    the_last_keys_are_found_however_they_are_numbered,
    values_of_any_size_replace_each_other_whole,
    ten_thousand_groups_are_one_revision_and_a_scan_sees_none_of_a_later_one,
);

async fn one_of_several_batches_for_a_revision_applies(store: Arc<dyn Store>) {
    let batch = |writer: u8| Batch {
        expected: Revision::new(0),
        groups: vec![put(&format!("live/{writer}"), "1")],
    };
    let outcomes = join_all((0..8).map(|writer| store.commit(batch(writer)))).await;
    let winner = outcomes
        .iter()
        .position(|outcome| matches!(outcome, Commit::Applied));
    let conflicts = outcomes
        .iter()
        .filter(|outcome| matches!(outcome, Commit::Conflict));
    assert_eq!(conflicts.count(), 7);
    assert_eq!(
        keys(&*store, "").await,
        [format!("live/{}", winner.unwrap())]
    );

    store.write(vec![put("files/a", "")]).await.unwrap();
    assert_eq!(store.load("").await.unwrap().0, Revision::new(1));
    apply(&*store, vec![]).await;
    let late = Batch {
        expected: Revision::new(1),
        ..batch(9)
    };
    assert!(matches!(store.commit(late).await, Commit::Conflict));
    assert_eq!(store.load("").await.unwrap().0, Revision::new(2));
}

async fn reads_keep_to_their_prefix_and_order(store: Arc<dyn Store>) {
    let all = ["a/2", "a0", "a/1", "a", "a/用", "a/3", "b/1"];
    apply(&*store, all.map(|key| put(key, key)).into()).await;
    assert_eq!(keys(&*store, "a/").await, ["a/1", "a/2", "a/3", "a/用"]);
    assert_eq!(store.get("a").await.unwrap().unwrap(), "a");
    assert_eq!(store.get("a/").await.unwrap(), None);

    let cases: [(_, _, &[&str]); 6] = [
        (None, 2, &["a/用", "a/3"]),
        (Some("a/3"), usize::MAX, &["a/2", "a/1"]),
        (Some("z"), 1, &["a/用"]),
        (Some("a/1"), 9, &[]),
        (Some(""), 9, &[]),
        (None, 0, &[]),
    ];
    for (before, limit, expected) in cases {
        let page = store.last("a/", before, limit).await.unwrap();
        let values: Vec<_> = page.into_iter().map(|(_, value)| value).collect();
        assert_eq!(values, expected, "{before:?} {limit}");
    }
}

async fn the_last_keys_are_found_however_they_are_numbered(store: Arc<dyn Store>) {
    let series: [Vec<String>; 4] = [
        (95..130).map(|n| format!("dense/{n:04}")).collect(),
        (1..30).map(|n| format!("gaps/{:04}", n * n)).collect(),
        (1..30).map(|n| format!("unpadded/{}", n + 90)).collect(),
        (0..30)
            .map(|n| format!("words/1{}", "x".repeat(n)))
            .collect(),
    ];
    for mut all in series {
        apply(&*store, all.iter().map(|key| put(key, "")).collect()).await;
        all.sort();
        let prefix = all[0].split_inclusive('/').next().unwrap();
        for (end, limit) in [(all.len(), 1), (all.len(), 8), (20, 8), (9, 8), (5, 8)] {
            let before = all.get(end).map(String::as_str);
            let page = store.last(prefix, before, limit).await.unwrap();
            let found: Vec<_> = page.iter().map(|(key, _)| key).collect();
            assert_eq!(found, Vec::from_iter(all[..end].iter().rev().take(limit)));
        }
    }
}

async fn values_of_any_size_replace_each_other_whole(store: Arc<dyn Store>) {
    for length in [5 << 20, 0, 100 << 10, 2 << 20, 1000] {
        let value = noise(length as u64, length);
        let group = [put("live/a", value.clone()), put("live/b", value.clone())].concat();
        // Of two writes to a key in one batch, the later stands.
        apply(&*store, vec![put("live/a", noise(1, 1 << 20)), group]).await;
        let (_, entries) = store.load("live/").await.unwrap();
        assert!(entries == [("live/a".into(), value.clone()), ("live/b".into(), value)]);
        assert!(store.last("live/", None, 1).await.unwrap() == entries[1..]);
        let both = store.get_many(vec!["live/b".into(), "live/a".into()]).await;
        assert!(both.unwrap() == [1, 0].map(|index| Some(entries[index].1.clone())));
    }
    apply(
        &*store,
        vec![vec![("live/a".into(), None), ("live/c".into(), None)]],
    )
    .await;
    assert_eq!(keys(&*store, "").await, ["live/b"]);
}

async fn ten_thousand_groups_are_one_revision_and_a_scan_sees_none_of_a_later_one(
    store: Arc<dyn Store>,
) {
    let names: Vec<_> = (0..10_000)
        .map(|number| format!("live/{number:05}"))
        .collect();
    apply(&*store, names.iter().map(|key| put(key, "old")).collect()).await;
    let (revision, scan) = store.scan("live/").await.unwrap();
    apply(
        &*store,
        vec![put("live/09999", "new"), put("live/x", "new")],
    )
    .await;
    let entries: Vec<_> = scan.try_collect().await.unwrap();
    assert_eq!(revision, Revision::new(1));
    let asked = [&names[9800..], &["live/y".into(), "live/x".into()]].concat();
    let values = store.get_many(asked).await.unwrap();
    let (old, new) = (Some("old".into()), Some("new".into()));
    assert!(values[..199].iter().all(|value| *value == old));
    assert_eq!(values[199..], [new.clone(), None, new]);
    assert!(entries.iter().map(|(key, _)| key).eq(&names));
    assert!(entries.iter().all(|(_, value)| value == "old"));
}
