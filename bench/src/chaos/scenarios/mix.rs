//! Several faults at once, drawn from the run's seed, around one rollout.

use std::time::Duration;

use rand::{RngExt, seq::IndexedRandom};
use tokio::time::sleep;

use crate::{
    Fault,
    chaos::world::{MANUAL, QUICK, World},
};

const LINK_FAULTS: [Fault; 5] = [
    Fault::Cut,
    Fault::Blackhole,
    Fault::DropReplies,
    Fault::Delay,
    Fault::CutAfter(200),
];

/// Without `kills` every process lives on, so that its memory can be followed.
pub async fn random_mix(world: &mut World, kills: bool) {
    let is_manual = world.rng.random();
    let generation = world.publish(if is_manual { MANUAL } else { QUICK }).await;
    for _ in 0..3 {
        inject(world, kills);
        sleep(Duration::from_millis(world.rng.random_range(0..600))).await;
    }
    world.rig.heal();
    if is_manual {
        world.conclude(generation).await;
    }
    world.settle().await;
    let is_active = world.rig.fleet.status().await["active"]["generation"] == generation;
    if world.rng.random_bool(0.4) && is_active {
        world.order("rollback").await;
        inject(world, kills);
        sleep(Duration::from_millis(world.rng.random_range(0..600))).await;
    }
}

fn inject(world: &mut World, kills: bool) {
    let kind = world.rng.random_range(0..if kills { 4 } else { 3 });
    if kind < 2 {
        let fault = *LINK_FAULTS.choose(&mut world.rng).expect("a fault");
        let links = world.rig.links().count();
        let index = world
            .rng
            .random_range(0..links + world.rig.store_links.len());
        match world.rig.links().nth(index) {
            Some(link) => link.inject(fault),
            None => world.rig.store_links[index - links].inject(fault),
        }
        return;
    }
    let index = world.rng.random_range(0..world.rig.processes().len());
    if kind == 3 && world.rig.processes()[index].1 {
        world.expect_losses();
    }
    let (process, _) = world.rig.processes().swap_remove(index);
    match kind {
        2 if process.exited().is_none() => process.pause(),
        _ => process.kill(),
    }
}
