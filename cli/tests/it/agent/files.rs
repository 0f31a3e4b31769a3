//! The files on the host: who may read them, and what happens when they are not the release's.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    process::Command,
};

use quorate_bench::Process;
use quorate_policies::{protocol::Lifecycle, values::Generation};

use super::Host;

const RELOAD: [&str; 2] = ["--reload=true", "--proof-by-exit-code"];

/// Starts the agent from a shell that first runs `limits`.
fn agent_under(host: &Host, limits: &str, rest: &[&str]) -> Process {
    let agent = host.command(&[&RELOAD, rest].concat());
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!("{limits}; exec \"$@\""), "sh"])
        .arg(agent.get_program())
        .args(agent.get_args());
    shell.current_dir(host.folder.path()).envs(
        agent
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    Process::spawn("agent", shell)
}

#[tokio::test]
async fn files_have_the_stated_owner_and_mode_whatever_the_umask() {
    let own = nix::unistd::getgid();
    let group = if nix::unistd::geteuid().is_root() {
        65534
    } else {
        own.as_raw()
    };
    let stated = ["--file-mode=640", &format!("--owner=:{group}")];
    for (flags, file, folder, group) in [
        (&[][..], 0o644, 0o755, own.as_raw()),
        (&stated, 0o640, 0o750, group),
    ] {
        let host = Host::new().await;
        let _agent = agent_under(&host, "umask 077", flags);
        host.registry.activate(&[("sub/app.conf", "")]).await;
        let mode = |path| fs::metadata(host.path(path)).unwrap().permissions().mode() & 0o777;
        let paths = [
            "data",
            "data/generations",
            "data/current",
            "data/current/sub",
            "data/current/sub/app.conf",
        ];
        assert_eq!(paths.map(mode), [0o755, 0o755, folder, folder, file]);
        assert_eq!(
            fs::metadata(host.path("data/current/sub/app.conf"))
                .unwrap()
                .gid(),
            group
        );
    }
}

#[tokio::test]
async fn a_disk_that_takes_no_more_rejects_the_candidate_and_keeps_the_old_files() {
    let host = Host::new().await;
    let _agent = agent_under(&host, "trap '' XFSZ; ulimit -f 512", &[]);
    host.registry.activate(&[("app.conf", "old\n")]).await;
    let failure = host
        .registry
        .rejects(&[("app.conf", &"new\n".repeat(200_000))])
        .await;
    assert_eq!(
        (&*failure.code, failure.location.as_deref()),
        ("disk_error", Some("app.conf"))
    );
    assert_eq!(host.read("data/current/app.conf").await, "old");
    host.registry.acknowledged(1).await;
}

#[tokio::test]
async fn an_edit_on_the_host_is_reported_and_unacknowledged_until_a_restart_undoes_it() {
    let host = Host::new().await;
    let mut agent = host.agent(&["--reload=echo >> reloads", "--proof-by-exit-code"]);
    host.registry.activate(&[("app.conf", "old\n")]).await;
    for (path, code) in [
        ("data/current/app.conf", "hash_mismatch"),
        ("data/current/extra.conf", "file_not_listed"),
    ] {
        host.write(path, "new\n");
        assert!(
            host.registry
                .trouble(code)
                .await
                .starts_with("edited on the host")
        );
        let state = host
            .registry
            .hears("a state", |report| {
                report.status.of(Generation::new(1)).cloned()
            })
            .await
            .state;
        assert_eq!(state, Lifecycle::Applied { healthy: false });
        agent.restart();
        host.registry.acknowledged(1).await;
        assert_eq!(host.read("data/current/app.conf").await, "old");
        assert!(!host.path("data/current/extra.conf").exists());
    }
    assert_eq!(
        fs::read(host.path("reloads")).unwrap().len(),
        3,
        "the application may have loaded the edits"
    );
}

#[tokio::test]
async fn a_staged_generation_that_was_edited_never_goes_live() {
    let host = Host::new().await;
    let _agent = host.agent(&[
        "--reload=cat data/current/app.conf >> loaded",
        "--proof-by-exit-code",
    ]);
    host.registry.activate(&[("app.conf", "one\n")]).await;
    host.registry
        .assign(&[1, host.registry.store(&[("app.conf", "two\n")])]);
    host.registry
        .state(2, |state| state.is_staged().then_some(()))
        .await;
    host.write("data/generations/2/app.conf", "edited\n");
    host.registry.assign(&[2]);
    host.registry.acknowledged(2).await;
    assert_eq!(host.read("loaded").await, "one\ntwo");
}
