//! Takes an assigned generation through manifest, download, verification and validation.

mod fetch;
mod terms;

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use quorate_api::{Backoff, Client, ClientError};
use quorate_policies::{
    protocol::{Assigned, Enclosure},
    releases::{Release, rules, verify_signature},
    values::Digest,
};

use crate::{
    Bundle, Fault, Host, Secrets, Settings, Stage, cache::Cache, driver::Reporter,
    machine::Outcome, snapshot::Staged,
};

/// The release and the files that came along with an assignment.
pub(crate) struct Enclosed {
    json: Arc<Enclosure>,
    /// The files that came beside the JSON, by the hash that they really have.
    packed: HashMap<Digest, Bytes>,
}

impl Enclosed {
    pub fn new(json: Arc<Enclosure>, files: Vec<Bytes>) -> Self {
        let packed = files.into_iter().map(|it| (Digest::of(&it), it)).collect();
        Self { json, packed }
    }

    fn file(&self, hash: Digest) -> Option<Bytes> {
        let in_json = || self.json.file(hash).map(Bytes::from);
        self.packed.get(&hash).cloned().or_else(in_json)
    }
}

pub(crate) struct Preparation {
    pub settings: Arc<Settings>,
    pub client: Client,
    pub cache: Option<Arc<Cache>>,
    pub assigned: Assigned,
    pub enclosure: Option<Arc<Enclosed>>,
    /// The other generations in memory, whose files need not be downloaded again.
    pub neighbours: Vec<Bundle>,
    pub reporter: Reporter,
}

impl Preparation {
    /// Prepares the generation. It reports a failure itself, since only it knows the secrets that
    /// must be blanked out of the report.
    pub async fn run<H: Host>(self, host: &H) -> Option<Staged<H::Config>> {
        let mut secrets = Arc::default();
        let staged = self.stage(host, &mut secrets).await;
        staged
            .map_err(|fault| self.reporter.fail(fault, &secrets))
            .ok()
    }

    async fn stage<H: Host>(
        &self,
        host: &H,
        secrets: &mut Arc<Secrets>,
    ) -> Result<Staged<H::Config>, Fault> {
        let release = Arc::new(self.manifest().await?);
        self.reporter.enter(Stage::Download);
        let files = Arc::new(self.fetch(&release).await?);
        self.reporter.send(Outcome::Downloaded);

        self.reporter.enter(Stage::Validate);
        let mut bundle = Bundle {
            release,
            files,
            secrets: Arc::default(),
        };
        if bundle.folder().is_some() {
            let undated = bundle.clone();
            let date = move || {
                undated.date_files();
                Ok(())
            };
            blocking(Stage::Validate, date).await?;
        }
        let (settings, unchecked) = (self.settings.clone(), bundle.clone());
        let check = move || terms::check(&unchecked, &settings);
        // Without rules there is no file or secret to read, so nothing can block.
        let (validator, resolved) = match rules::file_in(bundle.listing()) {
            Some(_) => blocking(Stage::Validate, check).await?,
            None => check()?,
        };
        *secrets = Arc::new(resolved);
        bundle.secrets = secrets.clone();
        let config = host.load(&bundle).await?;
        self.reporter.send(Outcome::Validated(validator));
        Ok(Staged { bundle, config })
    }

    async fn manifest(&self) -> Result<Release, Fault> {
        let generation = self.assigned.generation;
        let saved = self
            .cache
            .as_ref()
            .and_then(|cache| cache.release(generation));
        let enclosed = self.enclosure.iter().map(|sent| sent.json.release.clone());
        let mut at_hand = saved.into_iter().chain(enclosed);
        if let Some(release) = at_hand.find(|release| self.check(release).is_ok()) {
            return Ok(release);
        }
        let mut backoff = Backoff::default();
        let release = loop {
            match self.client.release(&self.settings.config, generation).await {
                Ok(release) => break release,
                Err(error) => {
                    self.pause_if_transient(Stage::Manifest, error, &mut backoff)
                        .await?
                }
            }
        };
        self.check(&release).map(|()| release)
    }

    fn check(&self, release: &Release) -> Result<(), Fault> {
        let (config, expected, actual) = (
            &self.settings.config,
            self.assigned.digest,
            release.files.digest(),
        );
        if (&release.config, release.generation, release.digest, actual)
            != (config, self.assigned.generation, expected, expected)
        {
            let fault = Fault::new(
                Stage::Manifest,
                "digest_mismatch",
                "the release is not the assigned one",
            );
            return Err(fault.hashes(expected, actual));
        }
        verify_signature(
            &self.settings.trusted_keys,
            config,
            actual,
            release.signature.as_deref(),
        )
        .map_err(|error| Fault::of(Stage::Manifest, "untrusted_signature", &error))
    }

    /// If `error` is transient, reports it and pauses so that the caller can try again. Any other
    /// error fails the attempt.
    async fn pause_if_transient(
        &self,
        stage: Stage,
        error: ClientError,
        backoff: &mut Backoff,
    ) -> Result<(), Fault> {
        let code = match error {
            ClientError::InvalidRelease(_) => "invalid_release",
            _ => "download_failed",
        };
        let fault = Fault::of(stage, code, &error);
        if !error.is_transient() {
            return Err(fault);
        }
        self.reporter.send(Outcome::Trouble(fault.to_string()));
        backoff.wait().await;
        Ok(())
    }
}

/// Runs `work` off the runtime's threads. A panic in it fails the attempt and nothing more.
pub async fn blocking<T: Send + 'static>(
    stage: Stage,
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Fault::of(stage, "panicked", &error))?
}
