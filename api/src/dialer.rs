//! The HTTP client that reaches registry nodes, and the rule that keeps tokens off open networks.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustls::ClientConfig;
use url::Url;

use crate::{
    ClientError, ClientSettings,
    proxy::{https_proxy, is_this_host},
    tls::ClientTls,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A call fails if the server sends nothing for this long.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// An idle connection is dropped before the registry would close it, so that no call races the close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// Begins to build an HTTP client with quorate's TLS provider and timeouts. It follows no redirect
/// and uses no proxy.
pub fn http_client() -> reqwest::ClientBuilder {
    // In a program that also links ring, rustls panics unless one provider is the default. An error
    // only means that one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
}

/// Hands out the HTTP client for a registry node, and builds it anew when a certificate changes.
pub struct Dialer {
    tls: ClientTls,
    allow_cleartext: bool,
    /// Whether `HTTPS_PROXY` and `NO_PROXY` are honoured.
    pub(crate) honours_proxy: bool,
    built: Mutex<Option<Built>>,
}

/// An HTTP client, and what it was built with.
struct Built {
    client: reqwest::Client,
    tls: Option<Arc<ClientConfig>>,
    has_proxy: bool,
}

impl Dialer {
    pub fn new(settings: &ClientSettings) -> Result<Self, ClientError> {
        let dialer = Self {
            tls: ClientTls::load(settings.tls.clone()).map_err(unusable)?,
            allow_cleartext: settings.allow_cleartext,
            honours_proxy: false,
            built: Mutex::new(None),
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
        let proxy = self.honours_proxy.then(|| https_proxy(url));
        let proxy = proxy.transpose().map_err(unusable)?.flatten();
        let (mut slot, has_proxy) = (self.built.lock(), proxy.is_some());
        if let Some(built) = &*slot
            && built.has_proxy == has_proxy
            && (wanted.is_none()
                || wanted.as_ref().map(Arc::as_ptr) == built.tls.as_ref().map(Arc::as_ptr))
        {
            return Ok(built.client.clone());
        }
        let builder = http_client().pool_idle_timeout(IDLE_TIMEOUT);
        let builder = proxy.into_iter().fold(builder, |it, proxy| it.proxy(proxy));
        let builder = match &wanted {
            Some(config) => builder.tls_backend_preconfigured(ClientConfig::clone(config)),
            None => builder.tls_certs_only([]),
        };
        let client = builder.build().map_err(unusable)?;
        *slot = Some(Built {
            client: client.clone(),
            tls: wanted,
            has_proxy,
        });
        Ok(client)
    }

    /// Drops the idle connections. If one connection has gone silent the others probably have too,
    /// and trying each would cost a timeout.
    pub fn reset(&self) {
        *self.built.lock() = None;
    }

    fn check(&self, url: &Url) -> Result<(), ClientError> {
        if is_this_host(url) || self.allow_cleartext || url.scheme() == "https" {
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
