//! Reaching etcd: its address and credentials, and calls that move on from a member that fails.

use std::{str::FromStr, sync::Arc, time::Duration};

use etcd_client::{Certificate, Client, ConnectOptions, Error, Identity, KvClient, TlsOptions};
use parking_lot::Mutex;
use quorate_policies::values::ParseError;
use tokio::sync::OnceCell;

use crate::store::StoreError;

/// The limit on one answer from etcd. It is above the largest page that a scan asks for.
const LARGEST_ANSWER: usize = 32 << 20;
/// How long one call to etcd may take.
pub const PATIENCE: Duration = Duration::from_secs(3);

/// When this registry compacts etcd's history.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Compaction {
    /// Only while every key in etcd is this registry's.
    #[default]
    WhenAlone,
    Always,
    Never,
}

/// `etcd://host:port,host:port/prefix`. Registries with different prefixes share a cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EtcdUrl {
    members: Vec<String>,
    /// Begins and ends with a slash.
    prefix: String,
}

impl FromStr for EtcdUrl {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let member = |text: &str| {
            let url = url::Url::parse(&format!("etcd://{}", text.trim())).ok()?;
            let plain =
                url.username().is_empty() && url.password().is_none() && url.query().is_none();
            plain.then_some(format!(
                "{}:{}",
                url.host_str()?,
                url.port().unwrap_or(2379)
            ))
        };
        let parse = || {
            let rest = text.strip_prefix("etcd://")?;
            let (members, name) = rest.split_once('/').unwrap_or((rest, ""));
            let name = Some(name.trim_end_matches('/')).filter(|name| !name.is_empty());
            // The name may hold no slash, so that no registry's keys lie inside another's.
            let name: quorate_policies::values::ConfigName =
                name.unwrap_or("quorate").parse().ok()?;
            Some(Self {
                members: members.split(',').map(member).collect::<Option<_>>()?,
                prefix: format!("/{name}/"),
            })
        };
        let remedy =
            "write it like etcd://10.0.0.1:2379,10.0.0.2:2379/quorate, without credentials";
        parse().ok_or_else(|| ParseError::new(text, "an etcd address", remedy))
    }
}

#[derive(Clone)]
pub struct EtcdSettings {
    pub url: EtcdUrl,
    /// The authorities that signed etcd's certificates, in PEM. With them, connections use TLS.
    pub ca: Option<String>,
    /// A client certificate and its key, in PEM.
    pub identity: Option<(String, String)>,
    /// A name and its password.
    pub user: Option<(String, String)>,
    pub compaction: Compaction,
}

impl From<EtcdUrl> for EtcdSettings {
    fn from(url: EtcdUrl) -> Self {
        Self {
            url,
            ca: None,
            identity: None,
            user: None,
            compaction: Compaction::default(),
        }
    }
}

/// Talks to one member at a time. The client's own balancer would keep sending a share of the
/// calls to a member that has gone silent.
pub(super) struct Connection {
    pub settings: EtcdSettings,
    current: Mutex<Arc<Link>>,
}

#[derive(Default)]
struct Link {
    member: usize,
    client: OnceCell<Client>,
}

impl Connection {
    pub fn new(settings: EtcdSettings) -> Self {
        Self {
            settings,
            current: Mutex::default(),
        }
    }

    /// The full key in etcd for `name`, under this registry's prefix.
    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.settings.url.prefix)
    }

    /// Makes one attempt on the current member. If that fails, the next call goes to the next member.
    pub async fn once<T, F>(
        &self,
        patience: Duration,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let link = self.current.lock().clone();
        let members = &self.settings.url.members;
        let member = &members[link.member];
        let attempt = async {
            let connect = || Client::connect([member], Some(self.options()));
            call(link.client.get_or_try_init(connect).await?.clone()).await
        };
        let cause = match tokio::time::timeout(patience, attempt).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(Error::GRpcStatus(status))) => status.message().to_owned(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {patience:?}"),
        };
        if cause.contains("database space exceeded") {
            return Err(StoreError::Full(
                "etcd is at its quota: raise its --quota-backend-bytes, then disarm its alarm"
                    .to_owned(),
            ));
        }
        let mut current = self.current.lock();
        if Arc::ptr_eq(&current, &link) {
            *current = Arc::new(Link {
                member: (link.member + 1) % members.len(),
                client: OnceCell::new(),
            });
        }
        Err(StoreError::Unavailable(format!(
            "etcd at {member} failed ({cause}): check that it has a quorum, and --store and the --etcd flags"
        )))
    }

    /// Repeats a call that is safe to repeat. It tries each member, and then the first again in case
    /// that one had only lost its old connection.
    pub async fn any<T, F>(
        &self,
        patience: Duration,
        call: impl Fn(Client) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        for _ in &self.settings.url.members {
            if let Ok(answer) = self.once(patience, &call).await {
                return Ok(answer);
            }
        }
        self.once(patience, call).await
    }

    /// Reads the current member's page of metrics, which etcd serves on its client port.
    pub async fn metrics(&self, patience: Duration) -> reqwest::Result<String> {
        let member = &self.settings.url.members[self.current.lock().member];
        let authorities = self.settings.ca.as_deref().unwrap_or_default();
        let authorities = reqwest::Certificate::from_pem_bundle(authorities.as_bytes())?;
        let mut client = quorate_api::http_client().tls_certs_only(authorities);
        if let Some((certificate, key)) = &self.settings.identity {
            let pem = format!("{certificate}\n{key}");
            client = client.identity(reqwest::Identity::from_pem(pem.as_bytes())?);
        }
        let scheme = self.settings.ca.as_ref().map_or("http", |_| "https");
        let request = client.build()?.get(format!("{scheme}://{member}/metrics"));
        let response = request.timeout(patience).send().await?;
        response.error_for_status()?.text().await
    }

    fn options(&self) -> ConnectOptions {
        let mut options = ConnectOptions::new()
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        if let Some((name, password)) = &self.settings.user {
            options = options.with_user(name, password);
        }
        if let Some(ca) = &self.settings.ca {
            let mut tls = TlsOptions::new().ca_certificate(Certificate::from_pem(ca));
            if let Some((certificate, key)) = &self.settings.identity {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            options = options.with_tls(tls);
        }
        options
    }
}

pub(super) fn kv(client: &Client) -> KvClient {
    client.kv_client().max_decoding_message_size(LARGEST_ANSWER)
}

/// Whether etcd refused the call because its user lacks the right to make it.
pub(super) fn is_denied(error: &Error) -> bool {
    matches!(error, Error::GRpcStatus(status) if status.message().contains("permission denied"))
}
