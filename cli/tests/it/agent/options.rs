//! Flags and the settings file.

use std::net::TcpListener;

use quorate_bench::Process;

use super::Host;

#[tokio::test]
async fn bad_options_name_their_remedy_and_change_nothing() {
    let host = Host::new().await;
    let occupied = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = format!("--listen={} -- true", occupied.local_addr().unwrap());
    host.write("typo.toml", "zome = 'a'");
    std::fs::create_dir(host.path("etc")).unwrap();
    host.write("etc/agent.toml", "trusted_key = ['absent.pem']");
    for (flags, remedy) in [
        ("", "give its command after `--`"),
        ("-- no-such-program", "check its name and PATH"),
        ("--reload=true", "exactly one proof"),
        ("--reload=true -- true", "drop the options of reload mode"),
        ("--nginx --listen=127.0.0.1:0", "pass --upstream"),
        (
            "--reload=true --proof-by-exit-code --current=typo.toml",
            "name the folder",
        ),
        ("--allow-env=NODE_OPTIONS -- true", "needs --env-file"),
        (
            "--keep-predecessor --predecessor-idle=1s -- true",
            "drop --predecessor-idle",
        ),
        ("--reload=true --keep-predecessor", "belong to exec mode"),
        ("--label=ring -- true", "like ring=internal"),
        ("--weight=0 -- true", "--weight"),
        ("--health=up -- true", "such as /healthz"),
        ("--owner=nobody-at-all -- true", "no user or group"),
        ("--file-mode=999 -- true", "like 644"),
        ("--tls-cert=typo.toml -- true", "--tls-key"),
        ("--trusted-key=typo.toml -- true", "typo.toml"),
        ("--settings=typo.toml -- true", "zome"),
        ("--settings=etc/agent.toml -- true", "read etc/absent.pem"),
        ("--reload=true --nginx-proof=127.0.0.1:1", "needs --nginx"),
        (&busy, "choose another address"),
    ] {
        let mut agent = Process::spawn(
            "agent",
            host.command(&flags.split_whitespace().collect::<Vec<_>>()),
        );
        assert!(matches!(agent.exit().await.code(), Some(1 | 2)), "{flags}");
        assert!(
            agent.stderr().contains(remedy),
            "{flags}: {}",
            agent.stderr()
        );
        assert!(!host.path("data").exists(), "{flags}");
    }
}

#[tokio::test]
async fn a_settings_file_fills_in_what_flags_leave_unset() {
    let host = Host::new().await;
    let text = "\u{feff}zone = 'a'\r\nrole = 'web'\r\nweight = 3\r\nlabel = ['ring=internal']\r\ncommand = ['sleep', '600']\r\n";
    host.write("agent.toml", text);
    let _agent = host.agent(&["--settings=agent.toml", "--zone=b"]);
    let profile = host
        .registry
        .hears("a report", |report| Some(report.profile.clone()))
        .await;
    assert_eq!(
        (profile.zone.as_str(), profile.role.as_str(), profile.weight),
        ("b", "web", 3)
    );
    assert_eq!(profile.labels["ring"], "internal");
    assert!(profile.is_in_place(), "a worker runs one process at a time");
}
