//! The admin address: probes, metrics, `explain` and, under `serve`, the registry's API and the
//! dashboard.

use std::{io, net::TcpListener, sync::Arc};

use axum::{
    http::{StatusCode, header},
    routing::get,
};
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use quorate_api::tls::ServerTls;
use quorate_registry::node::{Node, listen};
use quorate_router::Router;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Accepts until the guard is dropped. The socket stays open, so later callers queue.
pub fn serve(
    socket: &TcpListener,
    tls: Option<ServerTls>,
    router: &Arc<Router>,
    metrics: &Registry,
    node: Option<&Node>,
) -> io::Result<DropGuard> {
    let readiness = {
        let router = router.clone();
        async move || match router.unready() {
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
            None => (StatusCode::OK, "ready\n".to_owned()),
        }
    };
    let health = {
        let monitor = node.map(Node::monitor);
        async move || match monitor.and_then(|monitor| monitor.failure()) {
            Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
            None => (StatusCode::OK, "ok\n".to_owned()),
        }
    };
    let scrape = {
        let (router, metrics) = (router.clone(), metrics.clone());
        let monitor = node.map(Node::monitor);
        async move || {
            let mut families = match monitor {
                Some(monitor) => monitor.gather().await,
                None => Vec::new(),
            };
            router.measure();
            let encode = move || {
                families.extend(metrics.gather());
                TextEncoder::new().encode_to_string(&families)
            };
            match tokio::task::spawn_blocking(encode).await {
                Ok(Ok(page)) => Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], page)),
                _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
            }
        }
    };
    let routes = node
        .map(|node| node.routes().merge(quorate_dashboard::routes()))
        .unwrap_or_default()
        .merge(router.admin())
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape));
    socket.set_nonblocking(true)?;
    let socket = tokio::net::TcpListener::from_std(socket.try_clone()?)?;
    let stop = CancellationToken::new();
    tokio::spawn(listen(socket, tls, routes, stop.clone()));
    Ok(stop.drop_guard())
}
