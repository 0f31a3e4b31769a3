//! TLS from clients, and verified TLS and mTLS to instances.

use std::fs;

use quorate_bench::{free_address, until};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;

use super::{
    Rig, WAYS, Way, curl,
    raw::Origin,
    streams::{Streams, endless},
};

/// An authority, and the folder that it writes `NAME.pem` and `NAME.key` to.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("ca.pem"), issuer.pem()).unwrap();
        Self { issuer, folder }
    }

    pub fn path(&self, file: &str) -> String {
        format!("{}/{file}", self.folder.path().display())
    }

    /// Returns the pair as the settings name it.
    pub fn issue(&self, file: &str, name: &str) -> String {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        let (cert_path, key_path) = (
            self.path(&format!("{file}.pem")),
            self.path(&format!("{file}.key")),
        );
        fs::write(
            &cert_path,
            params.signed_by(&key, &self.issuer).unwrap().pem(),
        )
        .unwrap();
        fs::write(&key_path, key.serialize_pem()).unwrap();
        format!("{{ cert = '{cert_path}', key = '{key_path}' }}")
    }
}

/// The HTTP version and what the origin saw, if the handshake succeeds.
fn fetch(authority: &Authority, host: &str, port: u16, flags: &[&str]) -> Option<String> {
    let mut curl = std::process::Command::new("curl");
    curl.args([
        "-sf",
        "--noproxy",
        "*",
        "-w",
        "over HTTP/%{http_version}",
        "--cacert",
        &authority.path("ca.pem"),
    ]);
    curl.args([
        "--resolve",
        &format!("{host}:{port}:127.0.0.1"),
        &format!("https://{host}:{port}/"),
    ]);
    let output = curl.args(flags).output().unwrap();
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

#[tokio::test(flavor = "multi_thread")]
async fn certificates_are_chosen_by_name_and_replaced_without_a_restart() {
    let origin = Origin::mirror();
    for way in WAYS {
        let (authority, listen) = (Authority::new(), free_address());
        let pairs = [
            authority.issue("one", "one.test"),
            authority.issue("two", "*.two.test"),
        ];
        let settings = format!(
            "tls = {{ listen = '{listen}', certificates = [{}] }}",
            pairs.join(",")
        );
        let rig = Rig::with(way, origin.address, &settings, "").await;
        let fetch = |host, flag| fetch(&authority, host, listen.port(), &[flag]);
        let seen = fetch("one.test", "--http2").unwrap();
        assert!(
            seen.ends_with("over HTTP/2") && seen.contains("x-forwarded-proto: https"),
            "{seen}"
        );
        assert!(
            fetch("a.two.test", "--http1.1")
                .unwrap()
                .ends_with("over HTTP/1.1")
        );
        assert!(fetch("one.test", "--http1.0").is_some());
        assert_eq!(fetch("three.test", "--http2"), None);

        authority.issue("two", "three.test");
        until("the new certificate", async || {
            fetch("three.test", "--http2").is_some()
        })
        .await;
        fs::write(authority.path("two.pem"), "half written").unwrap();
        until("the bad file to be noticed", async || {
            assert!(fetch("three.test", "--http2").is_some());
            rig.fleet.serve.process.stderr().contains("two.pem")
        })
        .await;
        assert!(
            rig.fleet
                .cli
                .fails(&["check", "--settings", rig.settings.path()])
                .await
                .contains("two.pem")
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listener_with_a_client_authority_admits_only_its_clients() {
    let (origin, authority, listen) = (Origin::mirror(), Authority::new(), free_address());
    let (pair, ca) = (authority.issue("one", "one.test"), authority.path("ca.pem"));
    let settings =
        format!("tls = {{ listen = '{listen}', certificates = [{pair}], client_ca = '{ca}' }}");
    let _rig = Rig::with(Way::Router, origin.address, &settings, "").await;
    authority.issue("client", "client.test");
    let identity = [
        "--cert",
        &authority.path("client.pem"),
        "--key",
        &authority.path("client.key"),
    ];
    assert!(fetch(&authority, "one.test", listen.port(), &identity).is_some());
    assert_eq!(fetch(&authority, "one.test", listen.port(), &[]), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_is_reached_only_when_each_side_has_verified_the_other() {
    let (origin, authority, stranger) =
        (Origin::start(endless), Authority::new(), Authority::new());
    authority.issue("gate", "127.0.0.1");
    let (ca, cert, key) = (
        authority.path("ca.pem"),
        authority.path("gate.pem"),
        authority.path("gate.key"),
    );
    let flags = [
        "--tls-cert",
        &cert,
        "--tls-key",
        &key,
        "--tls-client-ca",
        &ca,
    ];
    let identity = format!("identity = {}", authority.issue("router", "router.test"));
    let right = format!("ca = '{ca}', {identity}");
    let settings = |tls: &str| format!("instance_tls = {{ {tls} }}");
    let rig = Rig::with_gate(
        Way::RouterAndGate,
        origin.address,
        &settings(&right),
        "wait = '0s'",
        &flags,
    )
    .await;
    let url = format!("http://{}/", rig.address());
    assert!(curl(&["--http2-prior-knowledge", "-d", "sent", &url]).ends_with("sent"));
    Streams::open(&rig).assert_alive();

    // Each follows a request that left a verified connection in the pool.
    let wrong = [
        format!("ca = '{}', {identity}", stranger.path("ca.pem")),
        format!("{right}, server_name = 'other.test'"),
        format!("ca = '{ca}'"),
        String::new(),
    ];
    let steps = wrong
        .iter()
        .flat_map(|wrong| [(wrong, false), (&right, true)]);
    for (reloads, (tls, reaches)) in (1..).zip(steps) {
        rig.settings.write(&settings(tls), "wait = '0s'");
        let serve = &rig.fleet.serve.process;
        serve.signal(quorate_bench::Signal::SIGHUP);
        until("the reload", async || {
            serve.stderr().matches("reloaded the").count() == reloads
        })
        .await;
        assert_eq!(rig.get("/", "").subject() == "200", reaches, "{tls}");
    }
}
