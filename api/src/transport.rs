//! Carries a call to whichever registry node answers, and turns failures into errors that name
//! their remedy.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use reqwest::{Method, RequestBuilder, Response};
use url::Url;

use crate::{
    Code, Dialer, Problem,
    tls::{ClientTlsSettings, KeyPair},
};

/// Where the registry is, and how to prove who is calling it.
#[derive(Clone, Default)]
pub struct ClientSettings {
    /// The registry's nodes, tried in turn.
    pub urls: Vec<Url>,
    /// The token's secret. It may be empty if `tls` has an identity.
    pub token: String,
    /// The authorities to trust and the certificate to show, for an `https` registry.
    pub tls: ClientTlsSettings,
    /// Lets the token travel over `http` to other hosts.
    pub allow_cleartext: bool,
}

impl ClientSettings {
    /// Makes settings from a token and one URL, or several between commas.
    pub fn new(urls: &str, token: &str) -> Result<Self, ClientError> {
        let parse = |text: &str| {
            let url = Url::parse(text.trim()).ok();
            url.filter(|url| matches!(url.scheme(), "http" | "https"))
                .ok_or_else(|| {
                    ClientError::Settings(format!(
                        "{text:?} is not a registry URL: write it like http://127.0.0.1:9080"
                    ))
                })
        };
        Ok(Self {
            urls: urls.split(',').map(parse).collect::<Result<_, _>>()?,
            token: token.trim().to_owned(),
            ..Self::default()
        })
    }

    /// Reads `QUORATE_URL` and `QUORATE_TOKEN`, and if set `QUORATE_REGISTRY_CA`,
    /// `QUORATE_CLIENT_CERT`, `QUORATE_CLIENT_KEY` and `QUORATE_ALLOW_CLEARTEXT`.
    pub fn from_env() -> Result<Self, ClientError> {
        let read = |name: &str| {
            std::env::var(name).map_err(|error| ClientError::Settings(format!("{name}: {error}")))
        };
        let mut tls = ClientTlsSettings {
            ca: read("QUORATE_REGISTRY_CA").ok().map(Into::into),
            ..Default::default()
        };
        let mut token = read("QUORATE_TOKEN");
        if let Ok(cert) = read("QUORATE_CLIENT_CERT") {
            let (cert, key) = (cert.into(), read("QUORATE_CLIENT_KEY")?.into());
            tls.identity = Some(KeyPair { cert, key });
            token = Ok(token.unwrap_or_default());
        }
        Ok(Self {
            tls,
            allow_cleartext: read("QUORATE_ALLOW_CLEARTEXT").is_ok_and(|text| text == "true"),
            ..Self::new(&read("QUORATE_URL")?, &token?)?
        })
    }
}

/// Why a call to the registry failed.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The client's settings cannot be used. The text says why.
    #[error("{0}")]
    Settings(String),
    /// No node answered.
    #[error(
        "cannot reach the registry at {url}: check that `quorate serve` runs there{}, or set --url",
        tls_advice(url, source)
    )]
    Unreachable {
        /// The address that was tried.
        url: String,
        /// Why the call failed.
        #[source]
        source: reqwest::Error,
    },
    /// Something answered that is not a registry.
    #[error(
        "{url} did not answer as a quorate registry ({what}): point --url at its admin address"
    )]
    NotRegistry { url: String, what: String },
    /// A release broke the limits, or named a path outside its bundle.
    #[error("the registry sent a release that is not valid: {0}")]
    InvalidRelease(String),
    /// A download stopped sending.
    #[error("the download fell silent: check the link to the registry")]
    Stalled,
    /// The registry refused the call.
    #[error(transparent)]
    Refused(#[from] Problem),
}

fn tls_advice(url: &str, error: &reqwest::Error) -> &'static str {
    match (url.starts_with("https:"), error.is_connect()) {
        _ if error.is_timeout() => "",
        (true, true) => " and that --registry-ca names its authority",
        (false, false) => " and whether it needs https://",
        _ => "",
    }
}

impl ClientError {
    /// Returns the code of the refusal, if the registry refused the call.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(problem) => Some(problem.code),
            _ => None,
        }
    }

    /// Whether the same call may succeed later or on another node.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Settings(_) | Self::InvalidRelease(_) => false,
            Self::Unreachable { .. } | Self::NotRegistry { .. } | Self::Stalled => true,
            Self::Refused(problem) => problem.status >= 500 || problem.code == Code::TimedOut,
        }
    }

    /// Whether the call got no answer in its time.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Unreachable { source, .. } if source.is_timeout())
    }

    pub(crate) fn broken(url: &Url, error: reqwest::Error) -> Self {
        let url = url.origin().ascii_serialization();
        Self::Unreachable {
            url,
            source: error.without_url(),
        }
    }

    pub(crate) fn foreign(url: &Url, what: impl ToString) -> Self {
        let url = url.origin().ascii_serialization();
        Self::NotRegistry {
            url,
            what: what.to_string(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Transport {
    dialer: Arc<Dialer>,
    settings: Arc<ClientSettings>,
    /// The node to try first: the one after the last that failed.
    preferred: Arc<AtomicUsize>,
}

impl Transport {
    pub fn new(settings: ClientSettings, honours_proxy: bool) -> Result<Self, ClientError> {
        let mut dialer = Dialer::new(&settings)?;
        dialer.honours_proxy = honours_proxy;
        Ok(Self {
            dialer: Arc::new(dialer),
            settings: Arc::new(settings),
            preferred: Arc::default(),
        })
    }

    /// Tries each node once. Every call is safe to repeat: mutations carry an operation id.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, ClientError> {
        let ClientSettings { urls, token, .. } = &*self.settings;
        let first = self.preferred.load(Ordering::Relaxed);
        let mut failure = ClientError::Settings("no registry URL is set".to_owned());
        for index in (first..first + urls.len()).map(|index| index % urls.len()) {
            let base = &urls[index];
            let url = format!("{}{path}", base.as_str().trim_end_matches('/'));
            let mut request = self.dialer.client(base)?.request(method.clone(), url);
            if !token.is_empty() {
                request = request.bearer_auth(token);
            }
            let error = match send(base, fill(request)).await {
                Err(error) if error.is_transient() => error,
                answer => return answer,
            };
            if error.is_timeout() {
                self.dialer.reset();
            }
            // A refusal from one node tells the user more than a failure to reach another.
            if error.code().is_some() || failure.code().is_none() {
                failure = error;
            }
            self.preferred
                .store((index + 1) % urls.len(), Ordering::Relaxed);
        }
        Err(failure)
    }
}

async fn send(base: &Url, request: RequestBuilder) -> Result<Response, ClientError> {
    let response = request
        .send()
        .await
        .map_err(|error| ClientError::broken(base, error))?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    match response.json::<Problem>().await {
        Ok(problem) if problem.code != Code::Other => Err(problem.into()),
        _ => Err(ClientError::foreign(base, status)),
    }
}

/// Pauses between retries: doubling from 50 ms to 1 s, with jitter so that a fleet spreads out.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn reset(&mut self) {
        self.failures = 0;
    }

    pub async fn wait(&mut self) {
        let ceiling = (50u64 << self.failures.min(5)).min(1000);
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(Duration::from_millis(rand::random_range(
            ceiling / 2..=ceiling,
        )))
        .await;
    }
}
