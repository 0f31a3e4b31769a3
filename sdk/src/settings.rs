//! What an instance's owner decides. No release can change any of it.

use std::{path::PathBuf, time::Duration};

use quorate_policies::{
    protocol::Profile,
    releases::{AppValidator, TrustedKey},
    values::{ConfigName, InstanceName},
};

use crate::{Error, OnFailure, SecretPlaces};

/// What an instance's owner decides. No release can change any of it.
///
/// ```
/// use quorate_sdk::{OnFailure, Settings};
///
/// let mut settings = Settings::new("checkout", "web-1")?;
/// settings.profile.address = Some("10.0.0.7:7001".parse()?);
/// settings.profile.zone = "eu-west-1a".parse()?;
/// settings.data_dir = Some("/var/lib/checkout".into());
/// settings.on_failure = OnFailure::Unready;
///
/// assert!(Settings::new("checkout", "not a name").is_err());
/// # Ok::<(), quorate_sdk::BoxError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Settings {
    /// The config that the instance follows.
    pub config: ConfigName,
    /// The instance's identity. A new boot under the same name stops the old one.
    pub name: InstanceName,
    /// What the instance tells the registry about itself: its address, zone, role and weight.
    pub profile: Profile,
    /// The folder for verified copies of the files, which allow a restart while the registry is
    /// down. Without one, files stay in memory.
    pub data_dir: Option<PathBuf>,
    /// The schema versions that the program reads. If the list is empty, it reads any.
    pub schema_versions: Vec<u64>,
    /// The program's own validator, for bundles whose rules name one.
    pub validator: Option<AppValidator>,
    /// The keys of which one must have signed each release. If the list is empty, releases need no
    /// signature.
    pub trusted_keys: Vec<TrustedKey>,
    /// Where secrets may be read from.
    pub secrets: SecretPlaces,
    /// What the instance does when the active generation fails to load.
    pub on_failure: OnFailure,
    /// How long the instance waits for routers to confirm that they have stopped sending to it,
    /// before it leaves or switches in place. The default is 3 s.
    pub confirm_timeout: Duration,
    /// How long requests in flight get to finish on a generation that is no longer held. The
    /// default is 20 s.
    pub drain_timeout: Duration,
    /// A shorter `drain_timeout` for a switch in place, 5 s by default. New requests wait at the
    /// routers meanwhile, and by default a router refuses them after 10 s.
    pub switch_timeout: Duration,
}

impl Settings {
    /// Returns the default settings for the instance `name` of `config`. It fails if either is not
    /// a valid name.
    pub fn new(config: &str, name: &str) -> Result<Self, Error> {
        let refuse =
            |error: quorate_policies::values::ParseError| Error::Settings(error.to_string());
        Ok(Self {
            config: config.parse().map_err(refuse)?,
            name: name.parse().map_err(refuse)?,
            profile: Profile::default(),
            data_dir: None,
            schema_versions: Vec::new(),
            validator: None,
            trusted_keys: Vec::new(),
            secrets: SecretPlaces::default(),
            on_failure: OnFailure::default(),
            confirm_timeout: Duration::from_secs(3),
            drain_timeout: Duration::from_secs(20),
            switch_timeout: Duration::from_secs(5),
        })
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.profile.weight == 0 || self.profile.max_generations == 0 {
            return Err(Error::Settings(
                "weight and max_generations must be 1 or more".to_owned(),
            ));
        }
        Ok(())
    }
}
