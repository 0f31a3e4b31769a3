//! `quorate demo`, run where there is no checkout.

use std::fs;

use quorate_bench::{Cli, Process, Signal, get, until};
use serde_json::Value;
use tempfile::TempDir;

use crate::{QUORATE, dashboard::Browser};

fn demo(flags: &[&str]) -> (Process, TempDir) {
    let folder = TempDir::new().unwrap();
    let mut command = Cli::new(QUORATE).command(&[&["demo"], flags].concat());
    command.current_dir(&folder).env("TMPDIR", folder.path());
    (Process::spawn("demo", command), folder)
}

/// How many processes have the demo's temporary folder in their environment.
fn processes(folder: &TempDir) -> usize {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let environments = entries.filter_map(|entry| fs::read(entry.path().join("environ")).ok());
    let variable = format!("TMPDIR={}\0", folder.path().display());
    environments
        .filter(|bytes| String::from_utf8_lossy(bytes).contains(&variable))
        .count()
}

#[tokio::test]
async fn the_demo_tells_its_story_stays_to_be_explored_and_cleans_up() {
    let (mut demo, folder) = demo(&["--keep", "--json"]);
    demo.says("Ctrl-C").await;
    let story = demo.stderr();
    for words in [
        "10%",
        "zone c",
        "Promoted",
        "Rolled back",
        "Stopped: GET /pay: 404",
    ] {
        assert!(story.contains(words), "{words:?} is not in {story}");
    }
    let counts: Value = serde_json::from_str(&demo.stdout()).unwrap();
    assert_eq!(
        (&counts["failed"], &counts["mixed"]),
        (&0.into(), &0.into())
    );
    assert!(counts["served"]["1"].as_u64() > Some(0) && counts["served"]["2"].as_u64() > Some(0));
    let router = story
        .split("curl -i http://")
        .nth(1)
        .unwrap()
        .split('/')
        .next()
        .unwrap();
    assert_eq!(
        get(router.parse().unwrap(), "/", &[]).await.generation(),
        Some(1)
    );

    let link = story
        .split_whitespace()
        .find(|word| word.contains("/#token="));
    let browser = Browser::open(link.unwrap()).await;
    browser.shows("#fleet", &["6 instances in 3 zones"]).await;
    browser.shows("#role", &["reader"]).await;

    demo.signal(Signal::SIGINT);
    assert!(demo.exit().await.success());
    until("the demo's processes to end", async || {
        processes(&folder) == 0
    })
    .await;
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[tokio::test]
async fn a_killed_demo_leaves_no_process() {
    let (mut demo, folder) = demo(&[]);
    until("the demo's fleet", async || processes(&folder) >= 8).await;
    demo.kill();
    until("the demo's processes to end", async || {
        processes(&folder) == 0
    })
    .await;
}
