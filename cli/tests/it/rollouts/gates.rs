//! Gates on a real Prometheus, which scrapes a business metric that the test sets.

use std::{future::IntoFuture, process::Command};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    routing::get,
};
use quorate_bench::{CONFIG, Process, QUICK_PLAN, free_address};
use tokio::{net::TcpListener, sync::watch};

use super::{blocked, three_zones};

fn plan(query: &str) -> String {
    format!("{QUICK_PLAN}\n[[gate]]\nname = 'sales'\nprometheus = '{query}'\nmin = 5")
}

#[tokio::test]
async fn a_gate_holds_without_data_passes_in_bounds_and_fails_outside() {
    let (address, shop) = (free_address(), free_address());
    let (_apps, fleet) = three_zones(&["--prometheus", &format!("http://{address}")]).await;
    let (metrics, page) = watch::channel("");
    let exporter = Router::new().route("/metrics", get(async move || *page.borrow()));
    tokio::spawn(axum::serve(TcpListener::bind(shop).await.unwrap(), exporter).into_future());
    let sales = plan(r#"sales{config="$config", generation="$candidate"}"#);
    fleet.publish(&fleet.app_bundle("v2"), &sales).await;
    blocked(&fleet, "gate_without_data", "did not answer").await;

    let scrape = format!(
        "scrape_configs: [{{job_name: shop, scrape_interval: 200ms, static_configs: [{{targets: ['{shop}']}}]}}]"
    );
    let mut prometheus = Command::new("prometheus");
    prometheus.arg(format!(
        "--config.file={}",
        fleet.file("prometheus.yml", &scrape)
    ));
    prometheus.args([
        format!("--web.listen-address={address}"),
        format!("--storage.tsdb.path={}", fleet.path("tsdb")),
    ]);
    let _prometheus = Process::spawn("prometheus", prometheus);
    blocked(&fleet, "gate_without_data", "0 series").await;
    metrics.send_replace("sales{config=\"checkout\",generation=\"2\"} 7\nsales{config=\"checkout\",generation=\"3\"} 2\n");
    fleet.active(2).await;
    assert_eq!(
        fleet.cli.json(&["receipt", CONFIG, "2"]).await["verdict"]["gates"][0]["value"],
        7.0
    );

    fleet
        .publish(&fleet.app_bundle("v3"), &format!("{sales}\nfor = '3s'"))
        .await;
    let failed = fleet.rollout_is("FAILED").await;
    let reason = failed["rollout"]["reason"].as_str().unwrap();
    assert!(
        reason.starts_with("gate sales was out of bounds for ") && reason.ends_with("last at 2"),
        "{reason}"
    );

    // One low sample is read again and again until the next scrape.
    metrics.send_replace("sales{config=\"checkout\",generation=\"4\"} 2\n");
    fleet.publish(&fleet.app_bundle("v4"), &sales).await;
    blocked(&fleet, "gate_out_of_bounds", "a breach in 2m 1").await;
    metrics.send_replace("sales{config=\"checkout\",generation=\"4\"} 7\n");
    fleet.active(4).await;

    fleet.publish(&fleet.app_bundle("v5"), &plan("sum(")).await;
    blocked(&fleet, "gate_without_data", "parse error").await;
}

#[tokio::test]
async fn a_gates_query_carries_the_headers_and_the_token_as_its_file_holds_it_now() {
    let (address, token) = (free_address(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&token, "expired").unwrap();
    let answer = async |fields: HeaderMap| {
        let is_known =
            fields["authorization"] == "Bearer fresh" && fields["x-scope-orgid"] == "shop";
        let seven = r#"{"status":"success","data":{"resultType":"scalar","result":[0,"7"]}}"#;
        is_known.then_some(seven).ok_or(StatusCode::UNAUTHORIZED)
    };
    let prometheus = Router::new().route("/api/v1/query", get(answer));
    tokio::spawn(axum::serve(TcpListener::bind(address).await.unwrap(), prometheus).into_future());
    let (_apps, fleet) = three_zones(&[
        &format!("--prometheus=http://{address}"),
        &format!("--prometheus-token-file={}", token.path().display()),
        "--prometheus-header=X-Scope-OrgID=shop",
    ])
    .await;
    fleet.publish(&fleet.app_bundle("v2"), &plan("sales")).await;
    blocked(&fleet, "gate_without_data", "401").await;
    std::fs::write(&token, "\u{feff}fresh\r\n").unwrap();
    fleet.active(2).await;
}

#[tokio::test]
async fn a_gate_that_the_registry_cannot_ask_is_refused_at_publish() {
    let (_apps, fleet) = three_zones(&[]).await;
    let bundle = fleet.app_bundle("v2");
    for (plan, cause) in [
        (plan("up"), "--prometheus"),
        (plan("up").replace("prometheus", "datadog"), "datadog"),
    ] {
        let said = fleet
            .cli
            .fails(&[
                "publish",
                CONFIG,
                &bundle,
                "--plan",
                &fleet.file("plan.toml", &plan),
            ])
            .await;
        assert!(said.contains(cause), "{said}");
    }
    assert_eq!(fleet.status().await["rollout"]["generation"], 1);
}
