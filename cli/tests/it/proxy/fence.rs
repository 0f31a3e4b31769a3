//! A service on the SDK, with its fence in place of a gate, under every protocol.

use std::{convert::Infallible, time::Duration};

use axum::{
    Extension, Router,
    body::Body,
    extract::Request,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response, Sse, sse::Event},
    routing::{get, post},
};
use http_body_util::BodyExt;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use quorate_api::tls::{KeyPair, ServerTls, ServerTlsSettings};
use quorate_bench::until;
use quorate_sdk::{Holder, Instance, Snapshot};
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::{Rig, curl, peers, streams::Streams, tls::Authority};
use crate::instances;

/// Answers as [`super::streams::endless`] does, and returns gRPC messages as they come.
fn service(instance: &Instance<Value>) -> Router {
    let ticks = async || {
        Sse::new(futures::stream::unfold((), async |()| {
            tokio::time::sleep(Duration::from_millis(50)).await;
            Some((Ok::<_, Infallible>(Event::default().data("tick")), ()))
        }))
    };
    let greet = async |Extension(config): Extension<Snapshot<Value>>, body: String| {
        format!("{body} to {}", config["marker"])
    };
    Router::new()
        .route("/", get(tunnel).post(greet))
        .route("/events", get(ticks))
        .route("/S/{method}", post(grpc))
        .layer(instance.fence())
}

async fn tunnel(Extension(config): Extension<Snapshot<Value>>, request: Request) -> Response {
    tokio::spawn(async move {
        let upgraded = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
        let (mut from, mut to) = tokio::io::split(upgraded);
        let _ = tokio::io::copy(&mut from, &mut to).await;
        drop(config);
    });
    let fields = [("connection", "upgrade"), ("upgrade", "websocket")];
    (StatusCode::SWITCHING_PROTOCOLS, fields).into_response()
}

async fn grpc(body: Body) -> Response {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", 0.into());
    trailers.insert("x-sum", 42.into());
    let body = Body::new(body.with_trailers(async { Some(Ok(trailers)) }));
    ([("content-type", "application/grpc")], body).into_response()
}

async fn accept(listener: TcpListener, tls: Option<ServerTls>, service: Router) {
    while let Ok((tcp, _)) = listener.accept().await {
        let (tls, service) = (tls.clone(), TowerToHyperService::new(service.clone()));
        tokio::spawn(async move {
            let stream = match tls {
                Some(tls) => Either::Left(TlsAcceptor::from(tls.config()).accept(tcp).await?),
                None => Either::Right(tcp),
            };
            let server = auto::Builder::new(TokioExecutor::new());
            server
                .serve_connection_with_upgrades(TokioIo::new(stream), service)
                .await
        });
    }
}

/// The router reaches the service at `scheme`; over TLS each side verifies the other.
async fn works_behind(scheme: &str, is_secure: bool) {
    let authority = Authority::new();
    authority.issue("host", "127.0.0.1");
    let (ca, identity) = (
        authority.path("ca.pem"),
        authority.issue("router", "router.test"),
    );
    let tls = ServerTls::load(ServerTlsSettings {
        certificates: vec![KeyPair {
            cert: authority.path("host.pem").into(),
            key: authority.path("host.key").into(),
        }],
        client_ca: Some(ca.clone().into()),
        anonymous_clients: false,
    });
    let settings = format!("instance_tls = {{ ca = '{ca}', identity = {identity} }}");
    let (fleet, settings) = super::serve(&settings, "").await;
    let rig = Rig {
        gate: None,
        _puppet: None,
        fleet,
        settings,
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let listen = listener.local_addr().unwrap();
    let mut own = instances::settings("web-1");
    own.profile.address = Some(format!("{scheme}{listen}").parse().unwrap());
    let (instance, mut server) = (instances::start(&rig.fleet.cli, own), JoinSet::new());
    server.spawn(accept(
        listener,
        is_secure.then(|| tls.unwrap()),
        service(&instance),
    ));
    rig.fleet.activate(&rig.fleet.app_bundle("one")).await;

    let url = format!("http://{}/", rig.address());
    for version in ["--http1.0", "--http1.1", "--http2-prior-knowledge"] {
        assert_eq!(curl(&[version, "-d", "sent", &url]), r#"sent to "one""#);
    }
    assert_eq!(
        peers::client("grpc_echo", rig.address()),
        "True {'x-sum': '42'}\n[b'one', b'two']\n"
    );

    // Both streams pin their generation past a promotion, and let it go when they end.
    let mut streams = Streams::open(&rig);
    rig.fleet.activate(&rig.fleet.app_bundle("two")).await;
    assert_eq!(curl(&["-d", "sent", &url]), r#"sent to "two""#);
    streams.assert_alive();
    let pins = |count| {
        instance.usage()[0]
            .references
            .contains(&(Holder::Request, count))
    };
    until("two pins", async || pins(2)).await;
    drop(streams);
    until("no pin", async || pins(0)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fence_carries_grpc_websockets_and_events_in_clear() {
    works_behind("", false).await;
    works_behind("h2c://", false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fence_carries_grpc_websockets_and_events_over_mutual_tls() {
    works_behind("https://", true).await;
    works_behind("h2://", true).await;
}
