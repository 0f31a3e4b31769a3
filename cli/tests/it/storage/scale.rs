//! The largest fleet on etcd, with its default limits.

use futures::{StreamExt, stream};
use quorate_bench::{CONFIG, EtcdCluster, Fleet, QUICK_PLAN, client, eventually, fetch};
use serde_json::{Value, json};

use crate::QUORATE;

const MEMBERS: usize = 10_000;
/// etcd's default quota, shared out over a year of ten releases each working day.
const BYTES_PER_RELEASE: usize = (2 << 30) / 2500;

/// Has every member report `generations`.
async fn report(fleet: &Fleet, sequence: u64, generations: Value) {
    let (client, generations) = (&client(), &generations);
    let send = async |number: usize| {
        let name = format!("web-{number}");
        let report = json!({
            "boot": quorate_policies::values::Digest::of(name.as_bytes()).hex()[..16],
            "sequence": sequence,
            "profile": { "zone": format!("zone-{}", number % 3) },
            "status": { "generations": generations },
        });
        let url = format!("{}/v1/configs/{CONFIG}/instances/{name}", fleet.cli.url);
        eventually("an assignment", async || {
            let request = client.put(&url).bearer_auth(&fleet.cli.token).json(&report);
            let reply = fetch(request).await.unwrap();
            if reply.status == 200 {
                Ok(reply)
            } else {
                Err(reply)
            }
        })
        .await
    };
    let replies = stream::iter(0..MEMBERS).map(send).buffer_unordered(200);
    replies.count().await;
}

#[tokio::test]
async fn ten_thousand_members_promote_and_a_year_of_such_releases_fits_the_quota() {
    let etcd = EtcdCluster::start(1, &[]).await;
    let mut fleet = Fleet::start(QUORATE, &["--store", &etcd.url(), "--lease", "100s"]).await;
    let plan = QUICK_PLAN.replace("quorum = {", r#"quorum = { zone = "100%", "#);
    report(&fleet, 1, json!([])).await;
    fleet.publish(&fleet.app_bundle("v1"), &plan).await;
    let status = fleet.rollout_is("AWAITING_QUORUM").await;
    let release = fleet
        .cli
        .read_when("/v1/configs/checkout/releases/1", "it", |_| true)
        .await;
    let acknowledged = json!([{
        "generation": 1,
        "digest": release["digest"],
        "validator": release["terms"]["validator"],
        "state": "HEALTHY_ACKED",
        "ack": {
            "membership_epoch": status["membership_epoch"],
            "rollout_epoch": status["rollout_epoch"],
            "apply_sequence": 1,
            "healthy_ms": 100,
        },
    }]);
    report(&fleet, 2, acknowledged).await;
    fleet.active(1).await;

    fleet.serve.process.terminate().await;
    fleet.serve.restart().await;
    let receipt = fleet
        .cli
        .read_when("/v1/configs/checkout/receipts/1", "it", |_| true)
        .await;
    assert_eq!(
        receipt["grounds"]["acks"].as_array().map(Vec::len),
        Some(MEMBERS)
    );

    let address = etcd.members[0].address.to_string();
    let mut raw = etcd_client::Client::connect([address], None).await.unwrap();
    let mut kept = 0;
    for prefix in ["/quorate/data/archive/", "/quorate/parts/archive/"] {
        let all = Some(etcd_client::GetOptions::new().with_prefix());
        let found = raw.get(prefix, all).await.unwrap();
        kept += found
            .kvs()
            .iter()
            .map(|kv| kv.key().len() + kv.value().len())
            .sum::<usize>();
    }
    assert!((1..BYTES_PER_RELEASE / 2).contains(&kept), "{kept}");
}
