//! A tiny run of the proxy benchmark. It asserts that figures come out, not what they are.

use std::{fs, process::Command};

use serde_json::{Value, json};

#[test]
fn the_proxy_benchmark_measures_what_is_installed_and_names_what_is_not() {
    let out = tempfile::tempdir().expect("a folder");
    let flags = "proxy --workload small,hop --proxy quorate,nginx,envoy --envoy /no/envoy \
                 --rounds 1 --seconds 1 --load-core 0 --out";
    let mut bench = Command::new(env!("CARGO_BIN_EXE_quorate-bench"));
    let output = bench.args(flags.split(' ')).arg(out.path()).output();
    let output = output.expect("it starts");
    assert!(output.status.success(), "{output:?}");

    let read = |name| fs::read_to_string(out.path().join(name)).expect(name);
    let report: Value = serde_json::from_str(&read("proxy.json")).expect("JSON");
    let rows = report["rows"].as_array().expect("rows");
    let contenders: Vec<_> = rows.iter().map(|row| &row["contender"]).collect();
    assert_eq!(contenders, ["quorate", "nginx", "gate", "direct"]);
    assert!(rows[0]["median"]["cpu"].as_f64() > Some(0.0), "{report}");
    assert!(rows[2]["median"]["p99"].as_f64() > Some(0.0), "{report}");
    assert_eq!(report["missing"], json!(["envoy"]));
    assert!(read("proxy.txt").ends_with("missing: envoy\n"));
    assert!(read("proxy.svg").contains(">nginx</text>"));
}
