//! The HTTP client that reaches registry nodes, and the rule that keeps tokens off open networks.

use std::{net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustls::ClientConfig;
use url::{Host, Url};

use crate::{ClientError, ClientSettings, tls::ClientTls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest silence within any answer.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// Less than the registry's, so that no call races its close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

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

pub struct Dialer {
    tls: ClientTls,
    allow_cleartext: bool,
    /// With the certificates that it was built on, if it speaks TLS.
    client: Mutex<Option<(reqwest::Client, Option<Arc<ClientConfig>>)>>,
}

impl Dialer {
    pub fn new(settings: &ClientSettings) -> Result<Self, ClientError> {
        let dialer = Self {
            tls: ClientTls::load(settings.tls.clone()).map_err(unusable)?,
            allow_cleartext: settings.allow_cleartext,
            client: Mutex::new(None),
        };
        settings.urls.iter().try_for_each(|url| dialer.check(url))?;
        Ok(dialer)
    }

    /// A client for `url`, with the certificates as they are on disk now.
    pub fn client(&self, url: &Url) -> Result<reqwest::Client, ClientError> {
        self.check(url)?;
        // Loading the system's authorities would cost each plain command tens of milliseconds.
        let wanted = (url.scheme() == "https").then(|| self.tls.current());
        let wanted = wanted.transpose().map_err(unusable)?;
        let mut slot = self.client.lock();
        if let Some((client, built_on)) = &*slot
            && (wanted.is_none()
                || wanted.as_ref().map(Arc::as_ptr) == built_on.as_ref().map(Arc::as_ptr))
        {
            return Ok(client.clone());
        }
        let builder = http_client().pool_idle_timeout(IDLE_TIMEOUT);
        let builder = match &wanted {
            Some(config) => builder.tls_backend_preconfigured(ClientConfig::clone(config)),
            None => builder.tls_certs_only([]),
        };
        Ok(slot
            .insert((builder.build().map_err(unusable)?, wanted))
            .0
            .clone())
    }

    /// Drops the idle connections. When one has gone silent, each of them would cost a timeout.
    pub fn reset(&self) {
        *self.client.lock() = None;
    }

    fn check(&self, url: &Url) -> Result<(), ClientError> {
        let stays_here = |ip: IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
        let local = match url.host() {
            Some(Host::Ipv4(ip)) => stays_here(ip.into()),
            Some(Host::Ipv6(ip)) => stays_here(ip.into()),
            host => host == Some(Host::Domain("localhost")),
        };
        if local || self.allow_cleartext || url.scheme() == "https" {
            return Ok(());
        }
        Err(ClientError::Settings(format!(
            "the token would cross the network to {} in clear: use https, or opt in with \
             --allow-cleartext or QUORATE_ALLOW_CLEARTEXT=true",
            url.origin().ascii_serialization()
        )))
    }
}

fn unusable(error: impl ToString) -> ClientError {
    ClientError::Settings(error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clear_text_leaves_the_host_only_by_consent() {
        let accepts = |urls, allow_cleartext| {
            let settings = ClientSettings::new(urls, "secret").unwrap();
            Dialer::new(&ClientSettings {
                allow_cleartext,
                ..settings
            })
            .is_ok()
        };
        for url in [
            "http://127.0.0.2:1",
            "http://[::1]",
            "http://LOCALHOST",
            "https://a.invalid",
        ] {
            assert!(accepts(url, false), "{url}");
        }
        for url in [
            "http://192.0.2.1",
            "http://localhost.invalid",
            "http://[::1],http://a.invalid",
        ] {
            assert!(!accepts(url, false) && accepts(url, true), "{url}");
        }
    }
}
