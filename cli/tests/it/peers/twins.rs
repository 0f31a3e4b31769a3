//! Two routers that were given the same name.

use quorate_bench::{CONFIG, Fleet, Load, MANUAL_PLAN};
use serde_json::Value;

use super::running;
use crate::QUORATE;

fn count_twins(status: &Value) -> usize {
    let routers = status["routers"].as_array().into_iter().flatten();
    routers.filter(|one| one["shares_name"] == true).count()
}

#[tokio::test]
async fn the_totals_of_two_routers_with_one_name_add_up_and_status_warns() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let _apps = running(&fleet).await;
    let name = ["--name", "edge"];
    let (first, mut second) = (fleet.router(&name).await, fleet.router(&name).await);
    let canary = fleet.publish(&fleet.app_bundle("v2"), MANUAL_PLAN).await;
    let load = Load::start(&[first.listen, second.listen]);
    load.served_by(canary, 30).await;
    fleet
        .status_when("both to be listed", |status| count_twins(status) == 2)
        .await;
    let exchanges = load.stop_without_failures().await.into_iter();
    let served = exchanges.filter(|one| one.generation() == Some(canary));
    let served = served.count();
    fleet
        .status_when(&format!("{served} requests in the verdict"), |status| {
            status["rollout"]["verdict"]["candidate"]["requests"] == served
        })
        .await;
    let screen = fleet.cli.ok(&["status", CONFIG]).await;
    assert!(screen.contains("several share the name edge"), "{screen}");

    second.process.terminate().await;
    fleet
        .status_when("the warning to end", |status| count_twins(status) == 0)
        .await;
}
