//! What the page tells of rollouts that have ended.

use quorate_bench::{CONFIG, Fleet, MANUAL_PLAN, Puppet, QUICK_PLAN};
use serde_json::json;

use super::{begin, browser::ENTER, canary, signed_in};
use crate::QUORATE;

#[tokio::test]
async fn a_crash_is_found_with_its_cause_and_its_diff_after_the_fix_has_shipped() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let _pods = ["x7k2p", "m9qzd"].map(|suffix| {
        let name = format!("payments-api-7d9f8c6b5-{suffix}");
        Puppet::saying(&fleet.cli, &name, json!({}), |status| {
            let frames = "  File \"app.py\", line 3\n".repeat(20);
            let message = match status["generation"].as_u64() {
                Some(2) => format!("Traceback:\n{frames}KeyError: 'pool'"),
                Some(4) => "1 validation error\ngreeting\n  Field required\n  See the docs".into(),
                _ => return,
            };
            status["state"] = "REJECTED".into();
            status["failure"] = json!({ "stage": "apply", "code": "bad", "message": message });
        })
    });
    fleet.registered(2).await;
    fleet.activate(&fleet.app_bundle("v1")).await;
    fleet.publish(&fleet.app_bundle("bad"), QUICK_PLAN).await;
    let browser = signed_in(&fleet.cli).await;
    let cause = "Traceback: … KeyError: 'pool'";
    browser.shows("#summary", &["failed", cause]).await;
    browser.lacks("#board", "app.py").await;
    browser.shows(".tiles", &["…m9qzd …x7k2p"]).await;
    browser.click("#summary summary").await;

    browser.shows("#summary", &["app.py"]).await;
    fleet.activate(&fleet.app_bundle("mended")).await;
    browser.shows("#summary", &["ACTIVE 3", "complete"]).await;
    let outcomes = ["Generation 3 complete", "Generation 2 failed", cause];
    browser.shows("#releases", &outcomes).await;
    browser.click("#releases a[href$='release=2']").await;
    browser
        .shows("#summary", &["ROLLOUT OF GENERATION 2 failed", "KeyError"])
        .await;
    browser.shows("#changes", &[r#"+{"marker":"bad"}"#]).await;
    browser.lacks(".lead", "complete").await;
    browser.lacks(".lead", "Roll back").await;

    browser.lacks("#events", "published generation 1").await;
    browser.click("#events [rel=next]").await;
    browser.shows("#events", &["published generation 1"]).await;
    browser.click("#banners a").await;
    browser.shows("#summary", &["complete"]).await;

    fleet.publish(&fleet.app_bundle("typo"), QUICK_PLAN).await;
    browser
        .shows("#summary", &["greeting Field required"])
        .await;
    browser.assert_quiet().await;
}

#[tokio::test]
async fn a_rollback_is_previewed_and_the_timeline_ticks_only_what_happened() {
    let (fleet, _puppets) = canary(&[]).await;
    fleet.order("advance").await;
    fleet.rollout_is("COMPLETE").await;
    let (bundle, need) = (fleet.app_bundle("v3"), format!("{CONFIG}=2"));
    let publish = ["publish", "pricing", &bundle, "--requires", &need];
    fleet.cli.ok(&publish).await;

    let browser = signed_in(&fleet.cli).await;
    browser.click("#overview a[href$=checkout]").await;
    begin(&browser, "Roll back", "Roll back generation 2").await;
    let effects = [
        "Generation 1 becomes active again",
        "generation 1 of pricing requires checkout at 2",
    ];
    browser.shows("#order-effect", &effects).await;
    browser.press(&format!("slow{ENTER}")).await;
    let present = "#timeline [aria-current]";
    browser
        .shows(present, &["Rolled back after it had completed"])
        .await;
    assert_eq!(browser.count("#timeline .done").await, 3);
    browser
        .shows("#orders :disabled[title^='No rollback']", &["Roll back"])
        .await;

    let flags = ["--requires", "pricing=1"];
    fleet.publish_with(&bundle, MANUAL_PLAN, &flags).await;
    browser.shows(present, &["Start waits"]).await;
    fleet.order("abort").await;
    browser.shows(present, &["Start ended here"]).await;
    assert_eq!(browser.count("#timeline .done").await, 0);
    browser.assert_quiet().await;
}
