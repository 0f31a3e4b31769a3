//! What the SDK offers the program around it: snapshots, events, records and failure policy.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, http::HeaderMap};
use quorate_bench::{Fleet, get, until};
use quorate_policies::{protocol::Lifecycle, values::Incarnation};
use quorate_sdk::{
    Changes, Ending, Error, Generation, Holder, Instance, Loader, OnFailure, Settings, Stage,
};

use super::{client, scripted::Scripted, settings, start};

#[tokio::test]
async fn an_old_snapshot_is_unchanged_and_visible_until_its_last_reader_leaves() {
    let registry = Scripted::start().await;
    let instance = start(&registry.cli, settings("web-1"));
    registry.activate(&[("app.json", "11")]).await;
    let old = instance.snapshot().unwrap();
    registry.activate(&[("app.json", "2")]).await;
    assert_eq!(
        (old.as_u64(), instance.snapshot().unwrap().as_u64()),
        (Some(11), Some(2))
    );

    until("a long hold to show", async || {
        instance.usage()[0].longest_hold > Duration::from_millis(50)
    })
    .await;
    let usage = &instance.usage()[0];
    assert_eq!((usage.generation.get(), usage.bytes), (1, 2));
    assert_eq!(
        usage.references,
        [
            (Holder::Request, 0),
            (Holder::Task, 1),
            (Holder::Subscriber, 0)
        ]
    );

    let incoming = HeaderMap::from_iter([(
        quorate_sdk::headers::REQUIRE,
        "checkout>=1, pricing>=12, 7".parse().unwrap(),
    )]);
    assert_eq!(old.forward(&incoming).1, "checkout=1, pricing>=12");
    drop(old);
    assert_eq!(
        instance
            .usage()
            .iter()
            .map(|usage| usage.generation.get())
            .collect::<Vec<_>>(),
        [2]
    );
}

