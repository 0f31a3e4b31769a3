//! A router's settings, as the TOML file and the flags give them.

mod route;

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    str::FromStr,
};

use ipnet::IpNet;
use quorate_policies::values::{ParseError, RouterName, Span, Weight, Zone};
pub use route::{RouteSettings, Source};
use serde::Deserialize;
use url::Url;

use crate::relay::{
    ClientTls, ClientTlsSettings, KeyPair, Limits, Options, ServerTls, ServerTlsSettings, TlsError,
};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: Option<SocketAddr>,
    pub admin: Option<SocketAddr>,
    pub data_dir: Option<PathBuf>,
    pub name: Option<RouterName>,
    pub threads: Option<NonZeroUsize>,
    pub prefer_zone: Option<Zone>,
    pub trusted_proxies: Vec<Network>,
    pub trusted_clients: Vec<Network>,
    /// The access log's file, or `-` for standard output.
    pub access_log: Option<PathBuf>,
    /// How long requests may go on after SIGTERM, or after their generation has left the table.
    pub drain: Span,
    /// How long to keep accepting after SIGTERM, for balancers to see that it is unready.
    pub drain_delay: Span,
    pub limits: Limits,
    pub tls: Option<TlsSettings>,
    pub instance_tls: ClientTlsSettings,
    pub otlp: Option<OtlpSettings>,
    #[serde(rename = "route")]
    pub routes: Vec<RouteSettings>,
    /// A table that `quorate serve` reads for its registry.
    pub registry: serde::de::IgnoredAny,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: None,
            admin: None,
            data_dir: None,
            name: None,
            threads: None,
            prefer_zone: None,
            trusted_proxies: Vec::new(),
            trusted_clients: Vec::new(),
            access_log: None,
            drain: Span::from_secs(25),
            drain_delay: Span::ZERO,
            limits: Limits::default(),
            tls: None,
            instance_tls: ClientTlsSettings::default(),
            otlp: None,
            routes: Vec::new(),
            registry: serde::de::IgnoredAny,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsSettings {
    pub listen: SocketAddr,
    pub certificates: Vec<KeyPair>,
    pub client_ca: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OtlpSettings {
    /// Where a collector takes OTLP over HTTP, with its `/v1/traces`.
    pub url: Url,
    /// The share to record of the requests that bring no `traceparent`. Without it,
    /// `OTEL_TRACES_SAMPLER` decides.
    pub sample: Option<Weight>,
}

/// An address, or a range of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(IpNet);

impl Network {
    pub fn any_holds(networks: &[Self], address: IpAddr) -> bool {
        networks.iter().any(|network| network.0.contains(&address))
    }
}

impl FromStr for Network {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let single = |_| text.parse::<IpAddr>().map(IpNet::from);
        let remedy = "write an IP address, or a range such as 10.0.0.0/8";
        let parsed = text.parse().or_else(single).map(Self);
        parsed.map_err(|_| ParseError::new(text, "a network", remedy))
    }
}

impl TryFrom<String> for Network {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        text.parse()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("cannot open the access log {0:?}: name a file in a folder that exists")]
    AccessLog(PathBuf, #[source] std::io::Error),
    #[error("`{0}` cannot change in a reload: restore it, or restart the process")]
    Fixed(&'static str),
}

fn demand(holds: bool, remedy: impl ToString) -> Result<(), SettingsError> {
    holds
        .then_some(())
        .ok_or_else(|| SettingsError::Invalid(remedy.to_string()))
}

impl Settings {
    /// Makes the paths that a file gave relative to that file's `folder`.
    pub fn anchor(&mut self, folder: &Path) {
        let (pairs, client_ca) = match &mut self.tls {
            Some(tls) => (&mut tls.certificates[..], tls.client_ca.as_mut()),
            None => (&mut [][..], None),
        };
        let pairs = pairs.iter_mut().chain(&mut self.instance_tls.identity);
        let log = self.access_log.as_mut().filter(|log| *log != "-");
        let others = [
            client_ca,
            self.instance_tls.ca.as_mut(),
            self.data_dir.as_mut(),
            log,
        ];
        let files = pairs.flat_map(|pair| [&mut pair.cert, &mut pair.key]);
        for path in files.chain(others.into_iter().flatten()) {
            *path = folder.join(&*path);
        }
    }

    /// Checks all that can be checked without binding or writing, and loads the certificates.
    pub fn check(&self) -> Result<Options, SettingsError> {
        self.check_values()?;
        route::check_all(&self.routes)?;
        if let Some(log) = self.access_log.as_ref().filter(|log| *log != "-")
            && let Some(folder) = log.parent().filter(|folder| !folder.is_empty())
        {
            let unusable = |error| SettingsError::AccessLog(log.clone(), error);
            folder.metadata().map_err(unusable)?;
        }
        let server_tls = self.tls.as_ref().map(|tls| {
            ServerTls::load(ServerTlsSettings {
                certificates: tls.certificates.clone(),
                client_ca: tls.client_ca.clone(),
                anonymous_clients: false,
            })
        });
        Ok(Options {
            limits: self.limits,
            server_tls: server_tls.transpose()?,
            client_tls: ClientTls::load(self.instance_tls.clone())?,
        })
    }

    fn check_values(&self) -> Result<(), SettingsError> {
        let limits = self.limits;
        demand(
            (1024..=1_000_000).contains(&limits.header_bytes),
            "set limits.header_bytes from 1024 to 1000000",
        )?;
        demand(
            limits.connections.min(limits.streams) > 0
                && limits.header_time.min(limits.idle_time) > Span::ZERO,
            "set limits.connections, limits.streams, limits.header_time and limits.idle_time above zero",
        )?;
        demand(
            self.threads.is_none_or(|threads| threads.get() <= 1024),
            "set threads from 1 to 1024",
        )?;
        demand(
            self.tls.iter().all(|tls| !tls.certificates.is_empty()),
            "tls.certificates is empty: list one or more { cert, key } pairs",
        )?;
        let over_http = |otlp: &OtlpSettings| matches!(otlp.url.scheme(), "http" | "https");
        demand(
            self.otlp.iter().all(over_http),
            "write otlp.url like http://127.0.0.1:4318/v1/traces",
        )
    }

    /// Refuses a change to what is fixed when the process starts.
    pub(crate) fn check_successor(&self, next: &Self) -> Result<(), SettingsError> {
        let tls_listen = |settings: &Self| settings.tls.as_ref().map(|tls| tls.listen);
        let changes = [
            ("listen", self.listen != next.listen),
            ("tls.listen", tls_listen(self) != tls_listen(next)),
            ("admin", self.admin != next.admin),
            ("data_dir", self.data_dir != next.data_dir),
            ("name", self.name != next.name),
            ("threads", self.threads != next.threads),
        ];
        let changed = changes.into_iter().find(|(_, changed)| *changed);
        changed.map_or(Ok(()), |(key, _)| Err(SettingsError::Fixed(key)))
    }
}
