//! Reload, drain and binary upgrade.

use std::{fs, os::unix::fs::symlink, sync::mpsc, time::Duration};

use quorate_bench::{Cli, Fleet, Load, LoadSettings, Node, Puppet, Signal, get, until};
use serde_json::json;

use super::{
    Rig, WAYS, Way,
    raw::Origin,
    settings_text,
    streams::{Streams, endless},
};

#[tokio::test(flavor = "multi_thread")]
async fn settings_reload_whole_or_not_at_all_and_check_says_which_beforehand() {
    let origin = Origin::start(endless);
    let rig = Rig::start(Way::Router, origin.address).await;
    let (serve, mut streams) = (&rig.fleet.serve, Streams::open(&rig));
    let check = ["check", "--settings", rig.settings.path()];
    let narrowed = "path = '/cart'";
    for (settings, route, cause) in [
        ("access_lg = 'x'", narrowed, "access_lg"),
        (
            "access_log = '/no/such/folder/log'",
            narrowed,
            "/no/such/folder/log",
        ),
        ("trusted_proxies = ['10.0.0.0/33']", narrowed, "10.0.0.0/8"),
        ("instance_tls.ca = 'absent.pem'", narrowed, "absent.pem"),
        (
            "[[route]]\nconfig = 'other'\npath = '/cart/'",
            narrowed,
            "two routes match",
        ),
        (
            "",
            "path = '/cart'\nhost = 'shop:80'",
            "without a scheme or port",
        ),
        ("", "path = '/cart'\nkey = ['user']", "header:NAME"),
    ] {
        rig.settings.write(settings, route);
        assert!(rig.fleet.cli.fails(&check).await.contains(cause), "{cause}");
        serve.process.signal(Signal::SIGHUP);
        serve.process.says(cause).await;
    }
    for (text, cause) in [
        (String::new(), "there is no route"),
        (
            settings_text("threads = 7", narrowed),
            "`threads` cannot change",
        ),
    ] {
        fs::write(rig.settings.path(), text).unwrap();
        serve.process.signal(Signal::SIGHUP);
        serve.process.says(cause).await;
    }
    assert_eq!(rig.get("/", "").subject(), "200");
    assert_eq!(
        serve.metric("quorate_settings_reload_failed", &[]).await,
        Some(1.0)
    );

    let saved_on_windows = format!(
        "\u{feff}{}",
        settings_text("", narrowed).replace('\n', "\r\n")
    );
    fs::write(rig.settings.path(), saved_on_windows).unwrap();
    rig.fleet.cli.ok(&check).await;
    serve.process.signal(Signal::SIGHUP);
    serve.process.says("reloaded the settings").await;
    rig.get("/", "").refused("404", "no_route");
    assert_eq!(rig.get("/cart", "").subject(), "200");
    streams.assert_alive();
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_fails_readiness_finishes_requests_and_exits_once_idle() {
    for way in WAYS {
        let (release, released) = mpsc::channel::<()>();
        let released = std::sync::Mutex::new(released);
        let origin = Origin::start(move |request, link| {
            released.lock().unwrap().recv().unwrap();
            link.mirror(request);
        });
        let mut rig = Rig::with(way, origin.address, "drain = '1h'", "").await;
        let (mut busy, mut idle) = (rig.connect(), rig.connect());
        busy.send("GET /slow HTTP/1.1\r\nHost: shop\r\n\r\n");
        until("the request to arrive", async || origin.saw("/slow") == 1).await;
        let (admin, listen) = (rig.fleet.serve.admin, rig.address());
        rig.fleet.serve.process.signal(Signal::SIGTERM);
        until("unreadiness", async || {
            get(admin, "/readyz", &[]).await.status == 503
        })
        .await;
        until("the port to close", async || {
            std::net::TcpStream::connect(listen).is_err()
        })
        .await;
        idle.assert_closed();
        release.send(()).unwrap();
        let response = busy.response();
        assert_eq!(
            (response.subject(), response.field("connection")),
            ("200", Some("close"))
        );
        assert!(rig.fleet.serve.process.exit().await.success());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_still_open_at_the_drain_deadline_are_cut_and_logged() {
    let origin = Origin::start(endless);
    let mut rig = Rig::with(
        Way::Router,
        origin.address,
        "drain = '200ms'\naccess_log = '-'",
        "",
    )
    .await;
    let streams = Streams::open(&rig);
    assert!(rig.fleet.serve.process.terminate().await.success());
    streams.assert_cut();
    assert_eq!(
        rig.fleet
            .serve
            .process
            .stdout()
            .matches(r#""code":"cut_at_drain_deadline""#)
            .count(),
        2
    );
}

/// Stands in for a new binary that fails after the old one has closed its store.
const LATE_FAILURE: &str =
    "#!/bin/sh\nhead -c1 >/dev/null; printf '\\001' >&0; head -c1 >/dev/null\n";

#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_drops_no_request_and_a_failed_one_leaves_the_old_process_serving() {
    let (origin, folder) = (Origin::mirror(), tempfile::tempdir().unwrap());
    let binary = folder.path().join("quorate");
    let install = |target: &str| {
        let _ = fs::remove_file(&binary);
        symlink(target, &binary).unwrap();
    };
    install(crate::QUORATE);
    let cli = Cli::new(crate::QUORATE);
    let serve = Node::start(&Cli::new(&binary), &["serve", "--route", "checkout"]).await;
    let cli = cli.via(&serve.url()).with_token(&serve.admin_token());
    let mut fleet = Fleet::around(serve, cli);
    let _puppet = Puppet::start(&fleet.cli, "web-1", json!({ "address": origin.address }));
    fleet.activate(&fleet.app_bundle("one")).await;
    let mut router = fleet.router(&[]).await;
    let pause = Duration::from_millis(2);
    let load = Load::with(
        &[fleet.serve.listen, router.listen],
        LoadSettings {
            pause,
            ..LoadSettings::default()
        },
    );

    let late = fleet.file("late-failure", LATE_FAILURE);
    super::run("chmod", &["+x", &late]);
    for (failures, broken) in (1..).zip(["/no/such/binary", "/bin/false", &late]) {
        install(broken);
        fleet.serve.process.signal(Signal::SIGUSR2);
        let failed = async || {
            fleet
                .serve
                .process
                .stderr()
                .matches("the upgrade failed")
                .count()
                == failures
        };
        until("the upgrade to fail", failed).await;
    }
    load.served_by(fleet.activate(&fleet.app_bundle("two")).await, 20)
        .await;

    install(crate::QUORATE);
    for node in [&mut fleet.serve, &mut router] {
        node.process.signal(Signal::SIGUSR2);
        for _ in 0..50 {
            assert_eq!(get(node.listen, "/", &[]).await.status, 200);
        }
        assert!(node.process.exit().await.success());
        assert!(node.process.stderr().contains("has taken over"));
    }
    load.served_by(fleet.activate(&fleet.app_bundle("three")).await, 20)
        .await;
    load.stop_without_failures().await;
}
