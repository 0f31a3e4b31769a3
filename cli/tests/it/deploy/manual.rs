//! The getting-started page runs as written, and the runbook is complete.

use std::collections::BTreeSet;

use quorate_bench::{Fleet, Process, get, until};

use super::{Host, each, monitoring::alerts, read, text};
use crate::QUORATE;

const BLOCK_ENDED: &str = "<end of block>";

/// Each `sh` block of a page, with the lines of the `text` block after it.
fn blocks(page: &str) -> Vec<(&str, Vec<&str>)> {
    let mut blocks: Vec<(&str, Vec<&str>)> = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => blocks.push((commands, Vec::new())),
            (_, output) => blocks.last_mut().unwrap().1.extend(output.lines()),
        }
    }
    blocks
}

/// Whether a line of `output` reads like `shown`, in which `…` stands for anything.
fn has_line(output: &str, shown: &str) -> bool {
    output.lines().any(|line| {
        let mut parts = shown.split('…').map(str::trim);
        parts
            .try_fold(line, |rest, part| Some(rest.split_once(part)?.1))
            .is_some()
    })
}

#[tokio::test]
async fn getting_started_runs_as_written_and_prints_what_it_shows() {
    let page = read("docs/getting-started.md");
    let blocks = blocks(&page);
    let marked = blocks
        .iter()
        .map(|(commands, _)| format!("{commands}echo '{BLOCK_ENDED}'\n"));
    let script = "exec 2>&1\n".to_owned() + &marked.collect::<String>();
    let host = Host::new(&[7001, 7002, 8080, 9080]);
    let mut shell = Process::spawn("bash", host.command(["bash", "-ec", &script]));

    for (index, (commands, shown)) in blocks.iter().enumerate() {
        let ended = |shell: &Process| shell.stdout().matches(BLOCK_ENDED).count() > index;
        until(commands, async || ended(&shell) || shell.exited().is_some()).await;
        let printed = shell.stdout();
        let output = printed.split(BLOCK_ENDED).nth(index).unwrap();
        assert!(ended(&shell), "{commands}failed: {output}");
        for line in shown {
            assert!(has_line(output, line), "{line:?} is not in {output}");
        }
    }
    assert!(shell.exit().await.success());
}

/// The third-level headings in one section of the runbook.
fn entries(section: &str) -> BTreeSet<String> {
    let page = read("docs/operations.md");
    let section = page.split("\n## ").find(|text| text.starts_with(section));
    let lines = section.unwrap().lines();
    lines
        .filter_map(|line| line.strip_prefix("### ").map(str::to_owned))
        .collect()
}

#[test]
fn the_runbook_has_an_entry_for_each_alert_and_no_other() {
    let names = alerts().into_iter().map(|alert| {
        let name = text(&alert["alert"]).to_owned();
        let link = format!("docs/operations.md#{}", name.to_lowercase());
        assert_eq!(alert["annotations"]["runbook"], link);
        name
    });
    assert_eq!(entries("Alerts"), names.collect());
}

#[tokio::test]
async fn the_runbook_has_an_entry_for_each_blocker_and_no_other() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let api = get(fleet.serve.admin, "/openapi.json", &[]).await.json();
    let codes = each(&api["components"]["schemas"]["BlockerCode"]["enum"]);
    assert_eq!(
        entries("Blockers"),
        codes.map(|code| text(code).to_owned()).collect()
    );
}
