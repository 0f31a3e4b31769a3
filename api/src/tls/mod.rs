//! Certificates for servers and clients, read again when their files change.

mod watched;

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{ClientHello, ParsedCertificate, ResolvesServerCert, WebPkiClientVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};
use serde::Deserialize;

use self::watched::Watched;

/// PEM files: a certificate chain and its private key.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyPair {
    /// The PEM file of the certificate chain.
    pub cert: PathBuf,
    /// The PEM file of its private key.
    pub key: PathBuf,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ServerTlsSettings {
    /// The server presents the first of these that is valid for the name that a client asks for, or
    /// else the very first.
    pub certificates: Vec<KeyPair>,
    /// Clients must show a certificate that this authority signed.
    pub client_ca: Option<PathBuf>,
    /// Also admits clients that show no certificate.
    pub anonymous_clients: bool,
}

/// Whom a TLS client trusts, and the certificate that it shows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTlsSettings {
    /// The authorities to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// The certificate to show to servers that ask for one.
    pub identity: Option<KeyPair>,
    /// The name to verify, when it is not the host of each address.
    pub server_name: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot use {path:?} as {what} in PEM format: {cause}")]
    File {
        path: PathBuf,
        what: &'static str,
        cause: String,
    },
    #[error("{0:?} is not a TLS server name: write a DNS name or an IP address")]
    Name(String),
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
}

fn bad_file<E: Display>(path: &Path, what: &'static str) -> impl Fn(E) -> TlsError {
    move |cause| TlsError::File {
        path: path.to_owned(),
        what,
        cause: cause.to_string(),
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    Some(read.map_err(bad_file(path, "certificates"))?)
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| bad_file(path, "certificates")("it holds none"))
}

fn authorities(path: &Path) -> Result<RootCertStore, TlsError> {
    let mut store = RootCertStore::empty();
    for certificate in certificates(path)? {
        let added = store.add(certificate);
        added.map_err(bad_file(path, "a certificate authority"))?;
    }
    Ok(store)
}

impl KeyPair {
    /// Makes a pair if both of its files are named.
    pub fn of(cert: &Option<PathBuf>, key: &Option<PathBuf>) -> Option<Self> {
        let (cert, key) = (cert.clone()?, key.clone()?);
        Some(Self { cert, key })
    }

    fn load(&self) -> Result<Arc<CertifiedKey>, TlsError> {
        let chain = certificates(&self.cert)?;
        let key = PrivateKeyDer::from_pem_file(&self.key);
        let key = key.map_err(bad_file(&self.key, "an unencrypted private key"))?;
        CertifiedKey::from_der(chain, key, &provider())
            .map(Arc::new)
            .map_err(bad_file(&self.key, "the certificate's key"))
    }

    fn files(&self) -> [&PathBuf; 2] {
        [&self.cert, &self.key]
    }
}

#[derive(Clone)]
pub struct ServerTls(Arc<Mutex<Watched<ServerConfig>>>);

impl ServerTls {
    pub fn load(settings: ServerTlsSettings) -> Result<Self, TlsError> {
        let pairs = settings.certificates.iter().flat_map(KeyPair::files);
        let files = pairs.chain(&settings.client_ca).cloned().collect();
        Watched::new(files, move || server_config(&settings)).map(|tls| Self(Arc::new(tls)))
    }

    pub fn config(&self) -> Arc<ServerConfig> {
        self.0.lock().current()
    }
}

fn server_config(settings: &ServerTlsSettings) -> Result<ServerConfig, TlsError> {
    let verifier = match &settings.client_ca {
        Some(ca) => {
            let mut verifier =
                WebPkiClientVerifier::builder_with_provider(authorities(ca)?.into(), provider());
            if settings.anonymous_clients {
                verifier = verifier.allow_unauthenticated();
            }
            verifier
                .build()
                .map_err(bad_file(ca, "a certificate authority"))?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let keys = settings.certificates.iter().map(KeyPair::load);
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(ByName(keys.collect::<Result<_, _>>()?)));
    config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Into::into).into();
    Ok(config)
}

#[derive(Debug)]
struct ByName(Vec<Arc<CertifiedKey>>);

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let valid = |key: &CertifiedKey| {
            let name = ServerName::try_from(hello.server_name()?).ok()?;
            let leaf = ParsedCertificate::try_from(key.cert.first()?).ok()?;
            rustls::client::verify_server_name(&leaf, &name).ok()
        };
        let named = self.0.iter().find(|key| valid(key).is_some());
        named.or(self.0.first()).cloned()
    }
}

/// The TLS settings of outgoing connections. By default they trust the system's authorities, which
/// are read on first use.
#[derive(Clone, Default)]
pub struct ClientTls {
    settings: ClientTlsSettings,
    config: Arc<OnceLock<Mutex<Watched<ClientConfig>>>>,
}

impl ClientTls {
    pub fn load(settings: ClientTlsSettings) -> Result<Self, TlsError> {
        let config = Arc::default();
        let tls = Self { settings, config };
        if tls.settings != ClientTlsSettings::default() {
            tls.config("localhost", false)?;
        }
        Ok(tls)
    }

    /// Returns the TLS configuration, and the name that the certificate of `host` must have.
    pub fn config(
        &self,
        host: &str,
        http2: bool,
    ) -> Result<(Arc<ClientConfig>, ServerName<'static>), TlsError> {
        let name = self.settings.server_name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name).map_err(|_| TlsError::Name(name.to_owned()))?;
        let mut config = ClientConfig::clone(&*self.current()?);
        config.alpn_protocols = vec![if http2 { "h2" } else { "http/1.1" }.into()];
        Ok((Arc::new(config), name.to_owned()))
    }

    /// Returns the same `Arc` until a file changes, so that a caller can tell when to reconnect.
    pub(crate) fn current(&self) -> Result<Arc<ClientConfig>, TlsError> {
        let watched = match self.config.get() {
            Some(watched) => watched,
            None => {
                let settings = self.settings.clone();
                let pair = settings.identity.iter().flat_map(KeyPair::files);
                let files = pair.chain(&settings.ca).cloned().collect();
                let watched = Watched::new(files, move || client_config(&settings))?;
                self.config.get_or_init(|| watched)
            }
        };
        Ok(watched.lock().current())
    }
}

fn client_config(settings: &ClientTlsSettings) -> Result<ClientConfig, TlsError> {
    let roots = match &settings.ca {
        Some(ca) => authorities(ca)?,
        None => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            roots
        }
    };
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(match &settings.identity {
        Some(pair) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair.load()?)))
        }
        None => builder.with_no_client_auth(),
    })
}
