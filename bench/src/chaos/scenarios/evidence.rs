//! Evidence that is false, late or dead, and evidence that turns bad after the promotion.

use serde_json::{Value, json};

use crate::{
    CONFIG, Puppet, Signal,
    chaos::world::{QUICK, World},
};

type Lie = fn(&mut Value);

pub async fn other_validator(world: &mut World) {
    let other_validator: Lie = |status| status["validator"]["version"] = "0-other".into();
    let other_digest: Lie = |status| status["digest"] = format!("sha256:{:064}", 0).into();
    outvote_zone(world, [other_validator, other_digest]).await;
}

pub async fn late_ack(world: &mut World) {
    fn earlier(number: &mut Value) {
        *number = number
            .as_u64()
            .map(|number| number.saturating_sub(1))
            .into();
    }
    let old_generation: Lie = |status| earlier(&mut status["generation"]);
    let old_epoch: Lie = |status| {
        earlier(&mut status["ack"]["rollout_epoch"]);
        earlier(&mut status["ack"]["membership_epoch"]);
    };
    outvote_zone(world, [old_generation, old_epoch]).await;
}

/// Adds a majority to zone c that tells each lie in turn, and at last the truth.
async fn outvote_zone(world: &mut World, lies: [Lie; 2]) {
    let join = |name| Puppet::saying(&world.rig.fleet.cli, name, json!({ "zone": "c" }), lies[0]);
    let puppets = ["puppet-1", "puppet-2", "puppet-3"].map(join);
    world
        .rig
        .fleet
        .registered(world.rig.members.len() + puppets.len())
        .await;
    let generation = world.publish(QUICK).await;
    for lie in lies {
        for puppet in &puppets {
            puppet.tell(lie).await;
        }
        world.blocked(generation, "c").await;
    }
    puppets.iter().for_each(|puppet| puppet.say(|_| {}));
    world.promoted(generation).await;
}

pub async fn restart_after_ack(world: &mut World) {
    let generation = world.canary().await;
    let zone = ["sdk-a", "exec-a"];
    world.expect_losses();
    for name in zone {
        world.rig.member(name).process.kill();
    }
    world.recovered().await;
    world.lapsed(&zone).await;
    for name in zone {
        let boot = world.boot(name).await;
        world.bury(&boot).await;
    }
    world.order("advance").await;
    world.blocked(generation, "a").await;
    world.rig.heal();
    world.promoted(generation).await;
}

pub async fn membership_race(world: &mut World) {
    let generation = world.canary().await;
    world.rig.member("sdk-b").process.signal(Signal::SIGTERM);
    let fleet = &world.rig.fleet;
    let _newcomer = Puppet::start(&fleet.cli, "puppet-1", json!({ "zone": "b" }));
    // The retirement is refused if the promotion wins.
    let retire = fleet
        .cli
        .run(&["retire", CONFIG, "sdk-c", "--reason", "racing"]);
    tokio::join!(retire, fleet.order("advance"));
    world.promoted(generation).await;
    world.rig.member("sdk-b").process.exit().await;
}

pub async fn error_spike(world: &mut World) {
    let plan = "guard = \"10m\"\nstage = []\nbudget = { error_rate = \"5%\", min_requests = 20 }\n";
    let draft = world.draft(plan, json!({ "fail_every": 2 }), 0);
    world.expect_losses();
    world.submit(draft).await;
    world.rig.fleet.rollout_is("ROLLED_BACK").await;
}
