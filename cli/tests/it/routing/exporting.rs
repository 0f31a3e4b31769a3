//! Spans as OpenTelemetry's standard variables ask for them, sent to a scripted collector.

use std::{io::Read, sync::Arc, time::Instant};

use axum::{
    body::Bytes,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;
use quorate_bench::{Fleet, Puppet, until};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Mutex};

use super::{first_release, get, holder};
use crate::proxy::{SettingsFile, raw::Origin, serve};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

type Posts = Arc<Mutex<Vec<(Instant, HeaderMap, Bytes)>>>;

/// Gives `answers` in turn, and the last one from then on. Returns its URL and what it receives.
async fn collector(answers: Vec<(u16, Vec<u8>)>) -> (String, Posts) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, posts) = (
        format!("http://{}", listener.local_addr().unwrap()),
        Posts::default(),
    );
    let received = posts.clone();
    let take = async move |headers, body| {
        let mut received = received.lock().await;
        let (status, answer) = answers[received.len().min(answers.len() - 1)].clone();
        received.push((Instant::now(), headers, body));
        (
            StatusCode::from_u16(status).unwrap(),
            [("retry-after", "1")],
            answer,
        )
    };
    let routes = axum::Router::new().route("/v1/traces", post(take));
    tokio::spawn(axum::serve(listener, routes).into_future());
    (url, posts)
}

struct Traced {
    fleet: Fleet,
    _parts: (Puppet, Origin, SettingsFile),
}

impl Traced {
    async fn start(settings: &str, variables: &[(&str, &str)]) -> Self {
        let ((mut fleet, file), origin) = (serve(settings, "").await, Origin::mirror());
        fleet
            .serve
            .process
            .command()
            .envs(variables.iter().copied());
        fleet.serve.restart().await;
        let holder = holder(&fleet, "web-1", &origin, json!({}));
        first_release(&fleet, 1).await;
        let _parts = (holder, origin, file);
        Self { fleet, _parts }
    }

    /// Sends a request, in a trace with `flags` if any. Returns the instance's `traceparent`.
    fn passed_on(&self, flags: Option<&str>) -> Option<String> {
        let line =
            flags.map(|flags| format!("traceparent: 00-{TRACE}-b7ad6b7169203331-{flags}\r\n"));
        let seen = get(&self.fleet, "/", &line.unwrap_or_default()).mirrored();
        seen.field("traceparent").map(str::to_owned)
    }

    async fn dropped(&self) -> Option<f64> {
        self.fleet
            .serve
            .metric("quorate_traces_dropped_total", &[])
            .await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_variables_alone_export_with_headers_retries_and_partial_success() {
    let partial = ExportTraceServiceResponse {
        partial_success: Some(ExportTracePartialSuccess {
            rejected_spans: 1,
            error_message: "too old".to_owned(),
        }),
    };
    let answers = vec![(429, vec![]), (200, vec![]), (200, partial.encode_to_vec())];
    let (url, posts) = collector(answers).await;
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*url),
        (
            "OTEL_EXPORTER_OTLP_HEADERS",
            "authorization=Bearer%20key,x-tenant=shop",
        ),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ("OTEL_SERVICE_NAME", "edge"),
        ("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment=staging"),
    ];
    let traced = Traced::start("", &variables).await;
    let parent = traced.passed_on(None).unwrap();
    until("a second try", async || posts.lock().await.len() == 2).await;

    let [(refused_at, _, first), (retried_at, headers, body)] =
        posts.lock().await.clone().try_into().unwrap();
    assert!(first == body && (retried_at - refused_at).as_secs() >= 1);
    assert_eq!(headers["authorization"], "Bearer key");
    assert_eq!(headers["x-tenant"], "shop");
    assert_eq!(headers["content-type"], "application/x-protobuf");
    assert_eq!(headers["content-encoding"], "gzip");
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(&body[..])
        .read_to_end(&mut plain)
        .unwrap();
    let sent = json!(ExportTraceServiceRequest::decode(&plain[..]).unwrap());
    let sent = &sent["resourceSpans"][0];
    for (key, value) in [
        ("service.name", "edge"),
        ("deployment.environment", "staging"),
    ] {
        let attribute = json!({ "key": key, "value": { "stringValue": value } });
        let resource = sent["resource"]["attributes"].as_array().unwrap();
        assert!(resource.contains(&attribute), "{resource:?}");
    }
    let id = |name: &str| sent["scopeSpans"][0]["spans"][1][name].as_str().unwrap();
    assert_eq!(parent, format!("00-{}-{}-01", id("traceId"), id("spanId")));
    assert_eq!(traced.dropped().await, Some(0.0));

    // Flags that the router does not know stay as they are.
    assert!(traced.passed_on(Some("83")).unwrap().ends_with("-83"));
    traced.fleet.serve.process.says("too old").await;
    assert_eq!(traced.dropped().await, Some(1.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_settings_file_names_the_collector_and_the_variables_add_to_it() {
    let partial = json!({ "partialSuccess": { "rejectedSpans": "2", "errorMessage": "full" } });
    let (url, posts) = collector(vec![(200, partial.to_string().into())]).await;
    let (other, other_posts) = collector(vec![(200, vec![])]).await;
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*other),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "x-key=1"),
        ("OTEL_TRACES_SAMPLER", "ALWAYS_ON"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "many"),
    ];
    let url = url.replace("//", "//user:secret@");
    let traced = Traced::start(&format!("otlp.url = '{url}/v1/traces'"), &variables).await;
    traced
        .fleet
        .serve
        .process
        .says("OTEL_BSP_MAX_QUEUE_SIZE")
        .await;
    assert!(traced.passed_on(Some("02")).unwrap().ends_with("-03"));
    traced.fleet.serve.process.says("rejected 2").await;

    let (_, headers, body) = posts.lock().await.remove(0);
    assert_eq!(headers["x-key"], "1");
    assert_eq!(headers["authorization"], "Basic dXNlcjpzZWNyZXQ=");
    let body: Value = serde_json::from_slice(&body).unwrap();
    assert_eq!(
        body["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"],
        TRACE
    );
    assert!(other_posts.lock().await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_for_good_is_not_repeated_and_counts_as_lost() {
    let (url, posts) = collector(vec![(401, vec![])]).await;
    let traced = Traced::start("", &[("OTEL_EXPORTER_OTLP_ENDPOINT", &url)]).await;
    traced.passed_on(None).unwrap();
    traced.fleet.serve.process.says("401 Unauthorized").await;
    assert_eq!(
        (traced.dropped().await, posts.lock().await.len()),
        (Some(1.0), 1)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn each_variable_that_turns_recording_off_leaves_requests_as_they_came() {
    let (url, _) = collector(vec![(200, vec![])]).await;
    for off in [
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_TRACES_SAMPLER", "traceidratio"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
    ] {
        let others = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*url),
            ("OTEL_TRACES_SAMPLER_ARG", "0"),
        ];
        let traced = Traced::start("", &[others[0], others[1], off]).await;
        assert_eq!(traced.passed_on(None), None, "{off:?}");
        let as_it_came = format!("00-{TRACE}-b7ad6b7169203331-01");
        assert_eq!(traced.passed_on(Some("01")), Some(as_it_came), "{off:?}");
    }
}
