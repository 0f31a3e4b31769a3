//! Each recipe of docs/recipes.md, as written, through a rollout and a rollback under load.

use std::time::Instant;

use quorate_bench::{CONFIG, Fleet, Load, MANUAL_PLAN, Process, get};

use super::predecessor::{fleet_with_pins, is_stopped};
use crate::deploy::{Host, read};

/// A section's files, each named in backticks before its block, and its `sh` block.
struct Recipe {
    files: Vec<(String, String)>,
    commands: String,
}

impl Recipe {
    fn read(heading: &str) -> Self {
        let page = read("docs/recipes.md");
        let mut sections = page.split("\n## ");
        let section = sections.find(|text| text.lines().next() == Some(heading));
        let parts: Vec<_> = section.unwrap().split("```").collect();
        let (mut files, mut commands) = (Vec::new(), String::new());
        for pair in parts.as_chunks::<2>().0 {
            match pair[1].split_once('\n').unwrap() {
                ("sh", text) => commands += text,
                (_, text) => {
                    let name = pair[0].split('`').nth(1).unwrap();
                    files.push((name.to_owned(), text.to_owned()));
                }
            }
        }
        Self { files, commands }
    }

    /// The recipe's `config` folder, with `greeting` in place of its own.
    fn bundle(&self, fleet: &Fleet, greeting: &str) -> String {
        let mut files = self.files.iter();
        let config = files.find_map(|(name, text)| Some((name.strip_prefix("config/")?, text)));
        let (name, text) = config.unwrap();
        fleet.bundle(&[(name, &text.replace("Hello", greeting))])
    }
}

async fn rolls_out_and_back(heading: &str) {
    let recipe = Recipe::read(heading);
    // Pins expire at once, so the rollback has to start the old generation again.
    let fleet = fleet_with_pins("pin_for = '1ms'").await;
    let host = Host::new(&[7001]);
    for (name, text) in &recipe.files {
        host.write(name, text);
    }
    let mut command = host.command(["bash", "-ec", &recipe.commands]);
    command
        .env("QUORATE_URL", &fleet.cli.url)
        .env("QUORATE_TOKEN", &fleet.cli.token)
        .env("HOME", host.root.path())
        .env("npm_config_update_notifier", "false");
    let _agent = Process::spawn("agent", command);
    fleet.activate(&recipe.bundle(&fleet, "v1")).await;

    let load = Load::start(&[fleet.serve.listen]);
    fleet
        .publish(&recipe.bundle(&fleet, "v2"), MANUAL_PLAN)
        .await;
    load.served_by(2, 2).await;
    fleet.order("advance").await;
    fleet.active(2).await;
    is_stopped(&fleet, 1).await;
    load.served_by(2, 10).await;
    let ordered = Instant::now();
    fleet.order("rollback").await;
    println!("{heading}: the rollback took {:?}", ordered.elapsed());
    assert_eq!(get(fleet.serve.listen, "/", &[]).await.body, "v1");
    is_stopped(&fleet, 2).await;
    load.served_by(1, 10).await;

    for exchange in load.stop_without_failures().await {
        let reply = exchange.reply.unwrap();
        assert_eq!(reply.body, format!("v{}", reply.generation().unwrap()));
    }
    let events = fleet.cli.ok(&["history", CONFIG, "--events"]).await;
    assert!(!events.contains("app_exited"), "{events}");
    assert_eq!(fleet.status().await["exits"], serde_json::json!([]));
}

#[tokio::test]
async fn gunicorn() {
    rolls_out_and_back("gunicorn").await;
}

#[tokio::test]
async fn uvicorn() {
    rolls_out_and_back("uvicorn").await;
}

#[tokio::test]
async fn node_under_npm() {
    rolls_out_and_back("Node under npm").await;
}

#[tokio::test]
async fn java() {
    rolls_out_and_back("Java").await;
}
