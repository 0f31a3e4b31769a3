//! Stands in for a machine or a container: its folders are temporary and its ports are on loopback.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use quorate_bench::{free_address, python};
use tempfile::TempDir;

use crate::QUORATE;

pub struct Host {
    pub root: TempDir,
    ports: BTreeMap<u16, SocketAddr>,
    /// Applied in order.
    swaps: Vec<(String, String)>,
}

impl Host {
    pub fn new(ports: &[u16]) -> Self {
        let root = TempDir::new().unwrap();
        let ports: BTreeMap<_, _> = ports.iter().map(|port| (*port, free_address())).collect();
        let folder = |path: &str| (path.to_owned(), format!("{}{path}", root.path().display()));
        let port = |(port, own): (_, &SocketAddr)| (format!(":{port}"), format!(":{}", own.port()));
        let folders = ["/etc/quorate", "/opt/quorate", "/var/lib/quorate"].map(folder);
        let swaps = ports.iter().map(port).chain(folders).collect();
        Self { root, ports, swaps }
            .swap("/usr/local/bin/quorate", QUORATE)
            .swap("0.0.0.0", "127.0.0.1")
    }

    /// Writes `to` for `from`, before any other change.
    pub fn swap(mut self, from: &str, to: impl ToString) -> Self {
        self.swaps.insert(0, (from.to_owned(), to.to_string()));
        self
    }

    pub fn port(&self, port: u16) -> SocketAddr {
        self.ports[&port]
    }

    pub fn local(&self, text: &str) -> String {
        let swap = |text: String, (from, to): &(String, String)| text.replace(from, to);
        self.swaps.iter().fold(text.to_owned(), swap)
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path.trim_start_matches('/'))
    }

    pub fn write(&self, path: &str, text: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, self.local(text)).unwrap();
        path
    }

    /// A command in the host's root, with `quorate` and Python on its path and no other variable.
    pub fn command(&self, words: impl IntoIterator<Item: AsRef<str>>) -> Command {
        let mut words = words.into_iter().map(|word| self.local(word.as_ref()));
        let mut command = Command::new(words.next().unwrap());
        let folder = |program: &str| Path::new(program).with_file_name("").display().to_string();
        let inherited = std::env::var("PATH").unwrap();
        let path = [folder(QUORATE), folder(&python()), inherited].join(":");
        command.args(words).current_dir(&self.root);
        command.env_clear().env("PATH", path);
        command
    }
}
