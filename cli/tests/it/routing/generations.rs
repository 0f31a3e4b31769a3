//! Requirements, buckets, cookies and caches.

use serde_json::json;

use super::{canary, first_release, generation, get, holder, set_weight};
use crate::proxy::{
    raw::{Link, Origin},
    serve,
};

#[tokio::test(flavor = "multi_thread")]
async fn a_requirement_is_met_or_refused_by_name() {
    let origin = Origin::mirror();
    let route = "require = ['header:X-Config-Require', 'query:g']\nwait = '200ms'";
    let (fleet, _settings) = serve("", route).await;
    get(&fleet, "/", "").refused("503", "no_active_generation");
    let _holder = holder(&fleet, "web-1", &origin, json!({}));
    first_release(&fleet, 1).await;
    canary(&fleet, "two", "100%").await;
    let digest = fleet.status().await["active"]["digest"].clone();
    let require = |text: &str| get(&fleet, "/", &format!("X-Config-Require: {text}\r\n"));
    for (text, expected) in [
        ("1", "1"),
        (">=1", "2"),
        (digest.as_str().unwrap(), "1"),
        ("pricing>=12, checkout=1", "1"),
        ("pricing=1\r\nX-Config-Require: checkout=1", "1"),
        ("pricing=1", "2"),
    ] {
        assert_eq!(generation(&require(text)), expected, "{text}");
    }
    assert_eq!(generation(&get(&fleet, "/?a=b&g=checkout%3D1", "")), "1");
    for text in ["latest", "", "1, 2"] {
        require(text).refused("400", "malformed_requirement");
    }
    require("3").refused("503", "generation_unknown");
    fleet.order("abort").await;
    fleet.active(1).await;
    assert_eq!(
        require("2").refused("409", "generation_revoked")["active"],
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_requirement_ahead_of_the_table_waits_for_it() {
    let origin = Origin::mirror();
    let (fleet, _settings) = serve("", "").await;
    let _holder = holder(&fleet, "web-1", &origin, json!({}));
    first_release(&fleet, 1).await;
    let lagging = fleet.router(&[]).await;
    lagging.process.pause();
    fleet
        .publish(&fleet.app_bundle("two"), quorate_bench::QUICK_PLAN)
        .await;
    fleet
        .status_when("the pointer", |status| status["active"]["generation"] == 2)
        .await;
    let mut link = Link::connect(lagging.listen);
    link.send("GET / HTTP/1.1\r\nHost: shop\r\nX-Config-Require: 2\r\n\r\n");
    lagging.process.resume();
    assert_eq!(generation(&link.response()), "2");
}

#[tokio::test(flavor = "multi_thread")]
async fn routers_agree_on_each_key_from_any_source_and_a_raise_moves_nobody_back() {
    let origin = Origin::mirror();
    let (fleet, _settings) = serve(
        "",
        "key = ['header:X-Canary-Key', 'cookie:user', 'query:user']",
    )
    .await;
    let _holder = holder(&fleet, "web-1", &origin, json!({}));
    let second = fleet.router(&[]).await;
    first_release(&fleet, 1).await;
    canary(&fleet, "two", "20%").await;
    let on_candidate = |address, request: fn(u32) -> (String, String)| {
        let mut link = Link::connect(address);
        let is_on = |user: &u32| {
            let (path, lines) = request(*user);
            generation(&link.get(&path, &lines)) == "2"
        };
        (0..200).filter(is_on).collect::<Vec<_>>()
    };
    let by_header = |user| ("/".to_owned(), format!("X-Canary-Key: user-{user}\r\n"));
    let early = on_candidate(second.listen, by_header);
    assert!((25..55).contains(&early.len()), "{}", early.len());
    let by_cookie = |user| {
        (
            "/".to_owned(),
            format!("Cookie: users=0; user=user-{user}\r\n"),
        )
    };
    let by_query = |user| (format!("/?user=user%2D{user}"), String::new());
    for request in [by_header, by_cookie, by_query] {
        assert_eq!(on_candidate(fleet.serve.listen, request), early);
    }
    set_weight(&fleet, "50%").await;
    let later = on_candidate(second.listen, by_header);
    assert!(later.len() > early.len() && early.iter().all(|user| later.contains(user)));

    // Without a key, a loopback peer may be a balancer, so each connection counts as a user.
    let keyless = (0..40)
        .filter(|_| generation(&get(&fleet, "/", "")) == "2")
        .count();
    assert!((1..40).contains(&keyless));
    let counted = fleet
        .serve
        .metric("quorate_connection_keyed_requests_total", &[])
        .await;
    assert_eq!(counted, Some(40.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn after_an_abort_old_and_garbled_cookies_get_the_active_generation() {
    let origin = Origin::mirror();
    let route = "pin_cookie = 'pin'\nrequire = ['cookie:need']\nwait = '100ms'";
    let (fleet, _settings) = serve("", route).await;
    let _holder = holder(&fleet, "web-1", &origin, json!({}));
    first_release(&fleet, 1).await;
    canary(&fleet, "two", "100%").await;
    let with = |cookie: &str| get(&fleet, "/", &format!("Cookie: {cookie}\r\n"));
    let pinned = |number| format!("pin={number}; Path=/; Max-Age=1800; HttpOnly; SameSite=Lax");
    assert_eq!(with("a=1").all("set-cookie"), [pinned(2)]);
    let returning = with("pin=1");
    assert_eq!(
        (generation(&returning), returning.field("set-cookie")),
        ("1", None)
    );

    fleet.order("abort").await;
    fleet.active(1).await;
    for stale in ["2", ">=2", "0", "999", "", "%ff", "\"x", "sha256:00"] {
        let response = with(&format!("pin={stale}; need={stale}"));
        assert_eq!(generation(&response), "1", "{stale}");
        let expired = "need=; Path=/; Max-Age=0; HttpOnly; SameSite=Lax".to_owned();
        assert_eq!(response.all("set-cookie"), [expired, pinned(1)], "{stale}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_cache_is_told_what_a_response_depends_on_and_never_keeps_a_candidates() {
    let origin = Origin::start(|request, link| {
        let lines = "Cache-Control: public, max-age=60, s-maxage=600\r\nCDN-Cache-Control: max-age=600\r\n\
            Vary: Accept\r\nVary: Origin\r\n";
        link.answer(request, "200 OK", lines, "");
    });
    let (fleet, _settings) = serve("", "").await;
    let _holder = holder(&fleet, "web-1", &origin, json!({}));
    first_release(&fleet, 1).await;
    let told = |lines| {
        let response = get(&fleet, "/", lines);
        let names = ["vary", "cache-control", "cdn-cache-control"];
        names
            .map(|name| response.field(name).unwrap_or("-").to_owned())
            .join(" | ")
    };
    let shared = "public, max-age=60, s-maxage=600 | max-age=600";
    assert_eq!(
        told(""),
        format!("Accept, Origin, x-config-require | {shared}")
    );
    canary(&fleet, "two", "10%").await;
    let vary = "Accept, Origin, x-config-require, x-canary-key";
    assert_eq!(
        told("X-Config-Require: 1\r\n"),
        format!("{vary} | {shared}")
    );
    assert_eq!(
        told("X-Config-Require: 2\r\n"),
        format!("{vary} | private, max-age=60 | -")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_other_side_serves_when_one_has_no_holder_unless_the_route_forbids_it() {
    let origin = Origin::start(|request, link| match request.field("x-config-generation") {
        Some("2") => link.answer(
            request,
            "421 Misdirected",
            "X-Config-Refused: not_held\r\n",
            "",
        ),
        _ => link.mirror(request),
    });
    let strict =
        "[[route]]\nconfig = 'checkout'\npath = '/strict'\nfallback = false\nwait = '100ms'";
    let (fleet, _settings) = serve(strict, "").await;
    let _holder = holder(&fleet, "web-1", &origin, json!({}));
    first_release(&fleet, 1).await;
    canary(&fleet, "two", "100%").await;
    assert_eq!(generation(&get(&fleet, "/", "")), "1");
    assert_eq!(
        fleet.serve.metric("quorate_fallbacks_total", &[]).await,
        Some(1.0)
    );
    get(&fleet, "/strict", "").refused("503", "no_holder");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_trusted_client_can_require_a_candidate_that_has_had_no_traffic() {
    let origin = Origin::mirror();
    let (fleet, _settings) = serve("", "wait = '100ms'").await;
    let _holder = holder(&fleet, "web-1", &origin, json!({}));
    let trusting = fleet.router(&["--trusted-client", "127.0.0.1"]).await;
    first_release(&fleet, 1).await;
    fleet
        .publish(
            &fleet.app_bundle("two"),
            "stage = [{ weight = '0%', manual = true }]",
        )
        .await;
    fleet.acknowledged(2, 1).await;
    fleet.active(1).await;
    let require = "X-Config-Require: 2\r\n";
    assert_eq!(
        generation(&Link::connect(trusting.listen).get("/", require)),
        "2"
    );
    get(&fleet, "/", require).refused("503", "generation_not_live");
}
