//! Processes that die, stall, trade places or see the clock jump.

use std::{fs, time::Duration};

use tokio::time::sleep;

use crate::{Fault, chaos::world::World, free_address, listening};

/// Longer than a lease, of instances or in etcd.
const LONG_PAUSE: Duration = Duration::from_secs(4);
const SHORT_PAUSE: Duration = Duration::from_millis(300);

pub async fn kill_each(world: &mut World) {
    let generation = world.canary().await;
    for index in 0..world.rig.processes().len() {
        if world.rig.processes()[index].1 {
            world.expect_losses();
        }
        let (process, _) = world.rig.processes().swap_remove(index);
        process.restart();
        world.flow().await;
        world.rig.fleet.registered(world.rig.members.len()).await;
    }
    world.conclude(generation).await;
}

pub async fn pause_each(world: &mut World) {
    let generation = world.canary().await;
    for (process, is_on_path) in world.rig.processes() {
        process.pause();
        sleep(if is_on_path { SHORT_PAUSE } else { LONG_PAUSE }).await;
        process.resume();
    }
    world.conclude(generation).await;
}

pub async fn address_reused(world: &mut World) {
    // Routers go on believing that the dead instance is at this address.
    world
        .rig
        .routers
        .iter()
        .for_each(|router| router.link.inject(Fault::Cut));
    world.expect_losses();
    let dead = world.rig.member("sdk-a");
    dead.process.kill();
    let address = dead.listen;
    let mut squatter = world.rig.spawn("sdk-a-squatter", address).await;
    listening(address).await;
    world.flow().await;
    world.audit.end_losses();
    world.flow().await;
    world.rig.links().for_each(|link| link.heal());
    world.roll_out().await;
    squatter.process.terminate().await;
}

pub async fn one_identity_twice(world: &mut World) {
    let generation = world.canary().await;
    let first = world.boot("sdk-b").await;
    world.expect_losses();
    let mut twin = world.rig.spawn("sdk-b", free_address()).await;
    let told = world.rig.member("sdk-b").process.exit().await;
    assert!(!told.success(), "a superseded boot exits with an error");
    world.bury(&first).await;
    world.conclude(generation).await;
    world.rig.heal();
    twin.process.exit().await;
}

pub async fn clock_jumps(world: &mut World) {
    let offset = world.rig.fleet.file("clock", "+0");
    let faked = [
        ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1"),
        ("FAKETIME_TIMESTAMP_FILE", &offset),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    for node in world.rig.nodes() {
        node.process.command().envs(faked);
        node.restart().await;
    }
    let generation = world.canary().await;
    let mut times = Vec::new();
    for jump in ["+3d", "-3d"] {
        fs::write(&offset, jump).expect("the clock is set");
        world.flow().await;
        world.order("pause").await;
        world.order("resume").await;
        let path = format!("/v1/configs/{}/events?limit=1", crate::CONFIG);
        let events = world
            .rig
            .fleet
            .cli
            .read_when(&path, "events", |_| true)
            .await;
        times.push(events[0]["at"].to_string());
    }
    assert!(
        times[0][..11] != times[1][..11],
        "the clock did not jump: install faketime"
    );
    world.order("advance").await;
    world.promoted(generation).await;
    for node in world.rig.nodes() {
        node.process.command().env_remove("LD_PRELOAD");
        node.restart().await;
    }
}
