//! Bad flags, files and surroundings get a message with the cause, and change nothing.

use quorate_bench::{CONFIG, Cli, Fleet, free_address};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{fails, says};

#[tokio::test]
async fn a_bad_publish_names_its_cause_and_creates_nothing() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let folder = fleet.app_bundle("one");
    let typo = fleet.file("plan.toml", "guard = '1m'\n[quorum]\nzones = '80%'");
    let unit = fleet.file("plan.toml", "\n\ndeadline = 60");
    let cases: [(&[&str], &[&str]); 9] = [
        (
            &[&fleet.path("absent")],
            &["cannot open the folder", "absent"],
        ),
        (&[&typo], &["is a file"]),
        (
            &[&folder, "--plan", &typo],
            &["plan.toml: line 3, key quorum.zones", "`zone`"],
        ),
        (
            &[&folder, "--plan", &unit],
            &["line 3, key deadline", "30s"],
        ),
        (&[&folder, "--plan", &folder], &["cannot read"]),
        (&[&folder, "--sign-key", &typo], &["openssl genpkey"]),
        (&[&folder, "--requires", "pricing"], &["pricing=12"]),
        (
            &[&folder, "--requires", "pricing=1"],
            &["no config named pricing"],
        ),
        (&[&folder, "--wait", "--timeout", "5"], &["with a unit"]),
    ];
    for (args, phrases) in cases {
        says(&fails(&fleet, "publish", args).await, phrases);
    }
    for verb in [
        "status",
        "wait",
        "abort",
        "history",
        "instances",
        "diff",
        "receipt",
    ] {
        says(
            &fails(&fleet, verb, &[]).await,
            &["no config named checkout"],
        );
    }
    assert_eq!(fleet.cli.ok(&["status", "--json"]).await, "[]\n");
}

#[tokio::test]
async fn the_connection_comes_from_flags_on_either_side_and_tries_each_url() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let (bare, dead) = (
        Cli::new(crate::QUORATE),
        format!("http://{}", free_address()),
    );
    let urls = format!("{dead}, {}", fleet.cli.url);
    let token = fleet.file("token", &format!("\u{feff}{}\r\n", fleet.cli.token));
    bare.ok(&["--url", &urls, "status", "--token-file", &token])
        .await;
    bare.ok(&["--token-file", &token, "status", "--url", &urls])
        .await;

    for (cli, phrase) in [
        (fleet.cli.via(&dead), "cannot reach the registry"),
        (fleet.cli.via("localhost:1"), "is not a registry URL"),
        (fleet.cli.with_token(""), "set QUORATE_TOKEN"),
        (fleet.cli.with_token("two words"), "not one word"),
        (fleet.cli.with_token("unknown"), "token"),
    ] {
        says(&cli.fails(&["status", CONFIG]).await, &[phrase]);
    }
}

#[tokio::test]
async fn with_json_an_error_has_a_code_on_stdout() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let (good, absent) = (fleet.app_bundle("one"), fleet.path("absent"));
    let invalid = fleet.bundle(&[("quorate.toml", "[")]);
    let (cli, dead) = (
        &fleet.cli,
        fleet.cli.via(&format!("http://{}", free_address())),
    );
    let cases: [(&Cli, &[&str], &str); 7] = [
        (cli, &["status", CONFIG], "not_found"),
        (&cli.with_token("unknown"), &["status"], "unauthenticated"),
        (&dead, &["status"], "unreachable"),
        (
            cli,
            &["publish", CONFIG, &good, "--expect-active=7"],
            "expectation_failed",
        ),
        (cli, &["publish", CONFIG, &invalid], "invalid_bundle"),
        (cli, &["validate", &invalid], "invalid_bundle"),
        (cli, &["validate", &absent], "other"),
    ];
    for (cli, args, code) in cases {
        let output = cli.run(&[args, &["--json"]].concat()).await;
        let error = &serde_json::from_str::<Value>(&output.stdout).unwrap()["error"];
        assert_eq!((output.code, &error["code"]), (Some(1), &code.into()));
        let detail = error["detail"].as_str().unwrap();
        says(&output.stderr, &[detail.lines().next().unwrap()]);
    }
}

#[tokio::test]
async fn a_folder_that_holds_the_callers_token_is_not_published() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let token = format!("{}\n", fleet.cli.token);
    let folder = fleet.bundle(&[("app.json", "1"), ("state/admin.token", &token)]);
    let stderr = fails(&fleet, "publish", &[&folder]).await;
    says(&stderr, &["state/admin.token holds your token"]);
    assert_eq!(fleet.cli.ok(&["status", "--json"]).await, "[]\n");
}

#[tokio::test]
async fn validate_refuses_a_plan_that_no_fleet_could_follow() {
    let (folder, plan) = (TempDir::new().unwrap(), NamedTempFile::new().unwrap());
    std::fs::write(&plan, "[[stage]]\n[[stage]]\nshadow = true").unwrap();
    let [folder, plan] = [folder.path(), plan.path()].map(|path| path.to_str().unwrap());
    let stderr = Cli::new(crate::QUORATE)
        .fails(&["validate", folder, "--plan", plan])
        .await;
    says(&stderr, &["shadow stage 2 must come first"]);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Cli::new(crate::QUORATE).command(&["completions", "bash"]);
    let output = command.stdout(writer).output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
}

#[tokio::test]
async fn every_command_has_examples_and_completes() {
    let cli = Cli::new(crate::QUORATE);
    let (help, script) = (
        cli.ok(&["--help"]).await,
        cli.ok(&["completions", "fish"]).await,
    );
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed = listed
        .take_while(|line| !line.is_empty())
        .filter(|line| !line.starts_with("   "));
    let commands: Vec<_> = listed
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    assert!(commands.contains(&"publish"), "{help}");
    for command in commands.into_iter().filter(|command| *command != "help") {
        says(
            &cli.ok(&[command, "--help"]).await,
            &["Example", &format!("quorate {command}")],
        );
        says(&script, &[command]);
    }
}
