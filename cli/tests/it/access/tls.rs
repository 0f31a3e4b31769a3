//! TLS on the API and to etcd, client certificates, and the consent that clear text needs.

use std::fs;

use quorate_bench::{CONFIG, Cli, EtcdCluster, Node, Process, free_address, until};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use tempfile::TempDir;

use crate::QUORATE;

/// An authority, with its files in a folder.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let folder = TempDir::new().unwrap();
        Self { issuer, folder }
    }

    fn write(&self, name: &str, text: &str) -> String {
        let path = self.folder.path().join(name);
        fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    pub fn ca(&self) -> String {
        self.write(&format!("ca-{}", rand::random::<u32>()), &self.issuer.pem())
    }

    /// The files of a certificate for 127.0.0.1 and `spiffe://test/<path>`, and of its key.
    fn issue(&self, path: &str) -> [String; 2] {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let id = format!("spiffe://test/{path}").try_into().unwrap();
        params.subject_alt_names.push(SanType::URI(id));
        params.distinguished_name.push(DnType::CommonName, path);
        let (key, name) = (KeyPair::generate().unwrap(), path.replace('/', "-"));
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        [
            self.write(&format!("{name}.crt"), &certificate.pem()),
            self.write(&format!("{name}.key"), &key.serialize_pem()),
        ]
    }
}

fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

/// Calls an API with curl, and returns the status.
async fn curl(flags: &str) -> String {
    let mut command = std::process::Command::new("curl");
    command
        .args(words("-q -s --noproxy * -o /dev/null -w %{http_code}"))
        .args(words(flags));
    let mut curl = Process::spawn("curl", command);
    curl.exit().await;
    curl.stdout()
}

pub async fn secure_node(authority: &Authority, flags: &str) -> (Node, String) {
    let (ca, [cert, key]) = (
        authority.ca(),
        authority.issue(&format!("node/{}", rand::random::<u32>())),
    );
    let args = format!(
        "serve --route {CONFIG} --admin-cert {cert} --admin-key {key} --admin-client-ca {ca} --registry-ca {ca} {flags}"
    );
    let node = Node::spawn(&Cli::new(QUORATE), &words(&args));
    let url = format!("https://{}", node.admin);
    until("a ready node", async || {
        curl(&format!("--cacert {ca} {url}/readyz")).await == "200"
    })
    .await;
    (node, url)
}

