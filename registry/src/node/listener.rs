//! Serves the admin address, in clear or over TLS, within fixed limits.

use std::{io, sync::Arc, time::Duration};

use quorate_api::tls::ServerTls;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, ServerConnection},
};
use tokio_util::sync::CancellationToken;

use super::connection::{HEADER_TIMEOUT, serve};
use crate::http::SpiffeId;

/// Beyond this many connections, further clients wait in the kernel's backlog.
const MOST_CONNECTIONS: usize = 60_000;
/// How long to wait before accepting again when the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The kernel closes a connection whose client has taken nothing of a response for this long.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

/// Accepts until `stop`. Then each connection closes after the request that it is serving.
pub async fn listen(
    listener: TcpListener,
    tls: Option<ServerTls>,
    routes: axum::Router,
    stop: CancellationToken,
) {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    let accept = async {
        while let Ok(place) = room.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let served =
                        serve_client(stream, tls.clone(), routes.clone(), stop.child_token());
                    tokio::spawn(async move {
                        if let Err(error) = served.await {
                            tracing::debug!(%peer, %error, "an API connection failed");
                        }
                        drop(place);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection: raise `ulimit -n`");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    };
    stop.run_until_cancelled(accept).await;
}

async fn serve_client(
    stream: TcpStream,
    tls: Option<ServerTls>,
    routes: axum::Router,
    stop: CancellationToken,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(SEND_TIMEOUT))?;
    let Some(tls) = tls else {
        return serve(stream, None, routes, stop).await;
    };
    // This future is boxed so that plain connections do not carry the state of a TLS handshake.
    Box::pin(async move {
        let mut config = ServerConfig::clone(&tls.config());
        config.alpn_protocols = vec!["http/1.1".into()];
        let handshake = TlsAcceptor::from(Arc::new(config)).accept(stream);
        let stream = tokio::time::timeout(HEADER_TIMEOUT, handshake).await??;
        let id = spiffe_id(stream.get_ref().1);
        serve(stream, id, routes, stop).await
    })
    .await
}

/// Reads the client certificate's SPIFFE id, which must be the only URI among its names.
fn spiffe_id(connection: &ServerConnection) -> Option<SpiffeId> {
    let leaf = webpki::EndEntityCert::try_from(connection.peer_certificates()?.first()?).ok()?;
    match leaf.valid_uri_names().collect::<Vec<_>>()[..] {
        [id] if id.starts_with("spiffe://") => Some(SpiffeId(id.into())),
        _ => None,
    }
}
