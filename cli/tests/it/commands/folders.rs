//! Which files of a folder make the bundle, and which folders make none.

use std::{
    fs::{self, File},
    os::unix::{fs::symlink, net::UnixListener},
    path::Path,
};

use quorate_bench::Cli;
use tempfile::TempDir;

use super::says;

const DIGEST: &str = "sha256:c841b4736e4231f3c624bb73ba9c8568144e77ab7f2b022f68e1441b8dfcb9bf";

fn write_bundle(root: &Path) {
    fs::create_dir_all(root.join("sub")).unwrap();
    fs::write(root.join("app.toml"), "timeout = 3\n").unwrap();
    fs::write(root.join("sub/items.json"), "[]\n").unwrap();
}

/// Validates a folder that `fill` made, and returns the exit code and all output.
async fn validate(fill: impl FnOnce(&Path)) -> (Option<i32>, String) {
    let folder = TempDir::new().unwrap();
    fill(folder.path());
    let args = ["validate", folder.path().to_str().unwrap()];
    let output = Cli::new(crate::QUORATE).run(&args).await;
    (output.code, output.stderr + &output.stdout)
}

async fn refused(phrases: &[&str], fill: impl FnOnce(&Path)) {
    let (code, output) = validate(fill).await;
    assert_eq!(code, Some(1), "{output}");
    says(&output, phrases);
}

fn sparse(path: &Path, length: u64) {
    File::create(path).unwrap().set_len(length).unwrap();
}

#[tokio::test]
async fn version_control_and_editor_leftovers_are_skipped_visibly() {
    let (code, output) = validate(|root| {
        write_bundle(root);
        write_bundle(&root.join(".git"));
        fs::write(root.join("app.toml~"), "old").unwrap();
        fs::write(root.join("sub/.items.json.swp"), "swap").unwrap();
        symlink("nobody@nowhere.1", root.join(".#app.toml")).unwrap();
    })
    .await;
    assert_eq!(code, Some(0), "{output}");
    says(
        &output,
        &[
            DIGEST,
            "skipped .#app.toml, .git, app.toml~, sub/.items.json.swp",
        ],
    );
}

#[tokio::test]
async fn a_mounted_config_map_reads_as_its_plain_files() {
    let (_, output) = validate(|root| {
        write_bundle(&root.join("..2027_01_02_10_00_00.42"));
        symlink("..2027_01_02_10_00_00.42", root.join("..data")).unwrap();
        symlink("..data/app.toml", root.join("app.toml")).unwrap();
        symlink("..data/sub", root.join("sub")).unwrap();
    })
    .await;
    says(&output, &[DIGEST, "2 files"]);
}

#[tokio::test]
async fn links_that_leave_dangle_or_loop_are_refused() {
    let outside = TempDir::new().unwrap();
    write_bundle(outside.path());
    for (target, why) in [
        (outside.path().join("app.toml"), "leaves the bundle"),
        (outside.path().join("sub"), "leaves the bundle"),
        ("gone".into(), "cannot be followed"),
        ("extra".into(), "cannot be followed"),
        (".".into(), "leads to a folder above it"),
    ] {
        refused(&["link extra", why], |root| {
            symlink(target, root.join("extra")).unwrap()
        })
        .await;
    }
}

#[tokio::test]
async fn what_is_no_plain_file_under_a_plain_name_is_refused() {
    refused(&["app.sock is a pipe, socket or device"], |root| {
        UnixListener::bind(root.join("app.sock")).unwrap();
    })
    .await;
    refused(&["a\\u{1b}[2J", "control characters"], |root| {
        sparse(&root.join("a\x1b[2J"), 0)
    })
    .await;
}

#[tokio::test]
async fn each_limit_admits_its_figure_and_refuses_one_more() {
    let bytes = |root: &Path| (0..4).for_each(|n| sparse(&root.join(n.to_string()), 64 << 20));
    let files = |root: &Path| (0..10_000).for_each(|n| sparse(&root.join(n.to_string()), 0));
    let limits: [(fn(&Path), _, _); 2] = [
        (bytes, "4 files, 256.00 MiB", "limit of 256 MiB"),
        (files, "10000 files", "limit of 10,000 files"),
    ];
    for (fill, size, limit) in limits {
        says(&validate(fill).await.1, &["valid: ", size]);
        refused(&[limit], |root| {
            fill(root);
            sparse(&root.join("more"), 1);
        })
        .await;
    }
    // Reading a terabyte first would outlast the test.
    for length in [(64 << 20) + 1, 1 << 40] {
        refused(&["big", "limit of 64 MiB"], |root| {
            sparse(&root.join("big"), length)
        })
        .await;
    }
}
