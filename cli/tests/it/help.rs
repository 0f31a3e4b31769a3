//! The binary explains itself.

use quorate_bench::Cli;

#[tokio::test]
async fn an_unknown_command_is_refused_with_a_pointer_to_the_help() {
    let stderr = Cli::new(crate::QUORATE).fails(&["pubilsh"]).await;
    assert!(stderr.contains("pubilsh") && stderr.contains("--help"));
}
