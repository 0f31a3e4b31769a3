//! Writes that race, lose their reply or land late.

use serde_json::json;

use crate::{
    CONFIG, Fault,
    chaos::world::{MANUAL, World},
    until,
};

/// Part of the store key of a receipt, which only a pointer move writes.
const POINTER_MOVE: &str = "archive/receipt/";

pub async fn lost_reply(world: &mut World) {
    for link in &world.rig.store_links {
        link.inject(Fault::DropRepliesAfter(POINTER_MOVE));
    }
    let before = world.rig.fleet.status().await["active"]["receipt"].as_u64();
    let generation = world.canary().await;
    let _advance = world
        .rig
        .fleet
        .cli
        .spawn(&["advance", CONFIG, "--reason", "unheard"]);
    if world.rig.etcd.is_some() {
        caught_leader(world, Fault::DropReplies).await;
        world.rig.heal();
    }
    world.promoted(generation).await;

    // The CLI sends the order again to the next URL, not knowing that it was carried out.
    let lossy = world.rig.link().await;
    lossy.inject(Fault::CutAfter(0));
    let cli = &world.rig.fleet.cli;
    let cli = cli.via(&format!("{},{}", lossy.url(), cli.url));
    cli.ok(&["rollback", CONFIG, "--reason", "twice"]).await;
    let after = world.rig.fleet.status().await["active"]["receipt"].as_u64();
    assert_eq!(
        after,
        before.map(|number| number + 2),
        "one receipt for each move"
    );
}

pub async fn late_commit(world: &mut World) {
    let generation = world.canary().await;
    for link in &world.rig.store_links {
        link.inject(Fault::DelayAfter(POINTER_MOVE));
    }
    // The order runs in the background, because it may never be answered.
    let advance = world
        .rig
        .fleet
        .cli
        .spawn(&["advance", CONFIG, "--reason", "late"]);
    let leader = caught_leader(world, Fault::Delay).await;
    // A paused leader cannot take its write back.
    world
        .rig
        .nodes()
        .nth(leader)
        .expect("the leader")
        .process
        .pause();
    drop(advance);
    world.rig.store_links[1 - leader].heal();
    let successor = world
        .rig
        .nodes()
        .nth(1 - leader)
        .expect("the standby")
        .url();
    let all = std::mem::replace(&mut world.rig.fleet.cli.url, successor);

    // The successor never heard the order. Given it anew, it writes a receipt of the same number.
    world.conclude(generation).await;
    world.promoted(generation).await;
    world.audit.receipts(&world.rig.fleet.cli).await;
    world.rig.store_links[leader].heal();
    world.flow().await;
    world.rig.fleet.cli.url = all;
    // Only a node that loads the store anew would see what the late write did.
    world.restart_registry().await;
}

/// Waits until a pointer move has turned a node's link to etcd into `fault`, and returns that
/// node's index.
async fn caught_leader(world: &World, fault: Fault) -> usize {
    let caught = || {
        world
            .rig
            .store_links
            .iter()
            .position(|link| link.suffers(fault))
    };
    until("a pointer move to leave for etcd", async || {
        caught().is_some()
    })
    .await;
    caught().expect("a link that was just seen")
}

pub async fn two_publishers(world: &mut World) {
    let mut winners = Vec::new();
    for flags in [&[][..], &["--supersede"]] {
        let drafts = [(); 2].map(|()| world.draft(MANUAL, json!({}), 0));
        let offers =
            futures::future::join_all(drafts.iter().map(|draft| world.offer(draft, flags))).await;
        for (draft, offer) in drafts.iter().zip(offers) {
            if let Ok(generation) = offer {
                world.record(generation, draft);
                winners.push(generation);
            }
        }
        let expected = if flags.is_empty() { 1 } else { 3 };
        assert_eq!(
            winners.len(),
            expected,
            "one wins a race, unless both supersede"
        );
        world.flow().await;
    }
    world.order("advance").await;
    world
        .promoted(winners.into_iter().max().expect("a winner"))
        .await;
}
