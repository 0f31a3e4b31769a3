//! A peer for `quorate-bench proxy`: the same routing on pingora's `ProxyHttp`, as its guide has it.

use std::{
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io::{BufWriter, Write},
    net::SocketAddr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::Context;
use parking_lot::Mutex;
use pingora_core::{
    Error, Result,
    server::{Server, configuration::ServerConf},
    upstreams::peer::HttpPeer,
};
use pingora_http::{RequestHeader, ResponseHeader};
use pingora_proxy::{ProxyHttp, Session, http_proxy_service};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(serde::Deserialize)]
struct Settings {
    clear: String,
    log: Option<String>,
    digests: [String; 2],
    /// Separated by spaces.
    servers: String,
}

struct Split {
    servers: Vec<SocketAddr>,
    digests: [String; 2],
    turn: AtomicUsize,
    hasher: RandomState,
    log: Option<Mutex<BufWriter<File>>>,
}

#[async_trait::async_trait]
impl ProxyHttp for Split {
    /// The request id.
    type CTX = String;

    fn new_ctx(&self) -> String {
        hex::encode(rand::random::<[u8; 16]>())
    }

    async fn upstream_peer(&self, _: &mut Session, _: &mut String) -> Result<Box<HttpPeer>> {
        let server = self.servers[self.turn.fetch_add(1, Relaxed) % self.servers.len()];
        Ok(Box::new(HttpPeer::new(server, false, String::new())?))
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        id: &mut String,
    ) -> Result<()> {
        let client = session.client_addr().and_then(|client| client.as_inet());
        let hash = match request.headers.get("x-canary-key") {
            Some(key) => self.hasher.hash_one(key),
            None => self.hasher.hash_one(client),
        };
        let side = usize::from(hash % 100 < 10);
        request.insert_header("x-config-generation", side + 1)?;
        request.insert_header("x-config-digest", &self.digests[side])?;
        if let Some(client) = client {
            request.insert_header("x-forwarded-for", client.ip().to_string())?;
        }
        request.insert_header("x-request-id", id.as_str())
    }

    async fn response_filter(
        &self,
        _: &mut Session,
        response: &mut ResponseHeader,
        id: &mut String,
    ) -> Result<()> {
        response.remove_header("x-config-digest");
        response.insert_header("x-request-id", id.as_str())
    }

    async fn logging(&self, session: &mut Session, _: Option<&Error>, id: &mut String) {
        if let Some(log) = &self.log {
            let status = session.response_written().map(|head| head.status);
            let _ = writeln!(log.lock(), "{id} {} {status:?}", session.request_summary());
        }
    }
}

fn main() -> anyhow::Result<()> {
    let path = std::env::args().nth(1).context("name a settings file")?;
    let settings: Settings = serde_json::from_slice(&fs::read(path)?)?;
    let servers = settings.servers.split_whitespace().map(str::parse);
    let log = settings.log.map(File::create).transpose()?;
    let split = Split {
        servers: servers.collect::<Result<_, _>>()?,
        digests: settings.digests,
        turn: AtomicUsize::new(0),
        hasher: RandomState::new(),
        log: log.map(|file| Mutex::new(BufWriter::with_capacity(64 << 10, file))),
    };
    let configuration = ServerConf {
        work_stealing: false,
        upstream_keepalive_pool_size: 512,
        ..ServerConf::default()
    };
    let mut server = Server::new_with_opt_and_conf(None, configuration);
    server.bootstrap();
    let mut service = http_proxy_service(&server.configuration, split);
    service.add_tcp(&settings.clear);
    server.add_service(service);
    server.run_forever()
}
