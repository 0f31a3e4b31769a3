//! Faults of the links from routers and instances to the registry.

use serde_json::{Value, json};

use crate::{
    Fault,
    chaos::world::{QUICK, World},
    free_address,
};

const BALLAST: usize = 1 << 20;

pub async fn lost_watch(world: &mut World) {
    world.rig.routers[0].link.inject(Fault::DropReplies);
    world.rig.member("sdk-a").link.inject(Fault::DropReplies);
    // The others then drop the only generation that these two know of.
    world.roll_out().await;
    let generation = world.roll_out().await;
    world
        .rig
        .fleet
        .acknowledged(generation, world.rig.members.len() - 1)
        .await;
    world.flow().await;
    // A registry keeps deltas in memory only, so this compacts the ones that they missed.
    world.restart_registry().await;
}

pub async fn cut_download(world: &mut World) {
    world
        .rig
        .member("exec-a")
        .link
        .inject(Fault::CutAfter(BALLAST / 2));
    let draft = world.draft(QUICK, json!({}), BALLAST);
    let generation = world.submit(draft).await;
    world.promoted(generation).await;
    let reports_it =
        |row: &Value| row["name"] == "exec-a" && row["status"].to_string().contains("download");
    world
        .rig
        .fleet
        .instances_when("the cut download to show", |rows| {
            rows.iter().any(reports_it)
        })
        .await;
    world.flow().await;
}

pub async fn two_zones_unreachable(world: &mut World) {
    // With these, zone a is half of the fleet, so only the zones' own thresholds are missed.
    let mut extras = Vec::new();
    for name in ["sdk-a-2", "sdk-a-3"] {
        extras.push(world.rig.spawn(name, free_address()).await);
    }
    let count = world.rig.members.len() + extras.len();
    world.rig.fleet.registered(count).await;
    let generation = world.canary().await;
    let cut_off = ["sdk-b", "nginx-b", "sdk-c", "nginx-c"];
    for name in cut_off {
        world.rig.member(name).link.inject(Fault::Blackhole);
    }
    world.lapsed(&cut_off).await;
    world.order("advance").await;
    world.blocked(generation, "c").await;
    world.rig.heal();
    world.promoted(generation).await;
    for mut extra in extras {
        extra.process.terminate().await;
    }
}

pub async fn rollback_out_of_order(world: &mut World) {
    let generation = world.canary().await;
    world.rig.routers[0].link.inject(Fault::Delay);
    world.rig.member("sdk-a").link.inject(Fault::Delay);
    world.order("advance").await;
    world.promoted(generation).await;
    world.rig.routers[1].link.inject(Fault::Delay);
    world.order("rollback").await;
    world.flow().await;
    // These now get the news from before the rollback, while the other router still has it.
    world.rig.routers[0].link.heal();
    world.rig.member("sdk-a").link.heal();
    world.flow().await;
}
