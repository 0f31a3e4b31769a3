//! `deploy/make-certificate`, and clients that trust what it writes.

use std::{collections::BTreeMap, fs, net::SocketAddr, process::Command};

use quorate_bench::{Cli, Node, fetch, python, until};
use serde_json::{Value, json};

use super::{Host, checkout, succeed};
use crate::QUORATE;

/// What `deploy/make-certificate` writes for loopback.
pub struct Certificate(Host);

impl Certificate {
    pub async fn make() -> Self {
        let certificate = Self(Host::new(&[]));
        succeed(certificate.script()).await;
        certificate
    }

    fn script(&self) -> Command {
        let script = checkout("deploy/make-certificate");
        self.0
            .command([script.to_str().unwrap(), "localhost", "127.0.0.1"])
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path(name).display().to_string()
    }

    pub fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The text of each file that a server needs, by its name.
    pub fn files(&self) -> Value {
        let files = ["ca.crt", "tls.crt", "tls.key"].map(|name| (name, self.text(name)));
        json!(BTreeMap::from(files))
    }

    /// Waits for `url` to answer with `status`.
    pub async fn sees(&self, url: &str, status: u16) {
        let authority = reqwest::Certificate::from_pem(self.text("ca.crt").as_bytes()).unwrap();
        let client = quorate_api::http_client().tls_certs_only([authority]);
        let client = client.build().unwrap();
        let answers = async || {
            fetch(client.get(url))
                .await
                .is_ok_and(|reply| reply.status == status)
        };
        until(&format!("{status} from {url}"), answers).await;
    }

    /// The binary, trusting this authority.
    pub fn cli(&self, admin: SocketAddr, token: &str) -> Cli {
        Cli {
            url: format!("https://{admin}"),
            token: token.to_owned(),
            authority: self.path("ca.crt"),
            ..Cli::new(QUORATE)
        }
    }
}

#[tokio::test]
async fn a_renewal_never_replaces_the_authority_that_clients_trust() {
    let certificate = Certificate::make().await;
    let first = certificate.files();
    succeed(certificate.script()).await;
    let renewed = certificate.files();
    assert_eq!(renewed["ca.crt"], first["ca.crt"]);
    assert_ne!(renewed["tls.crt"], first["tls.crt"]);

    // As on a server, which should not have the authority's key.
    fs::remove_file(certificate.path("ca.key")).unwrap();
    assert!(!certificate.script().output().unwrap().status.success());
    assert_eq!(certificate.files(), renewed);
}

#[tokio::test]
async fn a_client_that_verifies_as_strictly_as_python_3_13_accepts_it() {
    let certificate = Certificate::make().await;
    let (cert, key) = (certificate.path("tls.crt"), certificate.path("tls.key"));
    let flags = ["serve", "--admin-cert", &cert, "--admin-key", &key];
    let node = Node::spawn(&Cli::new(QUORATE), &flags);
    let url = format!("https://{}/healthz", node.admin);
    certificate.sees(&url, 200).await;
    let program = format!(
        "import http.client, ssl
context = ssl.create_default_context(cafile='ca.crt')
context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
http.client.HTTPSConnection('{}', context=context).connect()",
        node.admin
    );
    succeed(certificate.0.command([&*python(), "-c", &program])).await;
}

#[tokio::test]
async fn a_renewal_adds_key_usage_to_an_authority_without_it_and_locks_no_client_out() {
    let certificate = Certificate(Host::new(&[]));
    let run = async |line| succeed(certificate.0.command(["sh", "-ec", line])).await;
    run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
         -subj '/CN=quorate authority' -keyout ca.key -out ca.crt; cp ca.crt earlier.crt",
    )
    .await;
    succeed(certificate.script()).await;
    run("openssl verify -x509_strict -CAfile ca.crt tls.crt").await;
    run("openssl verify -CAfile earlier.crt tls.crt").await;
}
