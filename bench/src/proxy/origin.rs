//! What stands behind every proxy: one nginx on four ports, an origin for streams on four more, and
//! the files of a run.

use std::{
    array, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::Result;
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, RootCertStore, client::Resumption, crypto::aws_lc_rs},
};

use super::{stream_origin, workload::Workload};
use crate::{Process, free_address, listening};

pub const SMALL_BODY: usize = 65;

pub struct Origin {
    pub addresses: [SocketAddr; 4],
    pub process: Process,
    /// A certificate and its key, for every proxy.
    pub pem: String,
    /// Trusts that certificate, and resumes no session.
    pub trust: TlsConnector,
    pub folder: TempDir,
    stream_addresses: Vec<SocketAddr>,
    _stream_origin: JoinSet<()>,
}

/// Makes up a digest for a generation, for the proxies that have no registry to give them one.
pub fn digest(generation: u64) -> String {
    format!("sha256:{generation:064}")
}

/// Replaces each `@name@` in `template`.
pub fn fill(template: &str, values: &[(&str, &str)]) -> String {
    values
        .iter()
        .fold(template.to_owned(), |text, (name, value)| {
            text.replace(&format!("@{name}@"), value)
        })
}

/// The origin's configuration, with `listen` as its listen directives.
pub fn configuration(folder: &Path, listen: &str) -> String {
    let values = [
        ("folder", &*folder.to_string_lossy()),
        ("listen", listen),
        ("body", &"x".repeat(SMALL_BODY)),
    ];
    fill(include_str!("configs/origin.conf"), &values)
}

impl Origin {
    pub async fn start() -> Result<Self> {
        let folder = TempDir::new()?;
        let path = |name: &str| folder.path().join(name.trim_start_matches('/'));
        fs::create_dir(path("files"))?;
        for (name, length) in [Workload::Medium, Workload::Large].map(Workload::resource) {
            fs::write(path(name), vec![b'x'; length])?;
        }
        // The usual curve. rcgen's own choice is one that costs each handshake far more.
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate =
            rcgen::CertificateParams::new(["localhost".to_owned()])?.self_signed(&key)?;
        let pem = certificate.pem() + &key.serialize_pem();
        fs::write(path("tls.pem"), pem)?;
        fs::write(path("wrk.lua"), include_str!("configs/wrk.lua"))?;

        let addresses = array::from_fn(|_| free_address());
        let listen = addresses.map(|address| format!("listen {address} backlog=4096;"));
        let text = configuration(folder.path(), &listen.concat());
        fs::write(path("origin.conf"), text)?;
        let mut nginx = Command::new("nginx");
        nginx.args(["-e", "stderr", "-c"]).arg(path("origin.conf"));
        let process = Process::spawn("origin", nginx);
        listening(addresses[3]).await;
        let mut tasks = JoinSet::new();
        let stream_addresses = addresses.iter().map(|_| stream_origin::start(&mut tasks));
        Ok(Self {
            addresses,
            process,
            pem: path("tls.pem").display().to_string(),
            trust: trusting(&certificate)?,
            stream_addresses: stream_addresses.collect::<Result<_>>()?,
            _stream_origin: tasks,
            folder,
        })
    }

    pub fn addresses_for(&self, workload: Workload) -> &[SocketAddr] {
        match workload.needs_stream_origin() {
            true => &self.stream_addresses,
            false => &self.addresses,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn trusting(certificate: &rcgen::Certificate) -> Result<TlsConnector> {
    // Every proxy has this key exchange, so all do the same work.
    let mut provider = aws_lc_rs::default_provider();
    provider.kx_groups = vec![aws_lc_rs::kx_group::X25519];
    let mut roots = RootCertStore::empty();
    roots.add(certificate.der().clone())?;
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}
