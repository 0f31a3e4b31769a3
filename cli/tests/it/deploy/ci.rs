//! The example workflow's steps, run as a runner would.

use quorate_bench::{Fleet, QUICK_PLAN};

use super::{Host, each, succeed, text, token, yaml};
use crate::QUORATE;

#[tokio::test]
async fn the_workflow_publishes_with_a_publishers_token() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let _app = fleet.sdk_app("web-1", "a");
    let runner = Host::new(&[])
        .swap("${{ vars.QUORATE_URL }}", &fleet.cli.url)
        .swap(
            "${{ secrets.QUORATE_TOKEN }}",
            token(&fleet.cli, "publisher").await,
        )
        .swap(
            "${{ github.event.head_commit.message }}",
            "--Cut the \"timeout\"\n\nA body",
        );
    runner.write("config/app.json", r#"{"marker": "v1"}"#);
    runner.write("plan.toml", QUICK_PLAN);

    let jobs = &yaml("deploy/ci/github-actions.yaml")[0]["jobs"];
    for job in [&jobs["validate"], &jobs["publish"]] {
        for script in each(&job["steps"]).filter_map(|step| step["run"].as_str()) {
            let mut command = runner.command(["sh", "-ec", script]);
            for (name, value) in job["env"].as_object().into_iter().flatten() {
                command.env(name, runner.local(text(value)));
            }
            command.env("GITHUB_SHA", "0123abc");
            succeed(command).await;
        }
    }
    assert_eq!(fleet.status().await["active"]["generation"], 1);
    let path = "/v1/configs/checkout/releases/1";
    let release = fleet
        .cli
        .read_when(path, "the release", |_| true)
        .await
        .to_string();
    assert!(release.contains("0123abc") && release.contains(r#""--Cut the \"timeout\"""#));
}
