//! A store that is damaged, or nearly full.

use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;

use crate::{
    CONFIG,
    chaos::world::{QUICK, World},
    eventually, free_address,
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
