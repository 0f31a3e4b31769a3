//! The other proxies. Each splits 90:10, stamps the request, and adds a request id and the client.

use std::{fs, net::SocketAddr, path::Path, process::Command};

use anyhow::{Result, bail};
use tempfile::TempDir;

use super::{
    origin::{Origin, digest, fill},
    server::Server,
    workload::{Contender, Workload, name},
};
use crate::{Process, free_address, listening};

struct Recipe {
    file: &'static str,
    template: &'static str,
    /// The flags that go before the path of its configuration.
    flags: &'static str,
    server: fn(&SocketAddr) -> String,
    /// Its access log setting, with logs off and with logs on.
    log: [&'static str; 2],
}

fn recipe(peer: Contender) -> Result<Recipe> {
    Ok(match peer {
        Contender::Nginx => Recipe {
            file: "nginx.conf",
            template: include_str!("configs/nginx.conf"),
            flags: "-e stderr -c",
            server: |address| format!("server {address}; "),
            log: ["off", "@folder@/access.log json buffer=64k flush=10ms"],
        },
        Contender::Haproxy => Recipe {
            file: "haproxy.cfg",
            template: include_str!("configs/haproxy.cfg"),
            flags: "-db -f",
            server: |address| format!("server web-{} {address}\n", address.port()),
            log: ["no log", "log stdout format raw local0"],
        },
        Contender::Pingora => Recipe {
            file: "pingora.json",
            template: r#"{"clear": "@clear@", "tls": "@tls@", "pem": "@pem@", "log": @log@,
                "digests": ["@digest1@", "@digest2@"], "servers": "@servers@"}"#,
            flags: "",
            server: |address| format!("{address} "),
            log: ["null", r#""@folder@/access.log""#],
        },
        Contender::Envoy => Recipe {
            file: "envoy.yaml",
            template: include_str!("configs/envoy.yaml"),
            flags: "--concurrency 1 --disable-hot-restart --log-level error -c",
            server: |address| {
                format!(
                    "{{ endpoint: {{ address: {{ socket_address: {{ address: {}, port_value: {} }} }} }}, \
                     metadata: {{ filter_metadata: {{ envoy.lb: {{ generation: ['1', '2'] }} }} }} }}, ",
                    address.ip(),
                    address.port()
                )
            },
            log: [
                "",
                "{ name: file, typed_config: { path: '@folder@/access.log', \
                 '@type': type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog } }",
            ],
        },
        _ => bail!("{} is no peer", name(peer)),
    })
}

pub async fn start(
    peer: Contender,
    program: &Path,
    origin: &Origin,
    workload: Workload,
) -> Result<Server> {
    let (recipe, folder) = (recipe(peer)?, TempDir::new()?);
    let (clear, tls) = (free_address(), free_address());
    let servers: String = origin.addresses.iter().map(recipe.server).collect();
    let values = [
        ("log", recipe.log[usize::from(workload == Workload::Logged)]),
        ("folder", &folder.path().to_string_lossy()),
        ("servers", &servers),
        ("pem", &origin.pem),
        ("clear", &clear.to_string()),
        ("clear_port", &clear.port().to_string()),
        ("tls", &tls.to_string()),
        ("tls_port", &tls.port().to_string()),
        ("digest1", &digest(1)),
        ("digest2", &digest(2)),
    ];
    let path = folder.path().join(recipe.file);
    fs::write(&path, fill(recipe.template, &values))?;
    let mut command = Command::new(program);
    command.args(recipe.flags.split_whitespace()).arg(path);
    let process = Process::spawn(&name(peer), command);
    let address = if workload.is_secure() { tls } else { clear };
    listening(address).await;
    Ok(Server::new(process, address, folder))
}
