//! The getting-started page runs as written, the runbook is complete, and every link leads somewhere.

use std::{collections::BTreeSet, fs, path::Path};

use quorate_bench::{Fleet, Process, get, until};

use super::{Host, checkout, each, monitoring::alerts, read, text};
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

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// The anchor that GitHub gives a line, if that is a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches(['#', ' ']);
    let is_kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    let kept: String = title.chars().filter(is_kept).collect();
    Some(kept.to_lowercase().replace(' ', "-"))
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, section) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.to_owned(),
        _ => page.with_file_name(file),
    };
    let is_section = |line: &str| anchor(line).is_some_and(|found| found == section);
    target.exists() && (section.is_empty() || prose(&target).lines().any(is_section))
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_section() {
    let docs = fs::read_dir(checkout("docs")).unwrap();
    let pages = docs
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|kind| kind == "md"))
        .chain(["README.md", "CHANGELOG.md"].map(checkout));
    let mut broken = Vec::new();
    for page in pages {
        for rest in prose(&page).split("](").skip(1) {
            let link = rest.split_once(')').unwrap().0;
            if !link.starts_with("https://") && !leads_somewhere(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
