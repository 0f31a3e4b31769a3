//! Reload mode. The submodules run real daemons. In this file the application is only a file,
//! `loaded`, which holds the digest that it runs.

mod behind_gate;
mod caching;
mod recipe;
mod strays;
mod streams;

use std::fs;

use quorate_bench::{Fleet, Process, until};
use quorate_policies::protocol::Presence;

use super::{Host, ends};

/// Each command waits while a file named for it exists, and the reload runs the bundle's hook.
fn agent(host: &Host, rest: &[&str]) -> Process {
    let pause = |name| format!("while [ -e hold-{name} ]; do echo > in-{name}; sleep 0.05; done");
    let (validate, reload, loaded, proof) = (
        pause("validate"),
        pause("reload"),
        pause("loaded"),
        pause("proof"),
    );
    let commands = [
        &format!("--validate={validate}"),
        &format!(
            "--reload={reload}; . data/current/hook.sh; cp data/current/.quorate/digest loaded; {loaded}"
        ),
        &*format!(
            "--proof-command=cmp -s loaded data/current/.quorate/digest && [ ! -e data/current/.quorate/proved ] && {proof}; cat loaded"
        ),
    ];
    host.agent(&[&commands, rest].concat())
}

async fn runs(host: &Host, generation: u64) {
    host.registry.acknowledged(generation).await;
    let digest = host.registry.digest(generation);
    assert_eq!(
        [
            host.read("loaded").await,
            host.read("data/current/.quorate/digest").await
        ],
        [digest.clone(), digest]
    );
}

#[tokio::test]
async fn a_reload_that_hangs_fails_or_does_nothing_restores_the_old_generation() {
    let host = Host::new().await;
    let _agent = agent(&host, &["--command-timeout=2s", "--start-timeout=300ms"]);
    host.registry.activate(&[("hook.sh", "")]).await;
    for (hook, code, message) in [
        (
            "echo stuck >&2; sleep 600 & echo $! > pid; wait",
            "reload_timeout",
            "killed after 2s; stderr: stuck",
        ),
        (
            "echo 'bad key' >&2; exit 1",
            "reload_failed",
            "stderr: bad key",
        ),
        ("exit 0", "not_proved", "does not show the digest"),
    ] {
        let candidate = host.registry.store(&[("hook.sh", hook)]);
        host.registry.convert(candidate);
        let failure = host.registry.rejection(candidate).await;
        assert!(
            failure.code == code && failure.message.contains(message),
            "{failure}"
        );
        runs(&host, 1).await;
    }
    ends(&host.read("pid").await).await;
    runs(&host, host.registry.activate(&[("hook.sh", "true")]).await).await;
}

#[tokio::test]
async fn a_kill_at_every_stage_of_an_update_converges_forward_and_back() {
    let host = Host::new().await;
    let mut agent = agent(&host, &[]);
    host.registry.activate(&[("hook.sh", "")]).await;
    for stage in ["download", "validate", "drain", "reload", "loaded", "proof"] {
        for is_aborted in [false, true] {
            let (hold, inside) = (format!("hold-{stage}"), format!("in-{stage}"));
            host.write(&hold, "");
            host.registry.script().breaks_downloads = stage == "download";
            host.registry.script().ignores_drains = stage == "drain";
            let candidate = host
                .registry
                .store(&[("hook.sh", &format!("# {stage} {is_aborted}"))]);
            host.registry.convert(candidate);
            match stage {
                "download" => drop(host.registry.trouble("download_failed").await),
                "drain" => {
                    host.registry
                        .hears("a drain", |report| {
                            (report.status.presence == Presence::Draining).then_some(())
                        })
                        .await
                }
                _ => drop(host.read(&inside).await),
            }
            agent.kill();
            host.registry.forget();
            fs::remove_file(host.path(&hold)).unwrap();
            if is_aborted {
                host.registry.assign(&[1]);
            }
            agent.restart();
            runs(&host, if is_aborted { 1 } else { candidate }).await;
            host.registry.assign(&[1]);
            runs(&host, 1).await;
            let _ = fs::remove_file(host.path(&inside));
        }
    }
    let count = |folder| fs::read_dir(host.path(folder)).unwrap().count();
    until("leftovers to go", async || {
        (count("data/attempts"), count("data/generations")) == (0, 2)
    })
    .await;
}

#[tokio::test]
async fn an_application_that_loses_its_generation_is_reloaded() {
    let host = Host::new().await;
    let _agent = agent(&host, &[]);
    host.registry.activate(&[("hook.sh", "")]).await;
    host.write("loaded", "something else\n");
    host.registry.trouble("proof_lost").await;
    runs(&host, 1).await;
}

#[tokio::test]
async fn a_folder_that_the_application_already_runs_is_adopted_without_a_reload() {
    let host = Host::new().await;
    fs::create_dir(host.path("etc")).unwrap();
    host.write("etc/app.conf", "running\n");
    let proof = r#"--proof-command=cmp etc/app.conf "$QUORATE_CONFIG_DIR/app.conf" && echo $QUORATE_DIGEST"#;
    let _agent = host.agent(&["--current=etc", "--reload=touch reloaded", proof]);
    host.registry
        .assign(&[host.registry.store(&[("app.conf", "other\n")])]);
    assert_eq!(host.registry.rejection(1).await.code, "current_differs");
    assert!(!host.path("etc").is_symlink());

    host.registry.activate(&[("app.conf", "running\n")]).await;
    assert!(host.path("etc").is_symlink() && !host.path("reloaded").exists());
    assert_eq!(host.read("etc.original/app.conf").await, "running");
}

#[tokio::test]
async fn proof_may_come_from_a_url() {
    let host = Host::new().await;
    let loaded = host.path("loaded");
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("--proof-url=http://{}/", listener.local_addr().unwrap());
    let app =
        axum::Router::new().fallback(async move || fs::read_to_string(loaded).unwrap_or_default());
    tokio::spawn(axum::serve(listener, app).into_future());
    let _agent = host.agent(&[
        &url,
        "--start-timeout=1s",
        "--reload=. data/current/hook.sh",
    ]);
    host.registry
        .activate(&[("hook.sh", "echo $QUORATE_DIGEST > loaded")])
        .await;
    host.registry
        .convert(host.registry.store(&[("hook.sh", "")]));
    assert_eq!(host.registry.rejection(2).await.code, "not_proved");
}

#[tokio::test]
async fn status_says_when_an_exit_code_is_the_only_proof_and_shows_a_failed_reload() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let _agent = fleet.agent(
        "web-1",
        "a",
        &[
            "--upstream",
            &fleet.serve.admin.to_string(),
            "--proof-by-exit-code",
            r#"--reload=. "$QUORATE_CONFIG_DIR/hook.sh""#,
        ],
    );
    fleet.activate(&fleet.bundle(&[("hook.sh", "")])).await;
    assert_eq!(fleet.status().await["proof_by_exit_code"], 1);

    fleet
        .publish(
            &fleet.bundle(&[("hook.sh", "echo 'unknown directive' >&2; false")]),
            quorate_bench::QUICK_PLAN,
        )
        .await;
    fleet.rollout_is("FAILED").await;
    let status = fleet.cli.ok(&["status", quorate_bench::CONFIG]).await;
    assert!(
        status.contains("unknown directive") && status.contains("exit code"),
        "{status}"
    );
    fleet.activate(&fleet.bundle(&[("hook.sh", "true")])).await;
}
