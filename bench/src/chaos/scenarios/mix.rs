//! Several faults at once, drawn from the run's seed, around one rollout.

use std::time::{Duration, Instant};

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

/// Says what it does, so that a failed round can be read.
fn inject(world: &mut World, kills: bool) {
    let (rig, rng) = (&mut world.rig, &mut world.rng);
    if rng.random() {
        let fault = *LINK_FAULTS.choose(rng).expect("a fault");
        let links = rig.links();
        let (owner, link) = links.choose(rng).expect("a link");
        eprint!(" {fault:?} {owner};");
        return link.inject(fault);
    }
    let mut processes = rig.processes();
    let (process, is_on_path) = processes.swap_remove(rng.random_range(0..processes.len()));
    if process.exited().is_some() {
        return;
    }
    if !kills || rng.random() {
        eprint!(" pause {};", process.name());
        return process.pause();
    }
    eprint!(" kill {};", process.name());
    if is_on_path {
        world.audit.losing_since.get_or_insert_with(Instant::now);
    }
    process.kill();
}
