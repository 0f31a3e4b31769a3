//! The choice among a generation's holders: routes, weights, load, zones, health and retries.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use quorate_bench::{Fleet, Puppet, free_address, until};
use serde_json::json;

use super::{first_release, get, holder};
use crate::proxy::{
    raw::{Link, Origin},
    serve,
};

/// Sends `count` requests, and returns how many got a 200.
fn send(fleet: &Fleet, method: &str, path: &str, count: usize) -> usize {
    let mut link = Link::connect(fleet.serve.listen);
    let request = format!("{method} {path} HTTP/1.1\r\nHost: shop\r\n\r\n");
    (0..count)
        .filter(|_| link.ask(&request).subject() == "200")
        .count()
}

#[tokio::test(flavor = "multi_thread")]
async fn host_path_and_selector_pick_the_config_and_its_instances() {
    let (web, api) = (Origin::mirror(), Origin::mirror());
    let others = "[[route]]\nconfig = 'checkout'\npath = '/api'\nselect = { tier = 'api' }\n\
        [[route]]\nconfig = 'pricing'\nhost = '*.pricing.test'\nwait = '0s'";
    let (fleet, _settings) = serve(
        others,
        "host = 'shop'\nselect = { role = 'web' }\npath = '/web'",
    )
    .await;
    let _holders = [
        holder(&fleet, "web-1", &web, json!({ "role": "web" })),
        holder(
            &fleet,
            "api-1",
            &api,
            json!({ "labels": { "tier": "api" } }),
        ),
    ];
    first_release(&fleet, 2).await;
    for path in ["/web/a", "/api", "/web/../api"] {
        assert_eq!(send(&fleet, "GET", path, 10), 10);
    }
    assert_eq!(
        [web.saw("/web/a"), api.saw("/api"), api.saw("/web/../api")],
        [10; 3]
    );
    get(&fleet, "/apis", "").refused("404", "no_route");
    let request = "GET /api HTTP/1.1\r\nHost: EU.pricing.test:80\r\n\r\n";
    Link::connect(fleet.serve.listen)
        .ask(request)
        .refused("503", "no_active_generation");
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_follow_weight_and_avoid_a_busy_instance() {
    let hanging = || {
        Origin::start(|request, link| match request.subject() {
            "/hang" => link.assert_closed(),
            _ => link.mirror(request),
        })
    };
    let (light, heavy) = (hanging(), hanging());
    let pinned = "[[route]]\nconfig = 'checkout'\npath = '/hang'\nselect = { zone = 'b' }";
    let (fleet, _settings) = serve(pinned, "").await;
    let _holders = [
        holder(&fleet, "light", &light, json!({ "weight": 1, "zone": "a" })),
        holder(&fleet, "heavy", &heavy, json!({ "weight": 3, "zone": "b" })),
    ];
    first_release(&fleet, 2).await;
    send(&fleet, "GET", "/idle", 600);
    assert!(
        (95..=205).contains(&light.saw("/idle")),
        "{}",
        light.saw("/idle")
    );
    let mut stuck = Link::connect(fleet.serve.listen);
    stuck.send("GET /hang HTTP/1.1\r\nHost: shop\r\n\r\n");
    until("the request to hang", async || heavy.saw("/hang") == 1).await;
    send(&fleet, "GET", "/busy", 300);
    assert!(light.saw("/busy") > 150, "{}", light.saw("/busy"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_preferred_zone_serves_until_it_is_unreachable_and_again_once_it_is_back() {
    let closing =
        |request: &_, link: &mut Link| link.answer(request, "200 OK", "Connection: close\r\n", "");
    let (near, far) = (Origin::start(closing), Origin::mirror());
    let (fleet, _settings) = serve("prefer_zone = 'a'", "").await;
    let _holders = [
        holder(&fleet, "near", &near, json!({ "zone": "a" })),
        holder(&fleet, "far", &far, json!({ "zone": "b" })),
    ];
    first_release(&fleet, 2).await;
    assert_eq!((send(&fleet, "GET", "/", 20), far.saw("/")), (20, 0));
    let address = near.address;
    drop(near);
    assert_eq!((send(&fleet, "POST", "/", 20), far.saw("/")), (20, 20));
    assert_eq!(
        fleet.serve.metric("quorate_retries_total", &[]).await,
        Some(1.0)
    );
    let near = Origin::at(address, closing);
    until("its return", async || {
        send(&fleet, "GET", "/", 1) == near.saw("/")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_that_fails_its_health_check_gets_no_requests_until_it_passes() {
    let well = Arc::new(AtomicBool::new(true));
    let is_well = well.clone();
    let ailing = Origin::start(move |request, link| {
        if request.subject() == "/slow" {
            return link.mirror(request);
        }
        let fails = request.subject() == "/health" && !is_well.load(SeqCst);
        link.answer(request, if fails { "503 Ill" } else { "200 OK" }, "", "");
    });
    let sound = Origin::mirror();
    let (fleet, _settings) = serve(
        "prefer_zone = 'a'",
        "health_path = '/health'\nhealth_interval = '500ms'",
    )
    .await;
    let _holders = [
        holder(&fleet, "ailing", &ailing, json!({ "zone": "a" })),
        holder(&fleet, "sound", &sound, json!({})),
    ];
    first_release(&fleet, 2).await;
    let mut slow = Link::connect(fleet.serve.listen);
    slow.send("POST /slow HTTP/1.1\r\nHost: shop\r\nContent-Length: 1\r\n\r\n");
    until("a request in flight", async || ailing.saw("/slow") == 1).await;
    well.store(false, SeqCst);
    fleet.serve.process.says("failed a check: status 503").await;
    // Its success must not overrule the check.
    assert_eq!(slow.ask("x").subject(), "200");
    assert_eq!((send(&fleet, "GET", "/", 20), ailing.saw("/")), (20, 0));
    well.store(true, SeqCst);
    fleet.serve.process.says("passes its check again").await;
    assert_eq!((send(&fleet, "GET", "/", 20), ailing.saw("/")), (20, 20));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outlier_is_ejected_but_never_more_than_a_third_of_the_holders() {
    let origins = [true, false, false].map(|bad| {
        Origin::start(move |request, link| {
            let fails = bad || request.subject() == "/all";
            link.answer(request, if fails { "500 Oops" } else { "200 OK" }, "", "");
        })
    });
    let (fleet, _settings) = serve("", "").await;
    let start = |(name, origin)| holder(&fleet, name, origin, json!({}));
    let _holders: Vec<_> = ["bad", "one", "two"]
        .into_iter()
        .zip(&origins)
        .map(start)
        .collect();
    first_release(&fleet, 3).await;
    assert_eq!(send(&fleet, "GET", "/", 100), 95);
    send(&fleet, "GET", "/all", 100);
    assert!(origins[1..].iter().all(|origin| origin.saw("/all") > 20));
    assert_eq!(
        fleet.serve.metric("quorate_ejections_total", &[]).await,
        Some(1.0)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn only_idempotent_requests_are_replayed_and_only_within_the_budget() {
    let dying = Origin::start(|_, link| link.close());
    let sound = Origin::start(|request, link| match request.subject() {
        "/fatal" => link.close(),
        _ => link.mirror(request),
    });
    let (fleet, _settings) = serve("prefer_zone = 'a'", "").await;
    let _holders = [
        holder(&fleet, "dying", &dying, json!({ "zone": "a" })),
        holder(&fleet, "sound", &sound, json!({ "zone": "b" })),
    ];
    first_release(&fleet, 2).await;
    assert_eq!(
        (send(&fleet, "POST", "/post", 1), sound.saw("/post")),
        (0, 0)
    );
    assert_eq!((send(&fleet, "PUT", "/put", 1), dying.saw("/put")), (1, 1));
    assert_eq!(send(&fleet, "GET", "/fatal", 400), 0);
    let retries = fleet
        .serve
        .metric("quorate_retries_total", &[])
        .await
        .unwrap();
    assert!((100.0..350.0).contains(&retries), "{retries}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_address_may_be_a_name_or_ipv6_and_one_that_is_dead_fails_no_request() {
    let (named, six) = (
        Origin::mirror(),
        Origin::at("[::1]:0".parse().unwrap(), |request, link| {
            link.mirror(request)
        }),
    );
    let (fleet, _settings) = serve("", "").await;
    let addresses = [
        format!("localhost:{}", named.address.port()),
        six.address.to_string(),
        free_address().to_string(),
    ];
    let start = |(name, address)| Puppet::start(&fleet.cli, name, json!({ "address": address }));
    let _holders: Vec<_> = ["named", "six", "dead"]
        .into_iter()
        .zip(addresses)
        .map(start)
        .collect();
    first_release(&fleet, 3).await;
    assert_eq!(send(&fleet, "POST", "/", 60), 60);
    assert!(named.saw("/") > 0 && six.saw("/") > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_instance_is_avoided_once_its_lease_lapses_or_a_request_to_it_times_out() {
    let origin = Origin::mirror();
    for (lease, timeouts) in [("1s", 0), ("100s", 1)] {
        let settings = format!("prefer_zone = 'a'\nregistry.lease = '{lease}'");
        let (fleet, _settings) = serve(
            &settings,
            "response_timeout = '1s'\nconnect_timeout = '500ms'",
        )
        .await;
        let address = origin.address.to_string();
        let near = fleet.agent(
            "near",
            "a",
            &[
                "--upstream",
                &address,
                "--reload",
                "true",
                "--proof-by-exit-code",
            ],
        );
        let _far = holder(&fleet, "far", &origin, json!({ "zone": "b" }));
        first_release(&fleet, 2).await;
        let served_by =
            |name| get(&fleet, "/", "").mirrored().field("x-config-instance") == Some(name);
        near.process.pause();
        assert_eq!(send(&fleet, "GET", "/", timeouts), 0);
        fleet
            .serve
            .process
            .says("failed a check: no answer in time")
            .await;
        assert!(served_by("far"));
        near.process.resume();
        until("its return", async || served_by("near")).await;
    }
    assert_eq!(
        origin.saw("/.quorate/ping"),
        0,
        "a check runs no application code"
    );
}
