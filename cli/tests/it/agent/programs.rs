//! Exec mode with programs as teams run them: start scripts, daemons, caches and open ports.

use quorate_bench::{Process, free_address, get, python};

use super::{Host, ends};

#[tokio::test]
async fn every_process_under_a_start_script_gets_its_time_to_stop() {
    let host = Host::new().await;
    let worker = "trap 'sleep 1; echo flushed > $1.done; exit' TERM\n\
                  echo $$ > $1; while :; do sleep 0.1; done";
    host.write("worker.sh", worker);
    host.write(
        "start.sh",
        "(setsid sh worker.sh daemon &); sh worker.sh child; echo",
    );
    let mut agent = host.agent(&["--", "sh", "start.sh"]);
    host.registry.activate(&[("app.conf", "")]).await;
    for name in ["child", "daemon"] {
        host.read(name).await;
    }
    assert!(agent.terminate().await.success());
    assert!(host.path("child.done").exists() && host.path("daemon.done").exists());
}

#[tokio::test]
async fn a_daemon_that_ignores_sigterm_outlives_neither_its_application_nor_the_agent() {
    let host = Host::new().await;
    let daemon = r#"trap '' TERM; echo $$ > "daemon-$QUORATE_GENERATION"; exec sleep 600"#;
    host.write("daemon.sh", daemon);
    let app = r#"(setsid env -i QUORATE_GENERATION=$QUORATE_GENERATION sh daemon.sh &)
        until [ -e "crash-$QUORATE_GENERATION" ]; do sleep 0.05; done"#;
    let mut agent = host.agent(&["--command-timeout=200ms", "--", "sh", "-c", app]);
    let mut daemons = Vec::new();
    for generation in 1..=3 {
        host.registry.activate(&[("app.conf", "")]).await;
        daemons.push(host.read(&format!("daemon-{generation}")).await);
        if generation == 2 {
            ends(&daemons[0]).await;
            host.write("crash-2", "");
            ends(&daemons[1]).await;
        }
    }
    agent.kill();
    ends(&daemons[2]).await;
}

#[tokio::test]
async fn the_application_learns_its_instance_from_variables_and_arguments() {
    let host = Host::new().await;
    host.write("app.sh", r#"printf '%s\n' "$@" "$QUORATE_ROLE" "$KEY" "$NODE_OPTIONS" > new; mv new seen; sleep 600"#);
    let _agent = host.agent(&[
        "--zone=b",
        "--role=api",
        "--label=team.name=pay; $(true) *",
        "--env-file=app.env",
        "--allow-env=NODE_OPTIONS",
        "--",
        "sh",
        "app.sh",
        "$QUORATE_CONFIG/$QUORATE_INSTANCE/${QUORATE_ZONE}",
        "$QUORATE_LABEL_TEAM_NAME",
        "$KEY",
    ]);
    let variables = "KEY=\"one\r\n two\"\r\nNODE_OPTIONS=--no-warnings\r\n";
    host.registry.activate(&[("app.env", variables)]).await;
    assert_eq!(
        host.read("seen").await,
        "checkout/web-1/b\npay; $(true) *\n$KEY\napi\none\n two\n--no-warnings"
    );
    let failure = host
        .registry
        .rejects(&[("app.env", "A=1\nPYTHONPATH=.")])
        .await;
    assert_eq!(failure.location.as_deref(), Some("app.env, line 2"));
    assert!(
        failure.message.ends_with("--allow-env PYTHONPATH"),
        "{failure}"
    );
}

#[tokio::test]
async fn pythons_cache_is_no_edit_but_an_edit_beside_it_is() {
    let host = Host::new().await;
    let import =
        "import os, sys, time; sys.path.append(os.environ['QUORATE_CONFIG_DIR']); import settings";
    let validate = format!("--validate={} -c \"{import}\"", python());
    let app = format!("{import}; time.sleep(600)");
    let mut command = host.command(&[&validate, "--", &python(), "-c", &app]);
    command
        .env_remove("PYTHONDONTWRITEBYTECODE")
        .env_remove("PYTHONPYCACHEPREFIX");
    let _agent = Process::spawn("agent", command);
    host.registry
        .activate(&[("settings.py", "MAIL = True")])
        .await;
    let cache = host.path("data/generations/1/__pycache__");
    let bytecode = cache
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .file_name();

    // A release may hold stale bytecode, which Python then replaces.
    let stale = format!("__pycache__/{}", bytecode.display());
    host.registry
        .activate(&[(&stale, "stale"), ("settings.py", "MAIL = False")])
        .await;
    assert_ne!(
        std::fs::read(host.path(&format!("data/generations/2/{stale}"))).unwrap(),
        b"stale"
    );
    host.write("data/generations/2/settings.py", "MAIL = True");
    assert!(
        host.registry
            .trouble("edited on the host")
            .await
            .contains("settings.py")
    );
}

#[tokio::test]
async fn an_application_that_listens_past_the_gate_is_rejected_unless_the_host_allows_it() {
    for allowed in [false, true] {
        let (host, listen) = (Host::new().await, free_address());
        host.write(
            "app.py",
            "def app(_, start):\n start('200 OK', []); return [b'up']",
        );
        let (gate, python) = (format!("--listen={listen}"), python());
        let gunicorn = [
            &gate,
            "--",
            &python,
            "-m",
            "gunicorn",
            "--no-control-socket",
            "app:app",
        ];
        let flags: &[&str] = if allowed {
            &["--allow-public-port"]
        } else {
            &[]
        };
        let _agent = host.agent(&[flags, &gunicorn].concat());
        host.registry
            .assign(&[host.registry.store(&[("app.conf", "")])]);
        if allowed {
            host.registry.acknowledged(1).await;
            assert_eq!(get(listen, "/", &[]).await.body, "up");
        } else {
            let failure = host.registry.rejection(1).await;
            assert_eq!(failure.code, "listens_past_gate");
            assert!(failure.message.contains("on 0.0.0.0:"), "{failure}");
        }
    }
}
