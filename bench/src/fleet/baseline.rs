//! The usual way to converge a fleet: instances watch etcd, which has a key for each file, and
//! write their status. A controller swaps a pointer once all have acknowledged.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use etcd_client::{Client, Compare, CompareOp, Txn, TxnOp, WatchOptions, WatchStream};
use futures::{StreamExt, TryStreamExt, stream};
use quorate_api::Backoff;
use quorate_policies::values::{Digest, Hasher};

use super::converge::Contender;
use crate::{EtcdCluster, PATIENCE, Process};

const FILES: &str = "files/";
const POINTER: &str = "pointer";
const STATUSES: &str = "status/";
const CONNECTING_AT_ONCE: usize = 64;

pub struct Baseline {
    etcd: EtcdCluster,
    controller: Client,
    statuses: WatchStream,
    instances: usize,
    files: Hashes,
    moves: i64,
}

/// The hash of the file at each key.
#[derive(Default)]
struct Hashes(BTreeMap<Vec<u8>, Digest>);

impl Hashes {
    fn put(&mut self, key: &[u8], content: &[u8]) {
        self.0.insert(key.to_owned(), Digest::of(content));
    }

    fn digest(&self) -> Digest {
        let (mut hasher, hashes) = (Hasher::default(), self.0.values());
        hashes.for_each(|hash| hasher.update(&hash.leading_bits().to_be_bytes()));
        hasher.finish()
    }
}

impl Baseline {
    /// Each instance has its own connection, and writes `records` statuses for each release.
    pub async fn start(instances: usize, records: u8) -> Result<Self> {
        let etcd = EtcdCluster::start(1, &[]).await;
        let address = etcd.members[0].address.to_string();
        let join = async |number| {
            let (client, releases) = watch(&address, FILES).await?;
            tokio::spawn(follow(client, releases, number, records));
            anyhow::Ok(())
        };
        let joins = stream::iter(0..instances).map(join);
        joins
            .buffer_unordered(CONNECTING_AT_ONCE)
            .try_collect::<()>()
            .await?;
        let (controller, statuses) = watch(&address, STATUSES).await?;
        Ok(Self {
            etcd,
            controller,
            statuses,
            instances,
            files: Hashes::default(),
            moves: 0,
        })
    }
}

impl Contender for Baseline {
    fn server(&self) -> &Process {
        &self.etcd.members[0].process
    }

    async fn release(&mut self, changed: Vec<Vec<u8>>) -> Result<()> {
        let puts = changed.into_iter().enumerate().map(|(number, content)| {
            let key = format!("{FILES}{number}");
            self.files.put(key.as_bytes(), &content);
            TxnOp::put(key, content, None)
        });
        let publish = Txn::new().and_then(Vec::from_iter(puts));
        self.controller.txn(publish).await?;
        let digest = self.files.digest();
        let (ack, mut acks) = (status(0, digest), 0);
        while acks < self.instances {
            let news = tokio::time::timeout(PATIENCE, self.statuses.message()).await??;
            let news = news.context("etcd ended the watch")?;
            let records = news.events().iter().filter_map(|event| event.kv());
            acks += records
                .filter(|record| record.value() == ack.as_bytes())
                .count();
        }
        let swap = Txn::new()
            .when([Compare::version(POINTER, CompareOp::Equal, self.moves)])
            .and_then([TxnOp::put(POINTER, digest.to_string(), None)]);
        ensure!(
            self.controller.txn(swap).await?.succeeded(),
            "the pointer has moved"
        );
        self.moves += 1;
        Ok(())
    }

    async fn settle(&self) -> Result<()> {
        Ok(())
    }
}

async fn watch(address: &str, prefix: &str) -> Result<(Client, WatchStream)> {
    let mut client = Client::connect([address], None).await?;
    let options = WatchOptions::new().with_prefix();
    let mut news = client.watch(prefix, Some(options)).await?;
    news.message().await?.context("etcd refused the watch")?;
    Ok((client, news))
}

async fn follow(
    mut client: Client,
    mut releases: WatchStream,
    number: usize,
    records: u8,
) -> Result<()> {
    let (key, mut files) = (format!("{STATUSES}web-{number}"), Hashes::default());
    // etcd sends the events of one transaction together.
    while let Some(news) = releases.message().await? {
        for file in news.events().iter().filter_map(|event| event.kv()) {
            files.put(file.key(), file.value());
        }
        let digest = files.digest();
        for steps_left in (0..records).rev() {
            // etcd refuses writes while 5,000 wait to be applied.
            let (status, mut backoff) = (status(steps_left, digest), Backoff::default());
            while client.put(&*key, &*status, None).await.is_err() {
                backoff.wait().await;
            }
        }
    }
    Ok(())
}

/// Words an instance's status. With no steps left, that is an ACK.
fn status(steps_left: u8, digest: Digest) -> String {
    format!("{steps_left} {digest}")
}
