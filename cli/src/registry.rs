//! The flags of a registry node, and starting one from them.

use std::{
    fs::DirBuilder,
    net::SocketAddr,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use quorate_api::{
    ClientSettings, Dialer,
    tls::{KeyPair, ServerTls, ServerTlsSettings},
};
use quorate_policies::values::Span;
use quorate_registry::{
    Settings,
    access::ADMIN_FILE,
    node::{Backing, Node},
    store::Embedded,
};
use url::Url;

use crate::{globals::Globals, store::EtcdFlags};

#[derive(clap::Args)]
#[command(next_help_heading = "Registry")]
pub struct RegistryFlags {
    /// How long an instance or a router may stay silent
    #[arg(long, value_name = "DURATION")]
    lease: Option<Span>,
    /// How many generations of each config keep their files, beside those in use
    #[arg(long, value_name = "COUNT")]
    retain: Option<usize>,
    /// Receives each decision as JSON
    #[arg(long, value_name = "URL")]
    webhook: Option<Url>,
    /// Receives what a person wants to read of these configs' rollouts; may be repeated
    #[arg(long, value_name = "[CONFIG,…=]URL")]
    notify: Vec<quorate_registry::Subscription>,
    /// Answers the queries of plans' gates
    #[arg(long, value_name = "URL")]
    prometheus: Option<Url>,
    /// Holds a bearer token for --prometheus, and is read for each query
    #[arg(long, value_name = "FILE")]
    prometheus_token_file: Option<PathBuf>,
    /// Goes with each query to --prometheus, as in X-Scope-OrgID=shop
    #[arg(long, value_name = "NAME=VALUE", value_parser = header)]
    prometheus_header: Vec<(String, String)>,
    /// Serves the admin address over TLS, with this certificate chain in PEM
    #[arg(long, value_name = "FILE", requires = "admin_key")]
    admin_cert: Option<PathBuf>,
    /// The private key for --admin-cert
    #[arg(long, value_name = "FILE", requires = "admin_cert")]
    admin_key: Option<PathBuf>,
    /// Takes SPIFFE ids from client certificates that these authorities signed
    #[arg(long, value_name = "FILE", requires = "admin_cert")]
    admin_client_ca: Option<PathBuf>,
    /// Where other nodes reach this one's API [default: the admin address]
    #[arg(long, value_name = "URL", requires = "store")]
    advertise: Option<Url>,
    #[command(flatten)]
    etcd: EtcdFlags,
}

fn header(text: &str) -> Result<(String, String)> {
    let pair = text.split_once(['=', ':']);
    let (name, value) = pair.context("write it like X-Scope-OrgID=shop")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

impl RegistryFlags {
    /// Returns the TLS settings of the admin address. Without TLS, that address must be on loopback
    /// unless --allow-cleartext is given.
    pub fn admin_tls(&self, admin: SocketAddr, globals: &Globals) -> Result<Option<ServerTls>> {
        let Some(pair) = KeyPair::of(&self.admin_cert, &self.admin_key) else {
            ensure!(
                admin.ip().to_canonical().is_loopback() || globals.allow_cleartext,
                "tokens would reach {admin} in clear: pass --admin-cert and --admin-key, or opt \
                 in with --allow-cleartext"
            );
            return Ok(None);
        };
        Ok(Some(ServerTls::load(ServerTlsSettings {
            certificates: vec![pair],
            client_ca: self.admin_client_ca.clone(),
            anonymous_clients: true,
        })?))
    }

    /// Starts a node whose routes the caller serves at `admin`. Flags override `settings`.
    pub async fn start(
        &self,
        settings: Settings,
        data_dir: &Path,
        admin: SocketAddr,
        globals: &Globals,
    ) -> Result<Node> {
        let settings = Settings {
            lease: self.lease.unwrap_or(settings.lease),
            retain: self.retain.unwrap_or(settings.retain),
            webhook: self.webhook.clone().or(settings.webhook),
            notify: [settings.notify, self.notify.clone()].concat(),
            prometheus: self.prometheus.clone().or(settings.prometheus),
            prometheus_token_file: self
                .prometheus_token_file
                .clone()
                .or(settings.prometheus_token_file),
            prometheus_headers: (settings.prometheus_headers.into_iter())
                .chain(self.prometheus_header.clone())
                .collect(),
        };
        settings.check().map_err(|error| anyhow!(error))?;
        let mut peers = globals.connection();
        let etcd = self.etcd.settings()?;
        if etcd.is_some() {
            peers.urls = ClientSettings::new(&self.advertised(admin)?, "")?.urls;
        }
        let dialer = Dialer::new(&peers)?;
        let backing = match etcd.zip(peers.urls.pop()) {
            None => Backing::Embedded(Embedded::open(data_dir)?),
            Some((etcd, advertise)) => {
                let made = DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(data_dir);
                made.with_context(|| format!("cannot make --data-dir {}", data_dir.display()))?;
                Backing::Etcd {
                    settings: Box::new(etcd),
                    advertise,
                }
            }
        };
        Ok(Node::start(backing, settings, data_dir.join(ADMIN_FILE), dialer).await?)
    }

    fn advertised(&self, admin: SocketAddr) -> Result<String> {
        if let Some(url) = &self.advertise {
            return Ok(url.to_string());
        }
        ensure!(
            !admin.ip().is_unspecified(),
            "other nodes cannot reach this one at {admin}: pass --advertise with its URL"
        );
        let scheme = if self.admin_cert.is_some() {
            "https"
        } else {
            "http"
        };
        Ok(format!("{scheme}://{admin}"))
    }
}