#[tokio::test]
async fn a_certificate_is_an_identity_on_the_leader_and_through_a_follower() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let etcd = EtcdCluster::start(1, &[]).await;
    // The nodes hold an admin's certificate, which their callers must not get to borrow.
    let [cert, key] = authority.issue("ops");
    let ops = format!("--client-cert {cert} --client-key {key}");
    let store = format!("--store {} {ops}", etcd.url());
    let (leader, follower) = (
        secure_node(&authority, &store).await,
        secure_node(&authority, &store).await,
    );
    let (ca, admin) = (
        authority.ca(),
        Cli::new(QUORATE)
            .via(&follower.1)
            .with_token(&leader.0.admin_token()),
    );
    for grant in [
        "web --role instance --spiffe-id spiffe://test/web/*",
        "ops --role admin --spiffe-id spiffe://test/ops",
    ] {
        admin
            .ok(&words(&format!("token create {grant} --registry-ca {ca}")))
            .await;
    }

    let report = r#"-X PUT -d {"boot":"1","sequence":1,"profile":{},"status":{}}"#;
    let shown = |[cert, key]: [String; 2]| format!("--cert {cert} --key {key}");
    for (_, url) in [&leader, &follower] {
        for (proof, name, status) in [
            (shown(authority.issue("web/web-1")), "web-1", "200"),
            (shown(authority.issue("web/web-1")), "web-2", "403"),
            (shown(authority.issue("web/sub/web-1")), "web-1", "401"),
            (shown(stranger.issue("web/web-1")), "web-1", "000"),
            (String::new(), "web-1", "401"),
        ] {
            let call = format!(
                "--cacert {ca} {proof} {report} {url}/v1/configs/{CONFIG}/instances/{name}"
            );
            assert_eq!(curl(&call).await, status, "{call}");
        }
    }
    // Each name under a wildcard is held to its own first report, and to a weight of 1.
    for (name, profile, status) in [
        ("web-1", r#"{"zone":"b"}"#, "403"),
        ("web-2", r#"{"zone":"b","weight":2}"#, "403"),
        ("web-2", r#"{"zone":"b"}"#, "200"),
    ] {
        let (proof, url) = (shown(authority.issue(&format!("web/{name}"))), &follower.1);
        let report = report.replacen("{}", profile, 1);
        let call =
            format!("--cacert {ca} {proof} {report} {url}/v1/configs/{CONFIG}/instances/{name}");
        assert_eq!(curl(&call).await, status, "{call}");
    }
    // Only a node can vouch for a caller.
    let client = quorate_api::http_client()
        .tls_certs_only([
            reqwest::Certificate::from_pem(authority.issuer.pem().as_bytes()).unwrap(),
        ]);
    let call = client
        .build()
        .unwrap()
        .get(format!("{}/v1/tokens", leader.1));
    let claimed = call
        .header("x-quorate-via", "guess spiffe://test/ops")
        .send()
        .await;
    assert_eq!(claimed.unwrap().status(), 503);

    let list = format!("token list --registry-ca {ca} {ops}");
    assert!(
        admin
            .with_token("")
            .ok(&words(&list))
            .await
            .contains("spiffe://test/web/*")
    );
    let distrust = format!("token list --registry-ca {}", stranger.ca());
    let error = admin.fails(&words(&distrust)).await;
    assert!(error.contains("certificate") && error.contains("--registry-ca"));
}

#[tokio::test]
async fn etcd_is_reached_over_tls_with_a_certificate_and_a_password() {
    let authority = Authority::new();
    let (ca, [cert, key]) = (authority.ca(), authority.issue("etcd"));
    let flags = format!(
        "--cert-file {cert} --key-file {key} --trusted-ca-file {ca} --client-cert-auth --bcrypt-cost 4"
    );
    let etcd = EtcdCluster::start(1, &words(&flags)).await;

    let read = |path: &str| fs::read(path).unwrap();
    let tls = etcd_client::TlsOptions::new()
        .ca_certificate(etcd_client::Certificate::from_pem(read(&ca)))
        .identity(etcd_client::Identity::from_pem(read(&cert), read(&key)));
    let options = etcd_client::ConnectOptions::new().with_tls(tls);
    let mut setup =
        etcd_client::Client::connect([etcd.members[0].address.to_string()], Some(options))
            .await
            .unwrap();
    for name in ["root", "quorate"] {
        setup.user_add(name, "sesame", None).await.unwrap();
        setup.role_add(name).await.unwrap();
        setup.user_grant_role(name, name).await.unwrap();
    }
    let own_keys = etcd_client::Permission::read_write("/quorate/").with_prefix();
    setup
        .role_grant_permission("quorate", own_keys)
        .await
        .unwrap();
    setup.auth_enable().await.unwrap();

    let store = |password: &str| {
        let file = authority.write(password.trim(), password);
        format!(
            "--store {} --etcd-ca {ca} --etcd-cert {cert} --etcd-key {key} --etcd-user quorate --etcd-password-file {file}",
            etcd.url()
        )
    };
    let cli = Cli::new(QUORATE);
    let node = Node::start(
        &cli,
        &words(&format!("serve --route {CONFIG} {}", store("sesame\r\n"))),
    )
    .await;
    let wrong = cli
        .fails(&words(&format!("token recover {}", store("barley"))))
        .await;
    assert!(wrong.contains("authentication failed"), "{wrong}");

    // On etcd the way back from a lost admin token needs no restart.
    let secret = cli
        .ok(&words(&format!("token recover {}", store("sesame"))))
        .await;
    let admin = cli.via(&node.url()).with_token(secret.trim());
    admin
        .read_when("/v1/tokens", "the new token to work", |_| true)
        .await;
    admin
        .with_token(&node.admin_token())
        .fails(&["token", "list"])
        .await;
}

#[tokio::test]
async fn an_open_admin_address_needs_tls_or_consent() {
    let folder = TempDir::new().unwrap();
    let data = folder.path().join("data");
    let (listen, port) = (free_address(), free_address().port());
    let serve = format!(
        "serve --route {CONFIG} --data-dir {} --listen {listen} --admin 0.0.0.0:{port}",
        data.display()
    );
    let error = Cli::new(QUORATE).fails(&words(&serve)).await;
    assert!(
        error.contains("--allow-cleartext") && error.contains("--admin-cert"),
        "{error}"
    );
    assert!(!data.exists());
}
