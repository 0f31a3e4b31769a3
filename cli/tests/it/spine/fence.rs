//! Safety that does not rest on a router's table being current, or on an instance being honest.

use axum::{Router, http::HeaderMap};
use quorate_bench::{Fault, FaultProxy, Fleet, Load, Node, Puppet, free_address, get, until};
use serde_json::json;
use tokio::net::TcpListener;

use super::rollout::assert_sound;
use crate::QUORATE;

const VIOLATIONS: &str = "quorate_mixed_generation_violations_total";

#[tokio::test]
async fn a_router_with_a_frozen_table_causes_no_mixed_request() {
    let fleet = Fleet::start(QUORATE, &["--lease", "2s"]).await;
    let links = [
        FaultProxy::start(fleet.serve.admin).await,
        FaultProxy::start(fleet.serve.admin).await,
    ];
    let via = |link: &FaultProxy| fleet.cli.via(&link.url());
    let router = Node::start(&via(&links[0]), &["router", "--route", "checkout"]).await;
    let _moving = (
        fleet.sdk_app("web-1", "a"),
        fleet.python_agent("web-2", "a", &[]),
    );
    let _staying = quorate_bench::SdkApp::start(&via(&links[1]), "web-3", "a", &fleet.journal);
    fleet.registered(3).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    fleet.acknowledged(1, 3).await;
    fleet.active(1).await;
    let load = Load::start(&[router.listen]);
    load.require(&["1"]);

    // Two releases later the other instances have dropped the only generation that this router
    // knows of, yet it still sends them its requests.
    links.iter().for_each(|link| link.inject(Fault::Cut));
    for marker in ["v2", "v3"] {
        fleet.activate(&fleet.app_bundle(marker)).await;
    }
    fleet
        .instances_when("two instances to drop generation 1", |rows| {
            let holds_it = |row: &&serde_json::Value| {
                let held = row["status"]["generations"].as_array().unwrap();
                held.iter().any(|held| held["generation"] == 1)
            };
            rows.iter()
                .filter(|row| row["live"] == true)
                .filter(holds_it)
                .count()
                == 0
        })
        .await;
    load.served_by(1, 100).await;

    assert_sound(&fleet, load.stop_without_failures().await);
    assert!(router.metric("quorate_fence_refusals_total", &[]).await > Some(0.0));
    assert_eq!(router.metric(VIOLATIONS, &[]).await, Some(0.0));
}

#[tokio::test]
async fn an_instance_that_lies_in_its_echo_is_counted_withheld_and_quarantined() {
    for (header, lie) in [
        ("x-config-generation", "7".to_owned()),
        ("x-config-digest", format!("sha256:{:064}", 0)),
    ] {
        let fleet = Fleet::start(QUORATE, &[]).await;
        let address = free_address();
        let liar = Puppet::start(&fleet.cli, "liar", json!({ "address": address }));
        let boot = liar.boot.clone();
        let answer = async move |stamp: HeaderMap| {
            let echoed = stamp
                .iter()
                .filter(|(name, _)| name.as_str().starts_with("x-config-"));
            let mut echo: HeaderMap = echoed
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect();
            echo.insert("x-config-boot", boot.parse().unwrap());
            echo.insert(header, lie.parse().unwrap());
            (echo, "the wrong prices")
        };
        let listener = TcpListener::bind(address).await.unwrap();
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        fleet.registered(1).await;
        fleet.activate(&fleet.app_bundle("v1")).await;
        assert_eq!(fleet.serve.metric(VIOLATIONS, &[]).await, Some(0.0));

        let url = format!("http://{}/", fleet.serve.listen);
        let reply = quorate_bench::fetch(quorate_bench::client().post(url))
            .await
            .unwrap();
        assert_eq!(reply.status, 502, "{reply:?}");
        assert!(!reply.body.contains("the wrong prices"));
        assert_eq!(fleet.serve.metric(VIOLATIONS, &[]).await, Some(1.0));

        let _honest = fleet.sdk_app("honest", "default");
        let served =
            async || get(fleet.serve.listen, "/", &[]).await.json()["instance"] == "honest";
        until("the honest instance to serve", served).await;
        for _ in 0..10 {
            assert!(served().await);
        }
        assert_eq!(fleet.serve.metric(VIOLATIONS, &[]).await, Some(1.0));
    }
}