#[tokio::test]
async fn the_application_cannot_forge_an_echo_or_a_refusal() {
    let registry = Scripted::start().await;
    let instance = start(&registry.cli, settings("web-1"));
    registry.activate(&[("app.json", "1")]).await;
    let forge = async || {
        [
            ("x-config-generation", "9"),
            ("x-config-refused", "not_held"),
        ]
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(
        axum::serve(
            listener,
            Router::new().fallback(forge).layer(instance.fence()),
        )
        .into_future(),
    );
    let reply = get(address, "/", &[]).await;
    assert_eq!(
        (reply.generation(), reply.header("x-config-refused")),
        (Some(1), None)
    );
}

#[tokio::test]
async fn a_subscriber_that_fails_is_recorded_and_offered_the_event_again() {
    let registry = Scripted::start().await;
    let instance = start(&registry.cli, settings("web-1"));
    let (events, mut heard) = tokio::sync::mpsc::unbounded_channel();
    let mut offers = 0;
    instance.subscribe("pool", move |event| {
        offers += 1;
        events
            .send((
                event.old.map(Generation::get),
                event.new.generation().get(),
                event.changes,
            ))
            .unwrap();
        std::future::ready(if offers == 2 {
            Err("busy".into())
        } else {
            Ok(())
        })
    });
    registry
        .activate(&[("app.json", "1"), ("gone", ""), ("same", "")])
        .await;
    assert_eq!(heard.recv().await.unwrap().0, None);
    registry
        .activate(&[("app.json", "2"), ("new", ""), ("same", "")])
        .await;

    let [added, changed, removed] =
        ["new", "app.json", "gone"].map(|path| vec![path.parse().unwrap()]);
    let expected = Some((
        Some(1),
        2,
        Changes {
            added,
            changed,
            removed,
        },
    ));
    assert_eq!(
        [heard.recv().await, heard.recv().await],
        [expected.clone(), expected]
    );
    let (journal, second) = (instance.journal(), Generation::new(2));
    assert_eq!(journal.subscribers["pool"].confirmed, Some(second));
    assert_eq!(
        journal.subscribers["pool"].last_failure,
        Some((second, "busy".to_owned()))
    );
    assert!(
        journal.last_failure.is_none(),
        "the activation itself succeeded"
    );
}

#[tokio::test]
async fn a_subscriber_hears_of_new_content_under_an_old_number() {
    let registry = Scripted::start().await;
    let instance = start(&registry.cli, settings("web-1"));
    let (events, mut heard) = tokio::sync::mpsc::unbounded_channel();
    instance.subscribe("pool", move |event| {
        events.send(event.new.digest().to_string()).unwrap();
        std::future::ready(Ok(()))
    });
    for (incarnation, content) in [(1, "1"), (2, "2")] {
        registry.script().assignment.version.incarnation = Incarnation::new(incarnation);
        registry.script().releases.clear();
        assert_eq!(registry.activate(&[("app.json", content)]).await, 1);
        let digest = tokio::time::timeout(quorate_bench::PATIENCE, heard.recv()).await;
        assert_eq!(digest, Ok(Some(registry.digest(1))));
    }
}

#[tokio::test]
async fn failed_and_cancelled_attempts_stay_on_record_beside_the_last_success() {
    let registry = Scripted::start().await;
    let instance = start(&registry.cli, settings("web-1"));
    registry.activate(&[("app.json", "1")]).await;
    let failure = registry.rejects(&[("app.json", "{")]).await;
    registry.script().breaks_downloads = true;
    registry.assign(&[1, registry.store(&[("app.json", "33")])]);
    registry.trouble("download_failed").await;
    registry.activate(&[("app.json", "1")]).await;

    let journal = instance.journal();
    let cancelled = Ending::Cancelled {
        reason: "generation 4 replaced it".to_owned(),
    };
    assert!(
        journal
            .attempts
            .iter()
            .any(|attempt| attempt.ending.as_ref() == Some(&cancelled))
    );
    registry
        .state(3, |state| (*state == Lifecycle::Stale).then_some(()))
        .await;
    let failed = journal.last_failure.unwrap();
    assert_eq!(
        (failed.id, failed.ending),
        (
            failure.attempt.clone(),
            Some(Ending::Failed(failure.into()))
        )
    );
    let stages: Vec<_> = journal
        .last_success
        .unwrap()
        .timings
        .iter()
        .map(|(stage, _)| *stage)
        .collect();
    assert_eq!(
        stages,
        [
            Stage::Manifest,
            Stage::Download,
            Stage::Validate,
            Stage::Apply
        ]
    );
}

#[tokio::test]
async fn a_loader_that_panics_rejects_the_generation_and_the_owner_may_exit_on_that() {
    let registry = Scripted::start().await;
    let settings = Settings {
        on_failure: OnFailure::Exit,
        ..settings("web-1")
    };
    let instance = Instance::start(client(&registry.cli), settings, |bundle| {
        Ok(bundle.text("absent").unwrap())
    })
    .unwrap();
    registry.assign(&[registry.store(&[("app.json", "1")])]);
    let stopped = instance.stopped().await;
    assert!(
        matches!(&stopped, Err(Error::ActiveFailed(failure)) if failure.code == "panicked"),
        "{stopped:?}"
    );
    assert!(instance.ready().await.is_none());
}

#[tokio::test]
async fn a_failing_probe_withdraws_the_ack_until_health_returns() {
    let registry = Scripted::start().await;
    let is_well = Arc::new(AtomicBool::new(true));
    let shared = is_well.clone();
    let loader =
        Loader::new(move |_| Ok(shared.clone())).probe(Duration::from_millis(20), |is_well| {
            Box::pin(async {
                is_well
                    .load(Relaxed)
                    .then_some(())
                    .ok_or("the database is gone".into())
            })
        });
    let instance = Instance::with_host(client(&registry.cli), settings("web-1"), loader).unwrap();
    registry.activate(&[("app.json", "1")]).await;
    is_well.store(false, Relaxed);
    registry.trouble("the database is gone").await;
    assert_eq!(
        instance.status().generations[0].state,
        Lifecycle::Applied { healthy: false }
    );
    assert!(!instance.is_ready());
    is_well.store(true, Relaxed);
    registry.acknowledged(1).await;
    assert!(instance.is_ready());
}

#[tokio::test]
async fn staleness_grows_while_the_registry_is_silent_and_ends_when_it_answers() {
    let fleet = Fleet::start(crate::QUORATE, &["--lease", "1s"]).await;
    let instance = start(&fleet.cli, settings("web-1"));
    fleet.activate(&fleet.bundle(&[("app.json", "7")])).await;
    let is_stale = || instance.staleness() > Duration::from_secs(1);
    fleet.serve.process.pause();
    until("staleness to show", async || is_stale()).await;
    assert_eq!(*instance.snapshot().unwrap(), 7);
    fleet.serve.process.resume();
    until("staleness to end", async || !is_stale()).await;
}

#[tokio::test]
async fn workers_in_one_process_make_a_quorum_and_a_wrong_token_stops_one() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let workers: Vec<_> = (0..50)
        .map(|number| start(&fleet.cli, settings(&format!("worker-{number}"))))
        .collect();
    fleet.registered(workers.len()).await;
    let generation = fleet.activate(&fleet.bundle(&[("app.json", "7")])).await;
    fleet.acknowledged(generation, workers.len()).await;
    assert!(
        workers
            .iter()
            .all(|worker| *worker.snapshot().unwrap() == 7)
    );

    let stranger = start(&fleet.cli.with_token("wrong"), settings("stranger"));
    assert!(matches!(stranger.stopped().await, Err(Error::Registry(_))));
}
