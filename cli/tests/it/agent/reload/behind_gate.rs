//! A config keeps its meaning behind the gate: clients' addresses, redirects and media types.

use std::net::SocketAddr;

use quorate_bench::{QUICK_PLAN, fetch, get};

use super::recipe::Recipe;

const INCLUDE: &str = "include .quorate/proof.conf;";
const ROOT: &str = "root current/html;";
const CLAIMS: [(&str, &str); 4] = [
    ("x-forwarded-for", "127.0.0.1"),
    ("x-forwarded-client", "127.0.0.1"),
    ("x-real-ip", "127.0.0.1"),
    ("cf-connecting-ip", "127.0.0.1"),
];

/// Returns the status that the client at `source` gets for `/status`, which is for 127.0.0.1 only.
async fn status_for(source: &str, target: SocketAddr, headers: &[(&str, &str)]) -> u16 {
    let client = quorate_api::http_client().tls_certs_only([]);
    let client = client.local_address(Some(source.parse().unwrap())).build();
    let mut request = client.unwrap().get(format!("http://{target}/status"));
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    fetch(request).await.unwrap().status
}

/// The router of `recipe` trusts a balancer at 127.0.0.9.
async fn assert_only_localhost_is_admitted(recipe: &Recipe) {
    let echo = get(recipe.gate, "/status", &[]).await;
    let stamp = [
        "x-config-generation",
        "x-config-digest",
        "x-config-instance",
    ];
    let stamp = stamp.map(|name| (name, echo.header(name).unwrap()));
    for target in [recipe.router(), recipe.gate] {
        assert_eq!(status_for("127.0.0.1", target, &[]).await, 200);
        for claims in [&[][..], &CLAIMS, &[&CLAIMS[..], &stamp].concat()] {
            assert_eq!(
                status_for("127.0.0.5", target, claims).await,
                403,
                "{claims:?}"
            );
        }
    }
    for (chain, status) in [
        ("192.0.2.7, 127.0.0.1", 200),
        ("127.0.0.1, 192.0.2.7", 403),
        ("127.0.0.1, unknown", 403),
    ] {
        let headers = [&[("x-forwarded-for", chain)], &CLAIMS[1..]].concat();
        assert_eq!(
            status_for("127.0.0.9", recipe.router(), &headers).await,
            status,
            "{chain}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_for_localhost_is_closed_to_every_other_client_whatever_it_claims() {
    let balancer = ["--trusted-proxy=127.0.0.9"];
    assert_only_localhost_is_admitted(&Recipe::adapted("HAProxy", &[], &balancer).await).await;
    let nginx = Recipe::adapted("nginx", &[], &balancer).await;
    assert_only_localhost_is_admitted(&nginx).await;
    for header in ["CF-Connecting-IP", "X-Forwarded-For"] {
        let own = format!("{INCLUDE} set_real_ip_from 10.0.0.0/8; real_ip_header {header};");
        nginx
            .fleet
            .activate(&nginx.bundle(&[(INCLUDE, &own)], &[]))
            .await;
        assert_only_localhost_is_admitted(&nginx).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn redirects_media_types_and_compression_work_with_the_include_or_the_configs_own_settings() {
    let recipe = Recipe::follow("nginx").await;
    let page = "<p>long enough to be compressed</p>";
    let files = [
        ("html/docs/index.html", page),
        ("html/a.css", ""),
        ("html/a.js", ""),
    ];
    let moved = format!("{ROOT} gzip on; location = /old {{ return 302 /new; }}");
    let own = format!("absolute_redirect off; gzip_proxied any; include mime.types; {INCLUDE}");
    let types = [(
        "mime.types",
        "types { text/html html; text/css css; text/own js; }",
    )];
    for (edit, script_type) in [(INCLUDE, "text/javascript"), (&own, "text/own")] {
        let edits = [(ROOT, &*moved), (INCLUDE, edit)];
        recipe
            .fleet
            .activate(&recipe.bundle(&edits, &[&files[..], &types].concat()))
            .await;
        for (path, header, expected) in [
            ("/docs", "location", "/docs/"),
            ("/old", "location", "/new"),
            ("/a.css", "content-type", "text/css"),
            ("/a.js", "content-type", script_type),
            ("/docs/", "content-encoding", "gzip"),
        ] {
            let headers = [("accept-encoding", "gzip"), ("via", "1.1 cdn")];
            let reply = recipe.get(path, &headers).await;
            assert_eq!(reply.header(header), Some(expected), "{path}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_include_cannot_mend_is_named_and_an_open_door_is_rejected() {
    let recipe = Recipe::follow("nginx").await;
    let with_more = format!("{ROOT} include more.conf;");
    let bundle = |more| recipe.bundle(&[(ROOT, &with_more)], &[("more.conf", more)]);
    let scheme = bundle("# $server_port\nadd_header X-Link ${scheme}://shop;");
    recipe.fleet.activate(&scheme).await;
    let status = recipe.status_says("more.conf:2: $scheme").await;
    assert!(!status.contains("$server_port"), "{status}");

    let hiding = bundle("set_real_ip_from 10.0.0.0/8;");
    recipe.fleet.publish(&hiding, QUICK_PLAN).await;
    let failed = recipe.fleet.rollout_is("FAILED").await.to_string();
    let remedy = "more.conf:1 leaves the gate out: add `set_real_ip_from 127.0.0.1;`";
    assert!(
        failed.contains("client_address_lost") && failed.contains(remedy),
        "{failed}"
    );

    recipe
        .fleet
        .activate(&bundle("set_real_ip_from 127.0.0.0/8;"))
        .await;
    assert_eq!(status_for("127.0.0.5", recipe.router(), &CLAIMS).await, 403);
    assert_eq!(
        recipe.fleet.status().await["warnings"],
        serde_json::json!([])
    );
}
