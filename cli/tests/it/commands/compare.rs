//! `diff` and `fetch`: what a generation holds.

use std::{fs, path::Path};

use quorate_bench::{CONFIG, Fault, FaultProxy, Signal, until};

use super::{fails, ok, says, serving};

#[tokio::test]
async fn a_diff_shows_lines_names_binary_files_and_keeps_text_as_text() {
    let old = [
        ("app.toml", "a = 1\nb = 2\n"),
        ("gone", "bye\n"),
        ("logo", "\0old"),
        ("same", ""),
    ];
    let (fleet, _puppets) = serving(&old).await;
    let new = [
        ("app.toml", "a = 1\nb = 3\n"),
        ("logo", "\0new"),
        ("new", "\x1b[2J\n"),
        ("same", ""),
    ];
    let folder = fleet.bundle(&new);
    let patch = "\
changed app.toml\n@@ -1,2 +1,2 @@\n a = 1\n-b = 2\n+b = 3
removed gone\n@@ -1 +0,0 @@\n-bye
changed logo\n(binary, or larger than 8 MiB)
added new\n@@ -0,0 +1 @@\n+\\u{1b}[2J
4 files changed from generation 1 to";
    assert_eq!(
        ok(&fleet, "diff", &[&folder]).await,
        format!("{patch} the folder\n")
    );

    fleet.activate(&folder).await;
    for sides in [&["1", "2"][..], &[]] {
        assert_eq!(
            ok(&fleet, "diff", sides).await,
            format!("{patch} generation 2\n")
        );
    }
    let report = fleet.cli.json(&["diff", CONFIG, "2", "1"]).await;
    assert_eq!(report["files"][1]["change"], "added");
    assert_eq!(report["files"][1]["patch"], "@@ -0,0 +1 @@\n+bye\n");
    for (side, code) in [(&*folder, 0), ("1", 9), ("7", 1)] {
        let output = fleet
            .cli
            .run(&["diff", CONFIG, side, "--exit-code", "--summary"])
            .await;
        assert_eq!(output.code, Some(code), "{output:?}");
    }
}

#[tokio::test]
async fn a_fetched_generation_equals_what_was_published_and_overwrites_nothing() {
    let large = "0123456789abcdef".repeat(200_000);
    let files = [
        ("deep/er/large", &*large),
        ("empty", ""),
        ("ünï code.txt", "\u{feff}a\r\n"),
    ];
    let (fleet, _puppets) = serving(&files).await;
    fleet.activate(&fleet.app_bundle("two")).await;

    let old = fleet.path("old");
    says(
        &ok(&fleet, "fetch", &[&old, "--generation", "1"]).await,
        &["3 files"],
    );
    for (path, text) in files {
        assert!(
            fs::read_to_string(Path::new(&old).join(path)).unwrap() == text,
            "{path}"
        );
    }
    says(&fails(&fleet, "fetch", &[&old]).await, &["not empty"]);
    assert_eq!(fs::read_dir(&old).unwrap().count(), 3);

    let active = fleet.bundle(&[]);
    ok(&fleet, "fetch", &[&active]).await;
    says(
        &ok(&fleet, "publish", &[&active]).await,
        &["no change: generation 2"],
    );
}

#[tokio::test]
async fn a_fetch_that_breaks_off_leaves_nothing() {
    let (fleet, _puppets) = serving(&[("a", "small"), ("b", &"x".repeat(1 << 20))]).await;
    let proxy = FaultProxy::start(fleet.serve.admin).await;
    proxy.inject(Fault::CutAfter(100_000));
    let folder = fleet.path("half");
    let stderr = fleet
        .cli
        .via(&proxy.url())
        .fails(&["fetch", CONFIG, &folder])
        .await;
    says(&stderr, &["cannot fetch generation 1"]);
    assert!(!Path::new(&folder).exists());
}

#[tokio::test]
async fn an_interrupted_fetch_or_backup_leaves_nothing() {
    let (fleet, _puppets) = serving(&[("a", "small")]).await;
    let folder = fleet.bundle(&[]);
    let (fetched, saved) = (format!("{folder}/fetched"), format!("{folder}/saved"));
    let cases: [(&[&str], _, _); 2] = [
        (&["fetch", CONFIG, &fetched], "/files/", Signal::SIGINT),
        (&["backup", &saved], "/backup", Signal::SIGTERM),
    ];
    for (args, download, signal) in cases {
        let proxy = FaultProxy::start(fleet.serve.admin).await;
        proxy.inject(Fault::DelayAfter(download));
        let mut command = fleet.cli.via(&proxy.url()).spawn(args);
        until("the download", async || proxy.fault() == Some(Fault::Delay)).await;
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        command.signal(signal);
        assert_eq!(command.exit().await.code(), Some(1));
        says(&command.stderr(), &["interrupted"]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}
