//! The registry's own options.

use quorate_policies::{control::ControlSettings, values::Span};
use serde::Deserialize;
use url::Url;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How long an instance or a router may stay silent.
    pub lease: Span,
    /// How many generations of each config keep their files, beside those in use.
    pub retain: usize,
    /// The URL that each decision is posted to as JSON.
    pub webhook: Option<Url>,
    /// The Prometheus server that answers the queries of plans' gates.
    pub prometheus: Option<Url>,
}

impl Default for Settings {
    fn default() -> Self {
        let ControlSettings { lease, retain, .. } = ControlSettings::default();
        Self {
            lease,
            retain,
            webhook: None,
            prometheus: None,
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), String> {
        if !(Span::from_millis(500)..=Span::from_secs(100)).contains(&self.lease) {
            return Err(format!(
                "a lease of {} is out of range: choose from 500ms to 100s",
                self.lease
            ));
        }
        if self.retain > 1000 {
            return Err("retain may be at most 1000".to_owned());
        }
        if let Some(url) = &self.webhook {
            quorate_api::https_proxy(url)?;
        }
        let is_web = |url: &Url| matches!(url.scheme(), "http" | "https");
        match [("webhook", &self.webhook), ("prometheus", &self.prometheus)]
            .iter()
            .find(|(_, url)| !url.iter().all(is_web))
        {
            Some((name, _)) => Err(format!(
                "the {name} URL must start with http:// or https://"
            )),
            None => Ok(()),
        }
    }
}
