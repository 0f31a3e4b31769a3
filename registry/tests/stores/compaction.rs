//! Whose history a registry may discard, and what it can do as a user of etcd who is not root.

use etcd_client::{Client, GetOptions, Permission};
use quorate_bench::EtcdCluster;
use quorate_registry::store::{Compaction, Etcd, EtcdSettings, EtcdUrl, Store, StoreError};

use crate::{apply, noise, put};

async fn open(cluster: &EtcdCluster, compaction: Compaction, user: Option<&str>) -> Etcd {
    let settings = EtcdSettings {
        compaction,
        user: user.map(|name| (name.to_owned(), "secret".to_owned())),
        ..cluster.url().parse::<EtcdUrl>().unwrap().into()
    };
    Etcd::open(settings).await.unwrap()
}

/// Lets `store` compact, and says whether `client` has lost the revision before.
async fn compacts(store: &Etcd, client: &mut Client) -> bool {
    let before = store.compact(None).await.unwrap();
    apply(store, vec![put("live/a", "1")]).await;
    store.compact(Some(before + 1)).await.unwrap();
    let past = Some(GetOptions::new().with_revision(before));
    match client.get("/quorate/format", past).await {
        Ok(_) => false,
        Err(error) if error.to_string().contains("has been compacted") => true,
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test]
async fn history_is_compacted_only_where_the_registry_is_alone_or_was_told_to() {
    let cluster = EtcdCluster::start(1, &[]).await;
    let mut client = cluster.client().await;
    let [by_default, always, never] = [
        open(&cluster, Compaction::default(), None).await,
        open(&cluster, Compaction::Always, None).await,
        open(&cluster, Compaction::Never, None).await,
    ];
    assert!(compacts(&by_default, &mut client).await);
    assert!(!compacts(&never, &mut client).await);
    for neighbour in ["/a", "/quorate", "/quorate0", "/quorate-2/format", "z"] {
        client.put(neighbour, "1", None).await.unwrap();
        assert!(!compacts(&by_default, &mut client).await, "{neighbour}");
        assert!(compacts(&always, &mut client).await);
        client.delete(neighbour, None).await.unwrap();
    }
}

#[tokio::test]
async fn a_user_with_rights_to_its_prefix_alone_leaves_history_and_minds_the_quota() {
    let flags = ["--quota-backend-bytes=8388608", "--bcrypt-cost=4"];
    let cluster = EtcdCluster::start(1, &flags).await;
    let mut client = cluster.client().await;
    for name in ["root", "quorate"] {
        client.user_add(name, "secret", None).await.unwrap();
        client.role_add(name).await.unwrap();
        client.user_grant_role(name, name).await.unwrap();
    }
    let rights = Permission::read_write("/quorate/").with_prefix();
    client
        .role_grant_permission("quorate", rights)
        .await
        .unwrap();
    let version = client.status().await.unwrap().version().to_owned();
    client.auth_enable().await.unwrap();
    let login = etcd_client::ConnectOptions::new().with_user("root", "secret");
    let address = cluster.members[0].address.to_string();
    let mut root = Client::connect([address], Some(login)).await.unwrap();

    let store = open(&cluster, Compaction::default(), Some("quorate")).await;
    assert!(!compacts(&store, &mut root).await);
    let told = open(&cluster, Compaction::Always, Some("quorate")).await;
    let version: Vec<u32> = version.split('.').map(|n| n.parse().unwrap()).collect();
    let needs_root = match version[..] {
        [3, 4, patch] => patch >= 42,
        [3, 5, patch] => patch >= 28,
        [3, 6, patch] => patch >= 9,
        _ => true,
    };
    assert_eq!(compacts(&told, &mut root).await, !needs_root);

    for index in 0..40 {
        let chunk = put(&format!("chunks/a/{index}"), noise(index, 255 << 10));
        if let Err(error) = store.write(vec![chunk]).await {
            assert!(matches!(error, StoreError::NoRoom(_)), "{error}");
            assert!(index >= 12, "refused at chunk {index}");
            return apply(&store, vec![put("live/a", "2")]).await;
        }
    }
    panic!("10 MiB went into a quota of 8");
}
