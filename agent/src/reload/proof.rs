//! Asks the running application which bundle it has loaded.

use quorate_sdk::{Fault, Stage};

use super::nginx;
use crate::{
    Error, Proof,
    app::{App, PROBE_TIMEOUT},
};

pub struct Prover {
    pub proof: Proof,
    http: reqwest::Client,
}

impl Prover {
    pub fn new(proof: Proof) -> Result<Self, Error> {
        // Each proof opens a new connection, because a pooled one could go on reaching an old
        // worker.
        let mut http = quorate_api::http_client()
            .pool_max_idle_per_host(0)
            .timeout(PROBE_TIMEOUT);
        if !matches!(&proof, Proof::Url(url) if url.scheme() == "https") {
            http = http.tls_certs_only([]);
        }
        let http = http.build();
        let http = http.map_err(|error| Error::Settings(error.to_string()))?;
        Ok(Self { proof, http })
    }

    /// Succeeds if the application shows the digest of `app`'s bundle.
    pub async fn prove(&self, app: &App) -> Result<(), String> {
        let digest = app.folder.bundle.digest();
        let other = || format!("the application does not show the digest {digest}");
        self.shows(app).await?.ok_or_else(other)
    }

    /// Says whether the application shows the digest of `app`'s bundle. An error means that the
    /// application gave no answer.
    pub async fn shows(&self, app: &App) -> Result<bool, String> {
        let digest = app.folder.bundle.digest();
        match &self.proof {
            Proof::ExitCode => Ok(true),
            Proof::Command(command) => {
                let printed = app.shell(Stage::Health, "proof", command).await;
                printed.map_err(|fault| fault.to_string())
            }
            Proof::Url(url) => {
                let found = self.search(url.as_str(), &digest.hex()).await;
                found.map_err(|error| unanswered(&error))
            }
            Proof::Nginx { listen, .. } => {
                let answer = nginx::ask(self, *listen).await?;
                Ok(answer.is_some_and(|(shown, _)| shown == digest))
            }
        }
    }

    pub async fn get(&self, url: &str) -> reqwest::Result<reqwest::Response> {
        self.http.get(url).send().await?.error_for_status()
    }

    /// Looks for `text` in the answer to a GET as it arrives, so that the answer may be of any size.
    async fn search(&self, url: &str, text: &str) -> reqwest::Result<bool> {
        let (mut response, mut window) = (self.get(url).await?, Vec::new());
        while let Some(chunk) = response.chunk().await? {
            window.extend(chunk);
            if String::from_utf8_lossy(&window).contains(text) {
                return Ok(true);
            }
            window.drain(..window.len().saturating_sub(text.len()));
        }
        Ok(false)
    }
}

pub fn unproved(why: String) -> Fault {
    Fault::new(Stage::Apply, "not_proved", why)
}

pub fn unanswered(error: &reqwest::Error) -> String {
    Fault::of(Stage::Health, "proof_failed", error).to_string()
}
