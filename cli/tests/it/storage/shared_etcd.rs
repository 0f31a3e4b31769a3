//! A registry as one user of etcd: it leaves room under the quota, and sets off no alert.

use etcd_client::{AlarmAction, AlarmType};
use quorate_bench::{CONFIG, EtcdCluster, Fleet, metric, until};
use rand::distr::{Alphanumeric, SampleString};

use super::running;
use crate::{QUORATE, commands::says};

#[tokio::test]
async fn near_the_quota_uploads_are_refused_a_rollback_works_and_a_larger_quota_mends_it() {
    let mut etcd = EtcdCluster::start(1, &["--quota-backend-bytes=16777216"]).await;
    let fleet = Fleet::start(QUORATE, &["--store", &etcd.url()]).await;
    let _apps = running(&fleet).await;
    fleet.activate(&fleet.app_bundle("v2")).await;
    // Large files travel alone and small ones in packs, many at a time.
    let lengths = [2 << 20; 8].into_iter().chain([60 << 10; 100]);
    let text = |length| Alphanumeric.sample_string(&mut rand::rng(), length);
    let texts: Vec<_> = lengths.map(|length| (text(12), text(length))).collect();
    let mut files: Vec<_> = texts
        .iter()
        .map(|(name, text)| (&**name, &**text))
        .collect();
    files.push(("app.json", r#"{"marker": "v3"}"#));
    let large = fleet.bundle(&files);

    for _ in 0..2 {
        let refusal = fleet.cli.fails(&["publish", CONFIG, &large]).await;
        says(
            &refusal,
            &[
                "takes no upload",
                "quota of 16 MiB",
                "--quota-backend-bytes",
            ],
        );
    }
    let mut client = etcd.client().await;
    let alarms = client.alarm(AlarmAction::Get, AlarmType::None, None).await;
    assert!(alarms.unwrap().alarms().is_empty());
    fleet.order("rollback").await;
    fleet.active(1).await;

    etcd.set_quota(256 << 20).await;
    fleet.status().await;
    fleet.activate(&large).await;
}

#[tokio::test]
async fn a_node_renews_its_lease_over_one_stream_that_etcd_counts_as_a_success() {
    let etcd = EtcdCluster::start(1, &[]).await;
    let mut fleet = Fleet::start(QUORATE, &["--store", &etcd.url()]).await;
    let count = async |name, code| {
        let labels = [r#"grpc_method="LeaseKeepAlive""#, code];
        let count = metric(etcd.members[0].address, name, &labels).await;
        count.unwrap_or(0.0)
    };
    let renewals = async || count("grpc_server_msg_sent_total", "").await >= 8.0;
    until("eight renewals", renewals).await;
    // A stall of the machine may cost a stream, but not every renewal does.
    let streams = count("grpc_server_started_total", "").await;
    assert!(streams <= 3.0, "{streams} streams");

    fleet.serve.process.terminate().await;
    let succeeded = async || count("grpc_server_handled_total", r#"grpc_code="OK""#).await >= 1.0;
    until("the stream to end well", succeeded).await;
}

#[tokio::test]
async fn a_node_says_that_it_leaves_a_shared_etcd_uncompacted() {
    let etcd = EtcdCluster::start(1, &[]).await;
    etcd.client().await.put("/other", "1", None).await.unwrap();
    let fleet = Fleet::start(QUORATE, &["--store", &etcd.url()]).await;
    fleet
        .serve
        .process
        .says("--auto-compaction-retention")
        .await;
}
