//! What stands behind every proxy: one nginx on four ports, and the files of a run.

use std::{
    array, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use tempfile::TempDir;

use super::workload::Workload;
use crate::{Process, free_address, listening};

pub const SMALL_BODY: usize = 65;

pub struct Origin {
    pub addresses: [SocketAddr; 4],
    pub process: Process,
    /// A certificate and its key, for every proxy.
    pub pem: String,
    pub folder: TempDir,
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
        let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let pem = issued.cert.pem() + &issued.signing_key.serialize_pem();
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
        Ok(Self {
            addresses,
            process,
            pem: path("tls.pem").display().to_string(),
            folder,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
