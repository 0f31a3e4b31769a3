//! Storage that is damaged, full or unwritable, and a bundle that is too costly to take in.

use std::fs;

use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;

use crate::{
    CONFIG, Fault,
    chaos::world::{QUICK, World},
    costly, eventually, free_address, until,
};

const DEFAULT_QUOTA: u64 = 2 << 30;

pub async fn damaged_file(world: &mut World) {
    let note = Alphanumeric.sample_string(&mut world.rng, 24);
    let draft = world.draft(QUICK, json!({ "note": note }), 0);
    let generation = eventually("a publish", async || world.offer(&draft, &[]).await).await;
    world.record(generation, &draft);
    world.settle().await;

    world.rig.nodes().for_each(|node| node.process.kill());
    match &world.rig.etcd {
        Some(etcd) => etcd.damage(&note).await,
        None => world.rig.fleet.serve.damage(&note),
    }
    world.restart_registry().await;
    let mut newcomer = world.rig.spawn("sdk-a-newcomer", free_address()).await;
    let is_told = |row: &serde_json::Value| row.to_string().contains("is damaged");
    let fleet = &world.rig.fleet;
    let what = "the newcomer to meet the damage";
    fleet
        .instances_when(what, |rows| rows.iter().any(is_told))
        .await;
    world.flow().await;

    let again = eventually("a publish", async || world.offer(&draft, &[]).await).await;
    assert_eq!(again, generation);
    let everyone = world.rig.members.len() + 1;
    world.rig.fleet.acknowledged(generation, everyone).await;
    world.flow().await;
    newcomer.process.terminate().await;
}

/// Does nothing on the embedded store, which has no quota.
pub async fn full_store(world: &mut World) {
    let Some(etcd) = &mut world.rig.etcd else {
        return;
    };
    let status = etcd.client().await.status().await.expect("etcd answers");
    let quota = status.db_size().cast_unsigned() * 2 + (8 << 20);
    etcd.set_quota(quota).await;
    world.roll_out().await;

    // Random letters and digits shrink by about a quarter in the store.
    let text = |number| {
        let content = Alphanumeric.sample_string(&mut world.rng, 2 << 20);
        (format!("{number}.txt"), content)
    };
    let texts: Vec<_> = (0..quota >> 20).map(text).collect();
    let files: Vec<_> = texts
        .iter()
        .map(|(name, text)| (&**name, &**text))
        .collect();
    let folder = world.rig.fleet.bundle(&files);
    eventually("the upload to be refused", async || {
        let refusal = world
            .rig
            .fleet
            .cli
            .fails(&["publish", CONFIG, &folder])
            .await;
        refusal
            .contains("takes no upload")
            .then_some(())
            .ok_or(refusal)
    })
    .await;
    world.order("rollback").await;
    world.settle().await;

    if let Some(etcd) = &mut world.rig.etcd {
        etcd.set_quota(DEFAULT_QUOTA).await;
    }
    world.roll_out().await;
}

pub async fn costly_rules(world: &mut World) {
    let generation = world.canary().await;
    let fleet = &world.rig.fleet;
    let folder = costly::hungry_bundle(fleet);
    let (status, body) = costly::publish_unchecked(fleet, &folder).await;
    assert!(status == 422 && body.contains("MiB of memory"), "{body}");
    for node in world.rig.nodes() {
        assert_eq!(node.process.exited(), None);
    }
    world.conclude(generation).await;
}

pub async fn unsaved_table(world: &mut World) {
    // A folder in the file's place makes each save fail, even for root.
    let table = world.rig.routers[0].node.data.path().join("table.json");
    until("the obstacle", async || {
        fs::remove_file(&table).is_ok() && fs::create_dir(&table).is_ok()
    })
    .await;
    world.roll_out().await;
    world.settle().await;

    // With the link cut, no change to the table can prompt another save.
    world.rig.routers[0].link.inject(Fault::Cut);
    world.flow().await;
    fs::remove_dir(&table).expect("the obstacle is removed");
    until("another save", async || table.is_file()).await;
    world.expect_losses();
    world.rig.routers[0].node.process.restart();
    world.recovered().await;
}
