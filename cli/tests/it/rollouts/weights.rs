//! How a weight turns into traffic.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use quorate_bench::{
    CONFIG, Exchange, Fault, FaultProxy, Fleet, Load, MANUAL_PLAN, Node, Puppet, client, fetch, get,
};
use serde_json::json;

use super::{three_zones, weighs};
use crate::QUORATE;

/// Of `users` users, those who get generation 2.
async fn canary_users(fleet: &Fleet, users: u32) -> BTreeSet<u32> {
    let client = client();
    let visit = async |user| {
        let request = client.get(format!("http://{}/", fleet.serve.listen));
        let reply = fetch(request.header("x-canary-key", format!("user-{user}")))
            .await
            .unwrap();
        assert_eq!(reply.status, 200);
        (reply.generation() == Some(2)).then_some(user)
    };
    let visits: Vec<_> = stream::iter(0..users)
        .map(visit)
        .buffer_unordered(4)
        .collect()
        .await;
    visits.into_iter().flatten().collect()
}

#[tokio::test]
async fn returning_users_keep_their_side_and_a_raise_moves_nobody_back() {
    let (_apps, fleet) = three_zones(&[]).await;
    fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    fleet.acknowledged(2, 3).await;
    weighs(&fleet, "10%").await;
    let first = canary_users(&fleet, 10_000).await;
    assert!((900..=1100).contains(&first.len()), "{}", first.len());
    assert_eq!(canary_users(&fleet, 10_000).await, first);
    let among = |users| first.range(..users).copied().collect::<BTreeSet<_>>();
    fleet.cli.ok(&["weight", CONFIG, "25%"]).await;
    weighs(&fleet, "25%").await;
    let raised = canary_users(&fleet, 2000).await;
    assert!(raised.is_superset(&among(2000)) && raised.len() > 400);
}

#[tokio::test]
async fn the_ends_of_the_scale_are_exact_and_nonsense_is_refused() {
    let (_apps, fleet) = three_zones(&[]).await;
    fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    fleet.acknowledged(2, 3).await;
    for (weight, expected) in [("0", 0), ("100", 300)] {
        fleet.cli.ok(&["weight", CONFIG, weight]).await;
        weighs(&fleet, &format!("{weight}%")).await;
        assert_eq!(canary_users(&fleet, 300).await.len(), expected);
    }
    for weight in ["NaN", "-1", "101"] {
        let said = fleet.cli.fails(&["weight", CONFIG, weight]).await;
        assert!(said.contains("from 0% to 100%"), "{said}");
    }
    assert_eq!(fleet.status().await["rollout"]["requested_weight"], "100%");
}

#[tokio::test]
async fn half_the_traffic_is_not_sent_to_one_holder_of_twenty() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let address = fleet.serve.admin.to_string();
    let start = |number: u32| {
        let profile = json!({ "address": address, "labels": { "seat": number.to_string() } });
        Puppet::start(&fleet.cli, &format!("web-{number}"), profile)
    };
    let _puppets: Vec<_> = (0..20).map(start).collect();
    fleet.registered(20).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    fleet
        .publish(
            &fleet.app_bundle("v2"),
            "stage = [{ select.seat = '0', weight = '50%', manual = true }]",
        )
        .await;
    assert_eq!(
        weighs(&fleet, "5%").await["rollout"]["requested_weight"],
        "50%"
    );
    let shown = fleet.cli.ok(&["status", CONFIG]).await;
    assert!(shown.contains("the candidate's holders are 5%"), "{shown}");
}

#[tokio::test]
async fn no_request_fails_at_any_step_while_one_of_two_routers_lags() {
    let (_apps, fleet) = three_zones(&["--lease", "60s"]).await;
    let link = FaultProxy::start(fleet.serve.admin).await;
    let lagging = Node::start(&fleet.cli.via(&link.url()), &["router", "--route", CONFIG]).await;
    let load = Load::start(&[fleet.serve.listen, lagging.listen]);
    fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    fleet.acknowledged(2, 3).await;
    for step in [
        &["weight", CONFIG, "100%"][..],
        &["advance", CONFIG],
        &["rollback", CONFIG],
    ] {
        fleet
            .status_when("both routers", |status| status["routers_applied"] == true)
            .await;
        link.inject(Fault::Delay);
        fleet.cli.ok(step).await;
        load.sees(60, |exchange: &Exchange| exchange.target == lagging.listen)
            .await;
        link.heal();
        fleet.active(if step[0] == "advance" { 2 } else { 1 }).await;
    }
    load.served_by(1, 40).await;
    load.stop_without_failures().await;
}

#[tokio::test]
async fn a_declared_stand_in_serves_for_its_elder_and_for_no_other() {
    let (_apps, fleet) = three_zones(&[]).await;
    let plan = fleet.file("plan.toml", quorate_bench::QUICK_PLAN);
    for (marker, elder) in [("v2", "1"), ("v3", "2"), ("v4", "2")] {
        let bundle = fleet.app_bundle(marker);
        fleet
            .cli
            .ok(&[
                "publish",
                CONFIG,
                &bundle,
                "--plan",
                &plan,
                "--stands-in-for",
                elder,
                "--wait",
            ])
            .await;
    }
    let required =
        async |generation| get(fleet.serve.listen, "/", &[("x-config-require", generation)]).await;
    assert_eq!(required("2").await.generation(), Some(4));
    assert_eq!(required("1").await.status, 409);
}
