//! Three nodes on three etcd members, and a fault in the middle of a rollout under load.

use quorate_bench::{
    CONFIG, Cluster, Fault, Load, MANUAL_PLAN, Node, SdkApp, eventually, fetch, until,
};
use reqwest::Method;

use super::{pointer_moves, running};
use crate::{QUORATE, spine::assert_sound};

struct Canary {
    load: Load,
    leader: usize,
    _routers: [Node; 2],
    _apps: [SdkApp; 2],
    cluster: Cluster,
}

impl Canary {
    /// Generation 2 takes a tenth of the traffic through two routers.
    async fn start() -> Self {
        let cluster = Cluster::start(QUORATE, &["--lease", "3s"]).await;
        let fleet = &cluster.fleet;
        let routers = [fleet.router(&[]).await, fleet.router(&[]).await];
        let apps = running(fleet).await;
        let load = Load::start(&routers.each_ref().map(|router| router.listen));
        fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
        load.served_by(2, 1).await;
        Self {
            load,
            leader: cluster.leader().await,
            _routers: routers,
            _apps: apps,
            cluster,
        }
    }

    /// Waits until a node refuses an order for want of a leader, and returns what it says.
    async fn refusal_of(&mut self, node: usize) -> String {
        let url = self.cluster.node(node).url();
        let cli = self.cluster.fleet.cli.via(&url);
        eventually("a refusal", async || {
            let order = cli.api(Method::POST, "/v1/configs/checkout/orders");
            let reply = fetch(order.body(r#"{"action": "resume"}"#)).await.unwrap();
            let blames_etcd = reply.json()["code"] == "no_leader" && reply.body.contains("etcd");
            if blames_etcd {
                Ok(reply.body)
            } else {
                Err(reply)
            }
        })
        .await
    }

    /// Gives the order through the nodes other than the first leader, and sees it carried out.
    async fn promote_without_leader(&mut self) {
        let others = self
            .cluster
            .nodes()
            .enumerate()
            .filter(|(number, _)| *number != self.leader);
        let urls: Vec<_> = others.map(|(_, node)| node.url()).collect();
        let fleet = &mut self.cluster.fleet;
        let all = std::mem::replace(&mut fleet.cli.url, urls.join(","));
        fleet.order("advance").await;
        fleet.rollout_is("COMPLETE").await;
        fleet.cli.url = all;
    }

    /// Every node is back, and tells the same story.
    async fn finish(self) {
        let fleet = &self.cluster.fleet;
        fleet.active(2).await;
        for node in self.cluster.nodes() {
            let (cli, path) = (fleet.cli.via(&node.url()), format!("/v1/configs/{CONFIG}"));
            cli.read_when(&path, "each node", |status| {
                status["active"]["receipt"] == 2
            })
            .await;
            let served =
                async || quorate_bench::get(node.listen, "/", &[]).await.generation() == Some(2);
            until("each node's own router", served).await;
        }
        self.load.served_by(2, 20).await;
        assert_eq!(pointer_moves(fleet).await, [1, 2]);
        assert_sound(fleet, self.load.stop_without_failures().await);
    }
}

#[tokio::test]
async fn killing_the_leader_fails_no_request_and_yields_one_receipt() {
    let mut canary = Canary::start().await;
    canary.cluster.node(canary.leader).process.kill();
    // With the dead node among the URLs.
    canary.cluster.fleet.order("advance").await;
    canary.cluster.fleet.active(2).await;
    canary.cluster.node(canary.leader).restart().await;
    canary.finish().await;
}

#[tokio::test]
async fn a_leader_paused_past_its_lease_answers_and_commits_nothing_from_its_old_state() {
    let mut canary = Canary::start().await;
    let url = canary.cluster.node(canary.leader).url();
    canary.cluster.node(canary.leader).process.pause();
    canary.promote_without_leader().await;

    // These wait in its backlog, to be read the moment it wakes.
    let old = canary.cluster.fleet.cli.via(&url);
    let status = fetch(old.api(Method::GET, "/v1/configs/checkout"));
    let abort = fetch(
        old.api(Method::POST, "/v1/configs/checkout/orders")
            .body(r#"{"action": "abort", "expect_generation": 2}"#),
    );
    let wake = async {
        canary.load.served_by(2, 10).await;
        canary.cluster.node(canary.leader).process.resume();
    };
    let (status, abort, ()) = tokio::join!(status, abort, wake);
    let (status, abort) = (status.unwrap(), abort.unwrap());
    assert!(
        status.status == 503 || status.json()["active"]["generation"] == 2,
        "{status:?}"
    );
    assert!([409, 503].contains(&abort.status), "{abort:?}");
    canary.finish().await;
}

#[tokio::test]
async fn a_leader_cut_off_from_etcd_steps_down() {
    let mut canary = Canary::start().await;
    canary.cluster.inject(canary.leader, Fault::Blackhole);
    canary.refusal_of(canary.leader).await;
    canary.promote_without_leader().await;
    assert_ne!(canary.cluster.leader().await, canary.leader);
    canary.cluster.heal();
    canary.finish().await;
}

#[tokio::test]
async fn without_a_quorum_in_etcd_writes_are_refused_and_traffic_goes_on() {
    let mut canary = Canary::start().await;
    for member in &mut canary.cluster.etcd.members[..2] {
        member.process.kill();
    }
    for node in 0..3 {
        assert!(canary.refusal_of(node).await.contains("quorum"));
        // No node reports rollouts now, so the alert on this series is what tells an operator.
        let node = canary.cluster.node(node);
        until("the node to show that it has no leader", async || {
            node.metric("quorate_registry_has_leader", &[]).await == Some(0.0)
        })
        .await;
    }
    // A node even starts without it, and routes by its saved table.
    canary.cluster.node(2).restart().await;
    let listen = canary.cluster.node(2).listen;
    assert_eq!(quorate_bench::get(listen, "/", &[]).await.status, 200);
    canary.load.served_by(2, 3).await;

    canary.cluster.etcd.members[1].process.restart();
    canary.cluster.fleet.order("advance").await;
    canary.finish().await;
}

#[tokio::test]
async fn a_promotion_whose_reply_is_lost_shows_as_unknown_and_resolves_itself() {
    let canary = Canary::start().await;
    canary.cluster.promote_unknown().await;
    canary.cluster.heal();
    canary.finish().await;
}
