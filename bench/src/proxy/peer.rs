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
            template: r#"{"clear": "@clear@", "log": @log@,
                "digests": ["@digest1@", "@digest2@"], "servers": "@servers@"}"#,
            flags: "",
            server: |address| format!("{address} "),
            log: ["null", r#""@folder@/access.log""#],
        },
        Contender::Envoy => Recipe {
            file: "envoy.yaml",
            template: include_str!("configs/envoy.yaml"),
            flags: "--concurrency @threads@ --disable-hot-restart --log-level error -c",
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
    let (mut inner, mut addresses) = (None, origin.addresses_for(workload).to_vec());
    if workload == Workload::Chain {
        let address = free_address();
        inner = Some(inner_nginx(folder.path(), address, addresses[0]).await?);
        addresses = vec![address];
    }
    let servers: String = addresses.iter().map(recipe.server).collect();
    let when = |condition, text| if condition { text } else { "" };
    let is_threaded = workload.threads() > 1;
    let values = [
        ("threads", &*workload.threads().to_string()),
        ("master", if is_threaded { "on" } else { "off" }),
        ("reuseport", when(is_threaded, "reuseport")),
        ("http2", when(workload.is_grpc(), "http2")),
        ("version", if workload.is_grpc() { "http2" } else { "http" }),
        ("proto", when(workload.is_grpc(), "proto h2")),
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
    let flags = fill(recipe.flags, &values);
    command.args(flags.split_whitespace()).arg(path);
    let process = Process::spawn(&name(peer), command);
    let address = if workload.is_secure() { tls } else { clear };
    listening(address).await;
    let mut server = Server::new(process, address, folder);
    server.inner = inner;
    Ok(server)
}

async fn inner_nginx(folder: &Path, listen: SocketAddr, app: SocketAddr) -> Result<Process> {
    let values = [
        ("folder", &*folder.to_string_lossy()),
        ("listen", &listen.to_string()),
        ("app", &app.to_string()),
    ];
    let path = folder.join("inner.conf");
    fs::write(
        &path,
        fill(include_str!("configs/inner-nginx.conf"), &values),
    )?;
    let mut nginx = Command::new("nginx");
    nginx.args(["-e", "stderr", "-c"]).arg(path);
    let process = Process::spawn("inner nginx", nginx);
    listening(listen).await;
    Ok(process)
}
