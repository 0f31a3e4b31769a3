//! What the SDK demands of a bundle, and how it comes by its files.

use std::fs;

use quorate_bench::{Cli, free_address, until};
use quorate_policies::{
    releases::{AppValidator, SigningKey, TrustedKey, Validator},
    values::{Digest, Generation},
};
use quorate_sdk::{Error, Instance, Settings};
use tempfile::TempDir;

use super::{client, scripted::Scripted, settings, start};

const APP: (&str, &str) = ("app.json", "{}");

fn cached(folder: &TempDir) -> Settings {
    Settings {
        data_dir: Some(folder.path().to_owned()),
        ..settings("web-1")
    }
}

#[tokio::test]
async fn a_bundle_that_breaks_its_rules_or_asks_too_much_is_rejected() {
    let registry = Scripted::start().await;
    let mut settings = settings("web-1");
    settings.schema_versions = vec![1, 2];
    settings.profile.program_version = Some("1.4.0".parse().unwrap());
    settings.validator = Some(AppValidator {
        name: "shop".into(),
        version: "7".into(),
    });
    let instance = start(&registry.cli, settings);
    let met = "schema_version = 2\nmin_program_version = '1.4.0'\nvalidator = { name = 'shop', version = '7' }";
    registry.activate(&[APP, ("quorate.toml", met)]).await;
    // The scripted release claims the plain validator: the ACK names what really ran.
    let Validator { name, version, .. } =
        instance.status().generations[0].validator.clone().unwrap();
    assert_eq!((&*name, &*version), ("shop", "7"));

    for (rules, code) in [
        ("schema_version = 3", "unsupported_schema"),
        ("min_program_version = '1.10.0'", "program_too_old"),
        (
            "validator = { name = 'shop', version = '8' }",
            "wrong_validator",
        ),
    ] {
        assert_eq!(
            registry.rejects(&[APP, ("quorate.toml", rules)]).await.code,
            code
        );
    }
    let rules =
        "[records.items]\nfiles = 'items.json'\nkey = 'id'\nreferences = { part = 'items' }";
    let dangling = registry
        .rejects(&[
            APP,
            ("quorate.toml", rules),
            ("items.json", r#"[{"id": "a", "part": "b"}]"#),
        ])
        .await;
    assert_eq!(dangling.code, "invalid_bundle");
    assert_eq!(
        dangling.location.unwrap(),
        "items.json, record a, field part"
    );
    assert_eq!(instance.snapshot().unwrap().generation().get(), 1);
}

#[tokio::test]
async fn with_a_trusted_key_only_its_signature_passes() {
    let [trusted, stranger] =
        [(); 2].map(|()| rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap());
    let registry = Scripted::start().await;
    let mut settings = settings("web-1");
    settings.trusted_keys = vec![TrustedKey::from_pem(&trusted.public_key_pem()).unwrap()];
    let config = settings.config.clone();
    let _instance = start(&registry.cli, settings);
    for key in [Some(&trusted), Some(&stranger), None] {
        let generation = registry.store(&[APP]);
        let digest = registry.digest(generation).parse().unwrap();
        let signature = key.map(|key| {
            SigningKey::from_pem(&key.serialize_pem())
                .unwrap()
                .sign(&config, digest)
        });
        registry.script().releases.get_mut(&generation).unwrap()["signature"] = signature.into();
    }
    registry.assign(&[1, 2, 3]);
    registry.acknowledged(1).await;
    for generation in [2, 3] {
        assert_eq!(
            registry.rejection(generation).await.code,
            "untrusted_signature"
        );
    }
}

#[tokio::test]
async fn a_path_that_leaves_the_bundle_is_rejected_and_never_fetched() {
    let (registry, folder) = (Scripted::start().await, TempDir::new().unwrap());
    let generation = registry.store(&[APP]);
    registry.script().releases.get_mut(&generation).unwrap()["files"][0]["path"] =
        "../../../app.json".into();
    registry.assign(&[generation]);
    let _instance = start(&registry.cli, cached(&folder));
    let failure = registry.rejection(generation).await;
    assert!(
        failure.code == "invalid_release"
            && failure.message.contains("must stay inside the bundle"),
        "{failure}"
    );
    assert_eq!(registry.script().downloads, []);
}

#[tokio::test]
async fn secrets_come_only_from_allowed_places_and_stay_out_of_reports() {
    let (registry, host) = (Scripted::start().await, TempDir::new().unwrap());
    let allowed = host.path().join("allowed");
    fs::create_dir(&allowed).unwrap();
    fs::write(allowed.join("password"), "swordfish\n").unwrap();
    fs::write(host.path().join("private"), "other").unwrap();
    std::os::unix::fs::symlink("../private", allowed.join("link")).unwrap();
    let mut settings = settings("web-1");
    settings.secrets.folders.push(allowed);
    let instance = Instance::start(client(&registry.cli), settings, |bundle| {
        let password = bundle.secrets().get("db").unwrap().to_owned();
        match bundle.read("app.json") {
            Ok(_) => Ok(password),
            Err(_) => Err(format!("cannot log in with {password}").into()),
        }
    })
    .unwrap();
    let rules = |source: &str| format!("[secrets.db]\nversion = '1'\n{source}");
    let file = |path: &str| rules(&format!("file = '{}/{path}'", host.path().display()));
    registry
        .activate(&[APP, ("quorate.toml", &file("allowed/password"))])
        .await;
    assert_eq!(*instance.snapshot().unwrap(), "swordfish");

    for (rules, code) in [
        (file("private"), "secret_not_allowed"),
        (file("allowed/link"), "secret_not_allowed"),
        (rules("env = 'PATH'"), "secret_not_allowed"),
        (file("allowed/absent"), "secret_unreadable"),
    ] {
        assert_eq!(
            registry
                .rejects(&[APP, ("quorate.toml", &rules)])
                .await
                .code,
            code,
            "{rules}"
        );
    }
    let failure = registry
        .rejects(&[("quorate.toml", &file("allowed/password"))])
        .await;
    assert_eq!(failure.message, "cannot log in with [redacted]");
}

#[tokio::test]
async fn only_changed_files_travel() {
    let folder = TempDir::new().unwrap();
    for settings in [settings("web-1"), cached(&folder)] {
        let registry = Scripted::start().await;
        let instance = start(&registry.cli, settings);
        registry.activate(&[APP, ("big/table", "rows")]).await;
        registry.script().downloads.clear();
        registry
            .activate(&[("app.json", "[1]"), ("moved/table", "rows")])
            .await;
        assert_eq!(registry.script().downloads, [Digest::of(b"[1]")]);
        let record = instance.journal().last_success.unwrap();
        assert_eq!(
            (
                record.downloaded_bytes,
                record.downloaded_files,
                record.reused_files
            ),
            (3, 1, 1)
        );
    }
    until("the old generation's files to go", async || {
        !folder.path().join("generations/1").exists()
    })
    .await;
}

#[tokio::test]
async fn a_restart_without_the_registry_serves_the_cache_but_only_what_verifies() {
    let (registry, folder) = (Scripted::start().await, TempDir::new().unwrap());
    let first = start(&registry.cli, cached(&folder));
    registry.activate(&[("app.json", "1")]).await;
    let twin = Instance::start(client(&registry.cli), cached(&folder), |_| Ok(()));
    assert!(matches!(twin, Err(Error::DataDirInUse(_))));
    first.leave().await;

    let down: Cli = registry.cli.via(&format!("http://{}", free_address()));
    let second = start(&down, cached(&folder));
    let snapshot = second.ready().await.unwrap();
    assert_eq!(
        (snapshot.generation(), snapshot.as_u64()),
        (Generation::new(1), Some(1))
    );
    drop(snapshot);
    second.leave().await;

    fs::write(folder.path().join("generations/1/app.json"), "2").unwrap();
    let third = start(&down, cached(&folder));
    until("a failed download", async || {
        third.status().last_error.is_some()
    })
    .await;
    assert!(third.snapshot().is_none());
    third.leave().await;

    let repaired = start(&registry.cli, cached(&folder));
    assert_eq!(*repaired.ready().await.unwrap(), 1);
}
