//! The registry's own options.

use std::{collections::BTreeMap, path::PathBuf};

use quorate_policies::{control::ControlSettings, values::Span};
use reqwest::header::{HeaderMap, HeaderName};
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
    /// Where to post what a person wants to read of rollouts.
    pub notify: Vec<crate::Subscription>,
    /// The Prometheus server that answers the queries of plans' gates.
    pub prometheus: Option<Url>,
    /// Holds a bearer token for `prometheus`. It is read for each query, so it may be rotated.
    pub prometheus_token_file: Option<PathBuf>,
    pub prometheus_headers: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        let ControlSettings { lease, retain, .. } = ControlSettings::default();
        Self {
            lease,
            retain,
            webhook: None,
            notify: Vec::new(),
            prometheus: None,
            prometheus_token_file: None,
            prometheus_headers: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// The fields of a gate's query, with the token as its file holds it now.
    pub(crate) fn headers_for_prometheus(&self) -> Result<HeaderMap, String> {
        let mut fields = self.prometheus_headers.clone();
        if let Some(path) = &self.prometheus_token_file {
            let token = std::fs::read_to_string(path).map_err(|error| {
                format!(
                    "cannot read Prometheus's token from {}: {error}",
                    path.display()
                )
            })?;
            let token = token.trim_start_matches('\u{feff}').trim();
            if token.is_empty() {
                return Err(format!("{} holds no token for Prometheus", path.display()));
            }
            fields.insert("authorization".to_owned(), format!("Bearer {token}"));
        }
        // The message leaves the value out, since it may be a secret.
        let field = |(name, value): (String, String)| {
            let parsed = name.parse::<HeaderName>().ok().zip(value.parse().ok());
            parsed.ok_or_else(|| {
                format!("Prometheus's header {name:?} needs a plain name and a value on one line")
            })
        };
        fields.into_iter().map(field).collect()
    }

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
        self.notify
            .iter()
            .try_for_each(crate::Subscription::check)?;
        self.headers_for_prometheus()?;
        for (name, url) in [("webhook", &self.webhook), ("prometheus", &self.prometheus)] {
            let is_web = url
                .iter()
                .all(|url| matches!(url.scheme(), "http" | "https"));
            is_web.ok_or(format!(
                "the {name} URL must start with http:// or https://"
            ))?;
        }
        Ok(())
    }
}
