//! What an instance's owner decides. No release can change any of it.

use std::{path::PathBuf, time::Duration};

use quorate_policies::{
    protocol::Profile,
    releases::{AppValidator, TrustedKey},
    values::{ConfigName, InstanceName},
};

use crate::{Error, OnFailure, SecretPlaces};

#[derive(Debug, Clone)]
pub struct Settings {
    pub config: ConfigName,
    pub name: InstanceName,
    pub profile: Profile,
    /// Holds the verified cache, which allows a restart while the registry is down. Without it,
    /// files stay in memory.
    pub data_dir: Option<PathBuf>,
    /// The schema versions that the program reads; with none listed, any.
    pub schema_versions: Vec<u64>,
    /// The program's own validator, for bundles whose rules name one.
    pub validator: Option<AppValidator>,
    /// With any listed, a release must be signed by one of them.
    pub trusted_keys: Vec<TrustedKey>,
    pub secrets: SecretPlaces,
    pub on_failure: OnFailure,
    /// How long routers get to confirm a drain.
    pub confirm_timeout: Duration,
    /// How long requests in flight get to finish on a generation that is no longer held.
    pub drain_timeout: Duration,
    /// The most of `drain_timeout` that they get before a switch in place. New requests wait at the
    /// routers meanwhile, and by default a router refuses them after 10 s.
    pub switch_timeout: Duration,
}

impl Settings {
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
