//! What a token lets an instance say about its zone, role, weight and address.

use quorate_api::Credential;
use quorate_bench::{CONFIG, Cli, Fleet};
use quorate_registry::store::{Embedded, Store};
use serde_json::{Value, json};

use super::{holder, tokens::sync};
use crate::QUORATE;

async fn allows(cli: &Cli, profile: Value) {
    let reply = sync(cli, "web-1", json!({ "profile": profile })).await;
    assert_eq!(reply.status, 200, "{profile}: {}", reply.body);
}

async fn refuses(cli: &Cli, profile: Value, excess: &str) {
    let reply = sync(cli, "web-1", json!({ "profile": profile, "sequence": 9 })).await;
    assert_eq!(reply.status, 403, "{profile}: {}", reply.body);
    let cause = format!("may not report {excess}");
    assert!(reply.body.contains(&cause), "{}", reply.body);
}

#[tokio::test]
async fn a_bound_token_keeps_the_zone_and_role_of_its_first_report_and_a_weight_of_1() {
    let mut fleet = Fleet::start(QUORATE, &[]).await;
    let bound = ["--identity", "web-1"];
    let web = holder(&fleet.cli, "web", "instance", &bound).await;
    // A report that is refused fixes nothing.
    refuses(
        &web,
        json!({ "zone": "x", "weight": 1_000_000 }),
        "weight 1000000",
    )
    .await;
    allows(&web, json!({ "zone": "a", "role": "web" })).await;

    // Neither leaving the fleet nor a crash of the registry frees it.
    let leaving = json!({
        "sequence": 2, "profile": { "zone": "a", "role": "web" }, "status": { "presence": "leaving" }
    });
    assert_eq!(sync(&web, "web-1", leaving).await.status, 200);
    fleet.serve.restart().await;
    refuses(&web, json!({ "zone": "x", "role": "web" }), "zone x").await;
    refuses(&web, json!({ "zone": "a", "role": "db" }), "role db").await;
    let instances = fleet.cli.json(&["instances", CONFIG]).await.to_string();
    assert!(
        !instances.contains("\"x\"") && !instances.contains("\"db\""),
        "{instances}"
    );

    fleet.cli.ok(&["token", "revoke", "web"]).await;
    let moved = holder(&fleet.cli, "web", "instance", &bound).await;
    allows(&moved, json!({ "zone": "x" })).await;
}

#[tokio::test]
async fn stated_limits_hold_from_the_first_report_whether_or_not_the_token_is_bound() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let limits = "--zone a,b --instance-role web --max-weight 4 --address 127.0.0.0/30";
    for (name, binding) in [("bound", "--identity web-1"), ("unbound", "")] {
        let flags = format!("{limits} {binding}");
        let flags: Vec<_> = flags.split_whitespace().collect();
        let web = holder(&fleet.cli, name, "instance", &flags).await;
        let with = |key: &str, value: Value| {
            let mut profile = json!({ "zone": "a", "role": "web" });
            profile[key] = value;
            profile
        };
        refuses(&web, with("zone", json!("c")), "zone c").await;
        refuses(&web, with("role", json!("db")), "role db").await;
        refuses(&web, with("weight", json!(5)), "weight 5").await;
        refuses(&web, with("address", json!("127.0.0.9:7001")), "address").await;
        allows(&web, with("address", json!(quorate_bench::free_address()))).await;
        allows(&web, with("weight", json!(4))).await;
        allows(&web, with("zone", json!("b"))).await;
    }
    let list = fleet.cli.ok(&["token", "list"]).await;
    assert!(
        list.contains("zone a or b, role web, weight up to 4"),
        "{list}"
    );
}

#[tokio::test]
async fn an_agent_outside_its_token_exits_and_says_why() {
    let mut fleet = Fleet::start(QUORATE, &[]).await;
    fleet.cli = holder(&fleet.cli, "web", "instance", &["--zone", "a"]).await;
    let mut agent = fleet.python_agent("web-1", "b", &[]);
    assert!(!agent.process.exit().await.success());
    assert!(agent.process.stderr().contains("may not report zone b"));
}

#[tokio::test]
async fn a_token_that_was_stored_without_limits_keeps_what_it_reports_and_gains_no_more() {
    let mut fleet = Fleet::start(QUORATE, &[]).await;
    let mut record = fleet.cli.json(&["token", "list"]).await[0].clone();
    record["name"] = json!("web");
    record["grant"] = json!({
        "credential": Credential::of("stored"), "role": "instance", "configs": [], "identity": "web-1"
    });
    fleet.serve.process.kill();
    let store = Embedded::open(fleet.serve.data.path()).unwrap();
    let write = ("tokens/web".to_owned(), Some(record.to_string().into()));
    store.write(vec![vec![write]]).await.unwrap();
    store.sync(0).await.unwrap();
    store.close();
    fleet.serve.restart().await;

    let web = fleet.cli.with_token("stored");
    allows(&web, json!({ "zone": "a", "weight": 8 })).await;
    allows(&web, json!({ "zone": "a", "weight": 2 })).await;
    refuses(&web, json!({ "zone": "a", "weight": 9 }), "weight 9").await;
    refuses(&web, json!({ "zone": "b" }), "zone b").await;
}
