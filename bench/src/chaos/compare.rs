//! The same rolling change of six nginx servers, behind plain nginx and behind quorate.

use std::{path::Path, process::ExitCode};

use serde_json::json;

use super::{
    Pace,
    audit::drain,
    nginx::{self, Origin},
    rig::{Rig, Store},
    round,
    world::World,
};
use crate::{
    Fleet, Load, Signal,
    check::{Release, Releases, Tally, Traffic},
    free_address, get, listening, until,
};

const ROSTER: [&str; 6] = [
    "nginx-a-1",
    "nginx-a-2",
    "nginx-b-1",
    "nginx-b-2",
    "nginx-c-1",
    "nginx-c-2",
];

/// Roll config changes through six nginx servers, behind plain nginx and then behind quorate.
#[derive(clap::Args)]
pub struct Compare {
    /// How many changes to roll out on each side.
    #[arg(long, default_value_t = 10)]
    changes: u64,
    #[command(flatten)]
    pace: Pace,
}

impl Compare {
    #[tokio::main]
    pub async fn run(self, quorate: &Path, json: bool) -> anyhow::Result<ExitCode> {
        let plain = self.behind_nginx(quorate).await;
        let rig = Rig::start(quorate, Store::Embedded, &ROSTER).await;
        let mut world = World::new(rig, self.pace.settings(), 0).await;
        for _ in 0..self.changes {
            round(&mut world, "change", 0, async |world| {
                _ = world.roll_out().await
            })
            .await;
        }
        let ours = &mut world.audit.tally;
        if json {
            println!("{:#}", json!({ "nginx": plain, "quorate": ours }));
        } else {
            println!("Behind plain nginx:\n{plain}\nBehind quorate:\n{ours}");
        }
        Ok(ExitCode::from(u8::from(!ours.violations().is_empty())))
    }

    async fn behind_nginx(&self, quorate: &Path) -> Tally {
        // This fleet routes nothing. It is started for its folder and its journal.
        let fleet = Fleet::start(quorate, &[]).await;
        let origins = ROSTER.map(|name| Origin::start(&fleet, name));
        reload_each(&fleet, &origins, 1).await;
        let listen = free_address();
        let servers = origins
            .each_ref()
            .map(|origin| format!("server {};", origin.address))
            .concat();
        let balancer = nginx::conf(&format!(
            "upstream origins {{ {servers} keepalive 32; }}
            server {{
                listen {listen};
                location / {{ proxy_pass http://origins; proxy_http_version 1.1; proxy_set_header Connection ''; }}
            }}"
        ));
        let folder = fleet.bundle(&[("nginx.conf", &balancer)]);
        let _balancer = nginx::run("balancer", &folder, &folder);
        listening(listen).await;

        let load = Load::with(&[listen], self.pace.settings());
        for number in 2..=self.changes + 1 {
            reload_each(&fleet, &origins, number).await;
            load.served_by(number, 100).await;
        }
        let exchanges = load.stop().await;
        let served = exchanges
            .iter()
            .filter(|exchange| exchange.succeeded())
            .count();
        let traffic = Traffic {
            executions: drain(fleet.journal.path(), served).await,
            exchanges,
            ..Traffic::default()
        };
        let release = |number| (number, Release::of(&format!("v{number}"), &[]));
        let mut tally = Tally::default();
        traffic.check(
            &(1..=self.changes + 1).map(release).collect::<Releases>(),
            &mut tally,
        );
        tally.examples.clear();
        tally
    }
}

/// Reloads one server after another, each as soon as the one before answers from the new config.
async fn reload_each(fleet: &Fleet, origins: &[Origin], number: u64) {
    for origin in origins {
        listening(origin.address).await;
        origin.repoint(&fleet.bundle(&[
            ("nginx.conf", &nginx::site(number, origins, &fleet.journal)),
            (
                ".quorate/listen.conf",
                &format!("listen {};", origin.address),
            ),
            (".quorate/proof.conf", ""),
        ]));
        origin.process.signal(Signal::SIGHUP);
        let answers = async || get(origin.address, "/", &[]).await.generation() == Some(number);
        until("nginx to reload", answers).await;
    }
}
