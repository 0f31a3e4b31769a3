//! Metrics, the access log, spans and `quorate explain`.

use std::{
    fs,
    os::unix::fs::OpenOptionsExt,
    process::Command,
    sync::{Arc, Mutex},
};

use quorate_bench::{CONFIG, Signal, eventually, until};
use serde_json::{Value, json};

use super::{canary, first_release, generation, get, holder};
use crate::proxy::{
    raw::{Link, Origin},
    serve,
};

#[tokio::test(flavor = "multi_thread")]
async fn metrics_pass_promtool_take_no_label_from_clients_and_forget_old_generations() {
    let origin = Origin::mirror();
    let (fleet, _settings) = serve("", "path = '/cart'").await;
    let _holder = holder(&fleet, "web-1", &origin, json!({}));
    first_release(&fleet, 1).await;
    get(&fleet, "/cart/intruder", "X-Canary-Key: intruder\r\n");
    get(&fleet, "/cart", "X-Config-Require: intruder\r\n");
    get(&fleet, "/intruder", "");
    let first = ["generation=\"1\""];
    for name in [
        "quorate_requests_total",
        "quorate_request_duration_seconds_count",
    ] {
        assert_eq!(fleet.serve.metric(name, &first).await, Some(1.0));
    }
    let page = quorate_bench::get(fleet.serve.admin, "/metrics", &[])
        .await
        .body;
    assert!(!page.contains("intruder") && page.contains("no_route"));
    let page = fs::File::open(fleet.file("metrics", &page)).unwrap();
    let lint = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(page)
        .output()
        .unwrap();
    assert!(lint.status.success(), "{lint:?}");
    for marker in ["two", "three", "four", "five"] {
        fleet.activate(&fleet.app_bundle(marker)).await;
    }
    assert_eq!(
        fleet.serve.metric("quorate_requests_total", &first).await,
        None
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_access_log_traces_each_request_holds_no_secret_and_can_be_rotated() {
    let (origin, folder) = (Origin::mirror(), tempfile::tempdir().unwrap());
    let log = folder.path().join("access.log");
    let (fleet, _settings) = serve(&format!("access_log = {log:?}"), "").await;
    let puppet = holder(&fleet, "web-1", &origin, json!({}));
    first_release(&fleet, 1).await;
    canary(&fleet, "two", "100%").await;
    let lines = async |count| {
        let read = async || {
            fs::read_to_string(&log)
                .ok()
                .filter(|text| text.matches('\n').count() == count)
                .ok_or(())
        };
        let text = eventually("the log's lines", read).await;
        assert!(!text.contains("secret"), "{text}");
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect::<Vec<Value>>()
    };
    let secrets = "Authorization: Bearer secret\r\nCookie: a=secret\r\nX-Canary-Key: secret\r\n";
    let response = get(&fleet, "/a\"b?token=secret", secrets);
    let line = lines(1).await.remove(0);
    let expected = json!({
        "request_id": response.field("x-request-id"), "method": "GET", "host": "shop", "path": "/a\"b",
        "status": 200, "code": null, "config": CONFIG, "generation": 2, "instance": "web-1",
        "boot": puppet.boot, "digest": response.mirrored().field("x-config-digest"),
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(line[key], *value, "{key}");
    }
    assert!(line["bucket"].is_u64() && line["attempts"][0]["outcome"] == "served");

    fs::remove_file(&log).unwrap();
    fleet.serve.process.signal(Signal::SIGHUP);
    fleet.serve.process.says("reloaded").await;
    Link::connect(fleet.serve.listen).ask("secret\r\n\r\n");
    assert_eq!(lines(1).await[0]["code"], "malformed_request");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blocked_access_log_holds_up_no_request_and_counts_what_it_drops() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let _never_read = fs::File::options()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(&pipe);
    let (mut fleet, _settings) = serve(&format!("access_log = {pipe:?}"), "path = '/cart'").await;
    let url = format!("http://{}/", fleet.serve.listen);
    let load = Command::new("h2load")
        .args(["--h1", "-n20000", "-c2", "-m32", &url])
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&load.stdout).contains("20000 4xx"),
        "{load:?}"
    );
    assert!(
        fleet
            .serve
            .metric("quorate_access_log_dropped_total", &[])
            .await
            > Some(0.0)
    );
    assert!(fleet.serve.process.terminate().await.success());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sampled_request_exports_a_span_and_one_for_each_attempt() {
    let spans = Arc::new(Mutex::new(Vec::<Value>::new()));
    let collected = spans.clone();
    let collector = Origin::start(move |request, link| {
        let body: Value = serde_json::from_str(&link.body(request).unwrap()).unwrap();
        let sent = body["resourceSpans"][0]["scopeSpans"][0]["spans"]
            .as_array()
            .unwrap();
        collected.lock().unwrap().extend(sent.iter().cloned());
        link.answer(request, "200 OK", "", "{}");
    });
    let (dying, sound) = (Origin::start(|_, link| link.close()), Origin::mirror());
    let settings = format!(
        "prefer_zone = 'a'\notlp.url = 'http://{}/v1/traces'",
        collector.address
    );
    let (fleet, _settings) = serve(&settings, "").await;
    let _holders = [
        holder(&fleet, "dying", &dying, json!({ "zone": "a" })),
        holder(&fleet, "sound", &sound, json!({ "zone": "b" })),
    ];
    first_release(&fleet, 2).await;
    let (trace, parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    let passed_on = |flags| {
        let response = get(
            &fleet,
            "/",
            &format!("traceparent: 00-{trace}-{parent}-{flags}\r\n"),
        );
        response.mirrored().field("traceparent").unwrap().to_owned()
    };
    assert_eq!(passed_on("00"), format!("00-{trace}-{parent}-00"));
    let sampled = passed_on("01");
    until("the spans", async || spans.lock().unwrap().len() == 3).await;
    let [request, failed, served] = <[Value; 3]>::try_from(spans.lock().unwrap().clone()).unwrap();
    assert_eq!(
        [&request["traceId"], &request["parentSpanId"]],
        [trace, parent]
    );
    assert_eq!(
        [&failed["parentSpanId"], &served["parentSpanId"]],
        [&request["spanId"]; 2]
    );
    assert_eq!(
        sampled,
        format!("00-{trace}-{}-01", served["spanId"].as_str().unwrap())
    );
    for (span, key, value) in [
        (&request, "quorate.generation", json!({ "intValue": "1" })),
        (
            &request,
            "quorate.instance",
            json!({ "stringValue": "sound" }),
        ),
        (
            &failed,
            "quorate.outcome",
            json!({ "stringValue": "upstream_broken" }),
        ),
    ] {
        let attributes = span["attributes"].as_array().unwrap();
        assert!(
            attributes.contains(&json!({ "key": key, "value": value })),
            "{span}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_foretells_and_recalls_a_request_for_a_reader_only() {
    let origin = Origin::mirror();
    let (fleet, _settings) = serve("", "").await;
    let _holder = holder(&fleet, "web-1", &origin, json!({}));
    let router = fleet.router(&[]).await;
    first_release(&fleet, 1).await;
    canary(&fleet, "two", "50%").await;
    let with_token = async |name: &str, flags: &[&str]| {
        let token = fleet
            .cli
            .ok(&[&["token", "create", name], flags].concat())
            .await;
        fleet.cli.via(&router.url()).with_token(token.trim())
    };
    let reader = with_token("reader", &["--role", "reader"]).await;
    for key in ["user-1", "user-2", "user-3", "user-4"] {
        let lines = format!("X-Canary-Key: {key}\r\nX-Request-Id: {key}/a\r\n");
        let response = Link::connect(router.listen).get("/cart", &lines);
        let foretold = reader.json(&["explain", CONFIG, "--key", key]).await;
        let recalled = reader
            .json(&["explain", "--request", &format!("{key}/a")])
            .await;
        assert_eq!(foretold["generation"].to_string(), generation(&response));
        assert_eq!(
            (&recalled["generation"], &recalled["bucket"]),
            (&foretold["generation"], &foretold["bucket"])
        );
    }
    let text = fleet
        .cli
        .ok(&[
            "explain",
            "--path",
            "/",
            "--key",
            "user-1",
            "--require",
            "9",
        ])
        .await;
    assert!(
        text.contains("generation_unknown") && text.contains("candidate 2 takes 50%"),
        "{text}"
    );
    assert!(
        reader
            .ok(&["explain", "--request", "user-1/a"])
            .await
            .contains("on web-1")
    );
    assert!(
        reader
            .fails(&["explain", "--request", "absent"])
            .await
            .contains("remembers no such")
    );

    let instance = with_token("instance", &["--role", "instance"]).await;
    let foreign = with_token("foreign", &["--role", "reader", "--config", "pricing"]).await;
    for outsider in [reader.with_token("wrong"), instance, foreign] {
        outsider.fails(&["explain", CONFIG]).await;
        outsider.fails(&["explain", "--request", "user-1/a"]).await;
    }
    assert_eq!(
        quorate_bench::get(router.admin, "/v1/explain/route", &[])
            .await
            .status,
        401
    );
}
