//! The flags that every command takes, and the registry client that they describe.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use quorate_api::{
    Backoff, Client, ClientError, ClientSettings,
    tls::{ClientTlsSettings, KeyPair},
};
use quorate_policies::{
    protocol::Status,
    values::{ConfigName, OperationId},
};

use crate::{failure::Unfinished, user_file};

/// How long a call is repeated: longer than a failover of the registry takes.
const PERSISTENCE: Duration = Duration::from_secs(15);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The registry's admin address; several nodes are separated by commas
    #[arg(long, global = true, env = "QUORATE_URL")]
    #[arg(default_value = "http://127.0.0.1:9080")]
    pub url: String,
    /// Reads the token from this file instead of QUORATE_TOKEN
    #[arg(long, global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Trusts these authorities, in PEM, for an https registry [default: the system's]
    #[arg(long, global = true, env = "QUORATE_REGISTRY_CA", value_name = "FILE")]
    registry_ca: Option<PathBuf>,
    /// Shows the registry this certificate, whose SPIFFE id can stand in for a token
    #[arg(long, global = true, env = "QUORATE_CLIENT_CERT", value_name = "FILE")]
    #[arg(requires = "client_key")]
    client_cert: Option<PathBuf>,
    /// The private key for --client-cert
    #[arg(long, global = true, env = "QUORATE_CLIENT_KEY", value_name = "FILE")]
    #[arg(requires = "client_cert")]
    client_key: Option<PathBuf>,
    /// Lets tokens cross the network without TLS
    #[arg(long, global = true, env = "QUORATE_ALLOW_CLEARTEXT")]
    pub allow_cleartext: bool,
    /// Prints the result, or the error, as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Globals {
    /// Returns the TLS settings for calls to a registry, without a URL or a token.
    pub fn connection(&self) -> ClientSettings {
        ClientSettings {
            tls: ClientTlsSettings {
                ca: self.registry_ca.clone(),
                identity: KeyPair::of(&self.client_cert, &self.client_key),
                server_name: None,
            },
            allow_cleartext: self.allow_cleartext,
            ..ClientSettings::default()
        }
    }

    pub fn client_settings(&self) -> Result<ClientSettings> {
        let token = match &self.token_file {
            Some(path) => user_file::text(path)?,
            None => std::env::var("QUORATE_TOKEN").unwrap_or_default(),
        };
        let ClientSettings { urls, token, .. } = ClientSettings::new(&self.url, &token)?;
        ensure!(
            !token.is_empty() || self.client_cert.is_some(),
            "no token: set QUORATE_TOKEN or pass --token-file, such as admin.token in the \
             registry's data folder"
        );
        ensure!(
            token.bytes().all(|byte| byte.is_ascii_graphic()),
            "the token is not one word: QUORATE_TOKEN or --token-file must hold the token alone"
        );
        Ok(ClientSettings {
            urls,
            token,
            ..self.connection()
        })
    }

    /// The files that must never be published.
    pub fn credentials(&self) -> impl Iterator<Item = &PathBuf> {
        self.token_file.iter().chain(&self.client_key)
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::new(self.client_settings()?)?)
    }

    /// Runs an operator's command, with a client that honours `HTTPS_PROXY` and `NO_PROXY`.
    pub fn with_client<T>(&self, work: impl AsyncFnOnce(Client) -> Result<T>) -> Result<T> {
        on_one_thread(work(Client::honouring_proxy(self.client_settings()?)?))
    }

    /// Runs an agent. It uses no proxy, since the one in its environment is meant for its application.
    pub fn with_direct_client<T>(&self, work: impl AsyncFnOnce(Client) -> Result<T>) -> Result<T> {
        on_one_thread(work(self.client()?))
    }

    /// Makes one call, with [`persist`](Self::persist).
    pub fn ask<T>(&self, call: impl AsyncFn(&Client) -> Result<T, ClientError>) -> Result<T> {
        self.with_client(async |client| Ok(self.persist(async || call(&client).await).await?))
    }

    pub fn status(&self, config: &ConfigName) -> Result<Status> {
        self.ask(async |client| client.status(config).await)
    }

    /// Like [`persist`](Self::persist), for a call that carries `operation` and so happens once.
    pub async fn mutate<T>(
        &self,
        operation: &OperationId,
        call: impl AsyncFn() -> Result<T, ClientError>,
    ) -> Result<T> {
        let started = Instant::now();
        self.persist(call).await.map_err(|error| {
            if !error.is_transient() || started.elapsed() < PERSISTENCE {
                return error.into();
            }
            anyhow::Error::new(error).context(Unfinished::OutcomeUnknown(operation.clone()))
        })
    }

    /// Repeats a call while the registry fails over or loses answers.
    pub async fn persist<T>(
        &self,
        call: impl AsyncFn() -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let (started, mut backoff) = (Instant::now(), Backoff::default());
        let mut answer = call().await;
        // If the only address refuses connections or is not a registry, a typo is more likely than
        // a failover, so the call is not repeated.
        let absent = match &answer {
            Err(ClientError::Unreachable { source, .. }) => source.is_connect(),
            Err(ClientError::NotRegistry { .. }) => true,
            _ => false,
        };
        if absent && !self.url.contains(',') {
            return answer;
        }
        while answer.as_ref().is_err_and(ClientError::is_transient)
            && started.elapsed() < PERSISTENCE
        {
            backoff.wait().await;
            answer = call().await;
        }
        answer
    }
}

fn on_one_thread<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(work)
}

pub fn new_operation() -> OperationId {
    rand::random::<u128>().into()
}
