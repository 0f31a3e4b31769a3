//! Short runs of each command. They drive the `quorate` binary that `cargo test --workspace` builds.

use std::process::Command;

use serde_json::Value;

/// Runs `quorate-bench <args> --json`, which must pass.
fn report(args: &str) -> Value {
    let mut bench = Command::new(env!("CARGO_BIN_EXE_quorate-bench"));
    let output = bench
        .args(args.split(' '))
        .arg("--json")
        .output()
        .expect("it starts");
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{stdout}\n{stderr}");
    serde_json::from_str(&stdout).expect("a report")
}

fn assert_busy(report: &Value, moves: u64) {
    let counts = &report["counts"];
    assert!(counts["pointer_moves"].as_u64() >= Some(moves), "{counts}");
    assert!(counts["served"].as_u64() > Some(100 * moves), "{counts}");
}

#[test]
fn no_scenario_breaks_an_invariant_on_the_embedded_store() {
    assert_busy(&report("chaos"), 17);
}

#[test]
fn lost_and_late_commits_break_no_invariant_on_etcd() {
    assert_busy(
        &report(
            "chaos --store etcd --scenario lost-reply,late-commit,kill-each,damaged-file,full-store",
        ),
        4,
    );
}

#[test]
fn a_rolling_reload_mixes_requests_behind_plain_nginx_and_none_behind_quorate() {
    let report = report("compare --changes 2");
    assert!(
        report["nginx"]["counts"]["mixed"].as_u64() > Some(0),
        "{report}"
    );
    assert_busy(&report["quorate"], 2);
}

#[test]
fn a_small_fleet_converges_on_quorate_and_on_etcd() {
    let rows = report("fleet --instances 5 --rounds 1 --idle 1");
    for server in ["quorate", "etcd"] {
        let samples = &rows[0][server];
        assert_eq!(samples["milliseconds"].as_array().map(Vec::len), Some(3));
        assert!(samples["peak_mib"][0].as_f64() > Some(1.0), "{rows}");
    }
}

#[test]
fn each_large_input_is_timed_at_two_sizes() {
    // At this size a rule check's memory is lost in the noise. An allocation count tests that figure.
    let inputs = "--inputs files,bytes,instances,configs,releases";
    for run in [inputs, "--store etcd --inputs files"] {
        let rows = report(&format!("large --shrink 1000 {run}"));
        let rows = rows.as_array().expect("rows");
        let is_timed = |row: &Value| {
            ["tenth", "whole"]
                .iter()
                .all(|size| row[size].as_f64() > Some(0.0))
        };
        assert!(rows.len() >= 7 && rows.iter().all(is_timed), "{rows:?}");
    }
}
