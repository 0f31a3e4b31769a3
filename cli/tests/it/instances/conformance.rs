//! What every implementation of the protocol must do. Each test runs on the SDK and on the Python
//! example.

use std::{net::SocketAddr, process::Command};

use axum::{Extension, Json, Router};
use quorate_bench::{CONFIG, Cli, Fleet, Process, free_address, get, listening, python, until};
use quorate_policies::{
    protocol::{Assignment, Goal, InstanceReport, Lifecycle, Presence},
    values::{Digest, Incarnation, Revision, RolloutEpoch, StoreId, Version},
};
use quorate_sdk::{Instance, Snapshot};
use serde_json::{Value, json};

use super::scripted::Scripted;

const NAME: &str = "web-1";
const V1: &[(&str, &str)] = &[("app.json", r#"{"marker": "v1"}"#)];
const V2: &[(&str, &str)] = &[("app.json", r#"{"marker": "v2"}"#)];

#[derive(Clone, Copy)]
enum Kind {
    Sdk,
    Python,
}

enum Running {
    Sdk(Instance<Value>),
    Python(Box<Process>),
}

struct Subject {
    address: SocketAddr,
    running: Running,
}

impl Kind {
    async fn start(self, cli: &Cli) -> Subject {
        let address = free_address();
        let running = match self {
            Self::Sdk => {
                let mut settings = super::settings(NAME);
                settings.profile.address = Some(address.to_string().parse().unwrap());
                let instance = super::start(cli, settings);
                let answer = async |Extension(config): Extension<Snapshot<Value>>| {
                    Json(json!({ "generation": config.generation(), "config": *config }))
                };
                let app = Router::new().fallback(answer).layer(instance.fence());
                let listener = tokio::net::TcpListener::bind(address).await.unwrap();
                tokio::spawn(axum::serve(listener, app).into_future());
                Running::Sdk(instance)
            }
            Self::Python => {
                let mut command = Command::new(python());
                command
                    .arg(concat!(
                        env!("CARGO_MANIFEST_DIR"),
                        "/../docs/examples/instance.py"
                    ))
                    .args([CONFIG, NAME, &address.port().to_string()])
                    .envs([
                        ("QUORATE_URL", &*cli.url),
                        ("QUORATE_TOKEN", &cli.token),
                        ("no_proxy", "*"),
                    ]);
                Running::Python(Box::new(Process::spawn(NAME, command)))
            }
        };
        listening(address).await;
        Subject { address, running }
    }

    /// An instance that serves generation 1 for a scripted registry.
    async fn serving(self) -> (Scripted, Subject) {
        let registry = Scripted::start().await;
        let subject = self.start(&registry.cli).await;
        registry.activate(V1).await;
        (registry, subject)
    }
}

async fn marker(address: SocketAddr) -> Value {
    get(address, "/", &[]).await.json()["config"]["marker"].clone()
}

macro_rules! for_both {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn sdk() {
                super::$test(super::Kind::Sdk).await;
            }

            #[tokio::test]
            async fn python() {
                super::$test(super::Kind::Python).await;
            }
        }
    )+};
}

for_both!(
    the_fence_runs_a_request_on_its_stamp_or_not_at_all,
    a_bad_bundle_is_rejected_while_the_old_one_serves,
    a_broken_download_is_visible_and_retried,
    acks_follow_the_epochs_and_an_older_assignment_is_ignored,
    another_store_is_followed_once_it_has_an_active_generation,
    a_departure_is_announced,
    a_release_is_promoted_routed_and_rolled_back,
    a_superseded_boot_stops,
);

async fn the_fence_runs_a_request_on_its_stamp_or_not_at_all(kind: Kind) {
    let registry = Scripted::start().await;
    let subject = kind.start(&registry.cli).await;
    let early = get(subject.address, "/", &[]).await;
    assert_eq!(
        (early.status, early.header("x-config-refused")),
        (503, Some("not_ready"))
    );
    registry.assign(&[registry.store(V1), registry.store(V2)]);
    registry.acknowledged(1).await;
    registry.acknowledged(2).await;

    let stamped = async |generation: &str, digest: &str, name: &str| {
        let stamp = [
            ("x-config-generation", generation),
            ("x-config-digest", digest),
            ("x-config-instance", name),
        ];
        get(subject.address, "/", &stamp).await
    };
    let digest = &registry.digest(2);
    let served = stamped("2", digest, NAME).await;
    assert_eq!(
        served.json(),
        json!({ "generation": 2, "config": { "marker": "v2" } })
    );
    let boot = registry
        .hears("a boot", |report| Some(report.boot.to_string()))
        .await;
    let echo = ["generation", "digest", "instance", "boot"]
        .map(|name| served.header(&format!("x-config-{name}")));
    assert_eq!(echo, ["2", digest, NAME, &boot].map(Some));
    assert_eq!(
        marker(subject.address).await,
        "v1",
        "the highest generation is not the current one"
    );
    for (reply, reason) in [
        (stamped("3", digest, NAME).await, "not_held"),
        (stamped("1", digest, NAME).await, "wrong_digest"),
        (stamped("2", digest, "web-2").await, "wrong_instance"),
        (stamped("two", digest, NAME).await, "malformed_stamp"),
    ] {
        assert_eq!(
            (reply.status, reply.header("x-config-refused"), &*reply.body),
            (421, Some(reason), "")
        );
    }

    registry.script().assignment.generations[1].goal = Goal::Stage;
    registry
        .state(2, |state| (*state == Lifecycle::Staged).then_some(()))
        .await;
    assert_eq!(
        stamped("2", digest, NAME).await.status,
        421,
        "a staged generation takes no request"
    );
}

async fn a_bad_bundle_is_rejected_while_the_old_one_serves(kind: Kind) {
    let (registry, subject) = kind.serving().await;
    let unparsable = registry.rejects(&[("app.json", "{")]).await;
    assert_eq!(
        (&*unparsable.code, unparsable.location.as_deref()),
        ("parse_failed", Some("app.json"))
    );

    let whole = V2[0].1;
    for served in [r#"{"marker": "v3"}"#, &whole[..8]] {
        let candidate = registry.store(V2);
        registry
            .script()
            .files
            .insert(Digest::of(whole.as_bytes()), served.into());
        registry.assign(&[1, candidate]);
        let failure = registry.rejection(candidate).await;
        assert_eq!(
            (&*failure.stage, &*failure.code),
            ("verify", "hash_mismatch")
        );
        assert_eq!(
            [failure.expected, failure.actual],
            [whole, served].map(|text| Some(Digest::of(text.as_bytes())))
        );
    }

    let relisted = registry.store(V2);
    registry.script().releases.get_mut(&relisted).unwrap()["files"][0]["path"] =
        "other.json".into();
    registry.assign(&[1, relisted]);
    assert_eq!(registry.rejection(relisted).await.code, "digest_mismatch");
    assert_eq!(marker(subject.address).await, "v1");
}

async fn a_broken_download_is_visible_and_retried(kind: Kind) {
    let (registry, subject) = kind.serving().await;
    registry.script().breaks_downloads = true;
    registry.assign(&[registry.store(V2)]);
    registry.trouble("download_failed").await;
    assert_eq!(marker(subject.address).await, "v1");

    registry.script().breaks_downloads = false;
    registry.acknowledged(2).await;
    assert_eq!(marker(subject.address).await, "v2");
    registry
        .hears("the error to clear", |report| {
            report.status.last_error.is_none().then_some(())
        })
        .await;
}

async fn acks_follow_the_epochs_and_an_older_assignment_is_ignored(kind: Kind) {
    let (registry, subject) = kind.serving().await;
    registry.script().assignment.rollout_epoch = RolloutEpoch::new(5);
    let is_renewed = |state: &Lifecycle| matches!(state, Lifecycle::HealthyAcked { ack } if ack.rollout_epoch.get() == 5);
    registry
        .state(1, |state| is_renewed(state).then_some(()))
        .await;

    registry.assign(&[registry.store(V2)]);
    registry.script().assignment.version.revision = Revision::new(0);
    let before = registry.script().reports;
    until("more reports", async || {
        registry.script().reports > before + 2
    })
    .await;
    assert_eq!(marker(subject.address).await, "v1");
}

async fn another_store_is_followed_once_it_has_an_active_generation(kind: Kind) {
    let (registry, subject) = kind.serving().await;
    let move_to = async |store: u64| {
        let version = Version {
            store: Some(StoreId::new(store)),
            incarnation: Incarnation::new(store),
            revision: Revision::new(0),
        };
        registry.script().assignment = Assignment {
            version,
            ..Assignment::default()
        };
        let follows = |report: &InstanceReport| (report.seen == Some(version)).then_some(());
        registry.hears("the new version", follows).await;
        assert_eq!(marker(subject.address).await, "v1");
    };
    move_to(9).await;
    // A first release is loaded and acknowledged, and takes over nothing.
    registry.assign_first(registry.store(V2));
    registry.acknowledged(2).await;
    assert_eq!(marker(subject.address).await, "v1");

    // An older store, in which generation 1 has other content.
    move_to(5).await;
    registry.script().releases.clear();
    registry.assign(&[registry.store(V2)]);
    until("the new content", async || {
        marker(subject.address).await == "v2"
    })
    .await;
}

async fn a_departure_is_announced(kind: Kind) {
    let (registry, subject) = kind.serving().await;
    match subject.running {
        Running::Sdk(instance) => instance.leave().await,
        Running::Python(mut process) => assert!(process.terminate().await.success()),
    }
    assert_eq!(
        registry
            .hears("a report", |report| Some(report.status.presence))
            .await,
        Presence::Leaving
    );
}

async fn a_release_is_promoted_routed_and_rolled_back(kind: Kind) {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let _subject = kind.start(&fleet.cli).await;
    for (files, expected) in [(V1, "v1"), (V2, "v2")] {
        fleet.activate(&fleet.bundle(files)).await;
        assert_eq!(marker(fleet.serve.listen).await, expected);
    }
    fleet.order("rollback").await;
    fleet.active(1).await;
    assert_eq!(marker(fleet.serve.listen).await, "v1");
}

async fn a_superseded_boot_stops(kind: Kind) {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let first = kind.start(&fleet.cli).await;
    fleet.activate(&fleet.bundle(V1)).await;
    let second = kind.start(&fleet.cli).await;
    let reason = match first.running {
        Running::Sdk(instance) => instance.stopped().await.unwrap_err().to_string(),
        Running::Python(mut process) => {
            assert!(!process.exit().await.success());
            process.stderr()
        }
    };
    assert!(reason.contains("has taken over this name"), "{reason}");
    until("the new boot to serve", async || {
        marker(second.address).await == "v1"
    })
    .await;
}
