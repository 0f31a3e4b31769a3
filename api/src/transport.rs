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

use crate::{Code, Problem};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest silence within any answer.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct ClientSettings {
    /// The registry's nodes, tried in turn.
    pub urls: Vec<Url>,
    pub token: String,
}

impl ClientSettings {
    /// Takes several URLs, separated by commas.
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
        })
    }

    /// Reads `QUORATE_URL` and `QUORATE_TOKEN`.
    pub fn from_env() -> Result<Self, ClientError> {
        let read = |name: &str| {
            std::env::var(name).map_err(|error| ClientError::Settings(format!("{name}: {error}")))
        };
        Self::new(&read("QUORATE_URL")?, &read("QUORATE_TOKEN")?)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{0}")]
    Settings(String),
    #[error(
        "cannot reach the registry at {url}: check that `quorate serve` runs there, or set --url"
    )]
    Unreachable {
        url: String,
        #[source]
        source: reqwest::Error,
    },
    #[error(
        "{url} did not answer as a quorate registry ({what}): point --url at its admin address"
    )]
    NotRegistry { url: String, what: String },
    #[error(transparent)]
    Refused(#[from] Problem),
}

impl ClientError {
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(problem) => Some(problem.code),
            _ => None,
        }
    }

    /// Whether the same call may succeed later or on another node.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Settings(_) => false,
            Self::Unreachable { .. } | Self::NotRegistry { .. } => true,
            Self::Refused(problem) => problem.status >= 500,
        }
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

/// Starts the one kind of HTTP client that quorate uses, on its one TLS provider.
pub fn http_client() -> reqwest::ClientBuilder {
    // An error only means that a provider is installed already.
    #[allow(deprecated, reason = "pingora links ring, and one provider is enough")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
}

#[derive(Clone)]
pub(crate) struct Transport {
    http: reqwest::Client,
    settings: Arc<ClientSettings>,
    /// The node that last answered.
    preferred: Arc<AtomicUsize>,
}

impl Transport {
    pub fn new(settings: ClientSettings) -> Result<Self, ClientError> {
        let mut builder = http_client();
        if settings.urls.iter().all(|url| url.scheme() == "http") {
            // Loading the system's roots would cost each command tens of milliseconds.
            builder = builder.tls_certs_only([]);
        }
        Ok(Self {
            http: builder
                .build()
                .map_err(|error| ClientError::Settings(error.to_string()))?,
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
        let urls = &self.settings.urls;
        let first = self.preferred.load(Ordering::Relaxed);
        let mut last = ClientError::Settings("no registry URL is set".to_owned());
        for index in (first..first + urls.len()).map(|index| index % urls.len()) {
            let base = &urls[index];
            let url = format!("{}{path}", base.as_str().trim_end_matches('/'));
            let request = self
                .http
                .request(method.clone(), url)
                .bearer_auth(&self.settings.token);
            match send(base, fill(request)).await {
                Err(error) if error.is_transient() => last = error,
                answer => return answer,
            }
            self.preferred
                .store((index + 1) % urls.len(), Ordering::Relaxed);
        }
        Err(last)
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
