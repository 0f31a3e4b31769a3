//! What the demo does, step by step, and what it says about it.

use anyhow::Result;
use console::style;
use quorate_policies::protocol::{BlockerCode, RolloutState, Status};

use super::{
    fleet::Fleet,
    traffic::{Counts, Traffic},
};
use crate::terminal::note;

const PLAN: &str = r#"guard = "0s"
quorum = { health_window = "500ms" }
stage = [{ weight = "10%", manual = true }]
"#;

pub async fn tell(fleet: &mut Fleet) -> Result<Counts> {
    fleet.write("plan.toml", PLAN)?;
    fleet.write("v1/shop.json", r#"{ "shipping": "standard" }"#)?;
    fleet.write("v2/shop.json", r#"{ "shipping": "free" }"#)?;
    fleet.write(
        "v3/shop.json",
        r#"{ "shipping": "free", "disabled_pages": ["/pay"] }"#,
    )?;

    heading("Six instances in zones a, b and c, behind one router");
    for zone in ["a", "b", "c"] {
        fleet.start_zone(zone)?;
    }
    operate(fleet, "publish checkout v1 --plan plan.toml").await?;
    fleet
        .status_with(|status| is_active(&status, 1).filter(|()| acks(&status, 1) == 6))
        .await?;
    let traffic = Traffic::start(fleet.router)?;
    traffic.watch("Generation 1 is active").await;

    heading("A canary: only instances that hold generation 2 get its requests");
    operate(fleet, "publish checkout v2 --plan plan.toml").await?;
    fleet
        .status_with(|status| (acks(&status, 2) == 6 && status.routers_applied).then_some(()))
        .await?;
    traffic.watch("10% of users").await;
    operate(fleet, "weight checkout 50%").await?;
    traffic.watch("50% of users").await;

    heading("Zone c dies, so the promotion waits for evidence from it");
    note(format_args!(
        "  {}",
        style("kill -9 c-1 c-2").for_stderr().red()
    ));
    fleet.kill_zone("c");
    fleet
        .status_with(|status| (status.silent == 2).then_some(()))
        .await?;
    operate(fleet, "advance checkout --reason healthy").await?;
    let blocker = fleet.status_with(|status| {
        let mut blockers = status.rollout?.blockers.into_iter();
        blockers.find(|blocker| blocker.code == BlockerCode::ZoneBelowThreshold)
    });
    note(format_args!(
        "  {} {}",
        style("Blocked:").for_stderr().yellow(),
        blocker.await?.message
    ));
    traffic.watch("Zones a and b serve").await;

    heading("Zone c comes back and acknowledges");
    fleet.start_zone("c")?;
    fleet.status_with(|status| is_active(&status, 2)).await?;
    traffic.watch("Promoted to 2").await;

    heading("A rollback needs no quorum and no download");
    operate(fleet, "rollback checkout --reason costly").await?;
    fleet.status_with(|status| is_active(&status, 1)).await?;
    traffic.watch("Rolled back to 1").await;

    heading("A release breaks one page. Its users get the active generation's answer instead");
    operate(fleet, "publish checkout v3 --plan plan.toml").await?;
    let finding = fleet.status_with(|status| {
        let failed = status
            .rollout
            .filter(|one| one.state == RolloutState::Failed)?;
        failed.verdict.findings.into_iter().next()
    });
    note(format_args!(
        "  {} {}",
        style("Stopped:").for_stderr().red(),
        finding.await?.summary
    ));

    heading("Counted from the responses");
    Ok(traffic.stop())
}

fn heading(text: &str) {
    note(format_args!("\n{}", style(text).for_stderr().bold()));
}

async fn operate(fleet: &Fleet, line: &str) -> Result<()> {
    note(format_args!(
        "  {}",
        style(format!("$ quorate {line}")).for_stderr().dim()
    ));
    fleet.operate(line).await.map(drop)
}

fn is_active(status: &Status, generation: u64) -> Option<()> {
    let active = status.active.as_ref()?.generation;
    (active.get() == generation && status.routers_applied).then_some(())
}

fn acks(status: &Status, generation: u64) -> u64 {
    let counts = status.fleet.iter();
    counts
        .filter(|count| count.generation.get() == generation && count.state == "HEALTHY_ACKED")
        .map(|count| count.instances)
        .sum()
}
