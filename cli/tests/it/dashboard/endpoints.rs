//! A canary under traffic: its endpoints, its chart and its breaker.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use quorate_bench::{Fleet, MANUAL_PLAN, Puppet, get, until};
use serde_json::json;

use super::{begin, browser::ENTER, signed_in};
use crate::{QUORATE, proxy::raw::Origin, rollouts::findings::Users};

#[tokio::test(flavor = "multi_thread")]
async fn endpoints_show_what_changed_and_a_breach_is_neither_hidden_nor_resumed_unseen() {
    let is_broken = Arc::new(AtomicBool::new(false));
    let breaks = is_broken.clone();
    let origin = Origin::start(move |request, link| {
        let status = match request.field("x-config-generation") {
            Some("2") if breaks.load(SeqCst) => "500 Oops",
            Some("2") if request.subject().starts_with("/legacy") => "410 Gone",
            _ => "200 OK",
        };
        link.answer(request, status, "Content-Type: text/html\r\n", "page");
    });
    let fleet = Fleet::start(QUORATE, &[]).await;
    let _puppet = Puppet::start(&fleet.cli, "web-1", json!({ "address": origin.address }));
    fleet.activate(&fleet.app_bundle("v1")).await;
    let paths = ["/invoices", "/search", "/legacy/1"].into_iter();
    for (user, path) in (0..30).zip(paths.cycle()) {
        let key = [("x-canary-key", &*user.to_string())];
        get(fleet.serve.listen, path, &key).await;
    }
    let plan = format!("on_breach = 'pause'\n{}", MANUAL_PLAN.replace("10%", "50%"));
    let (bundle, flags) = (fleet.app_bundle("v2"), ["--may-change", "/legacy/*=410"]);
    fleet.publish_with(&bundle, &plan, &flags).await;
    let users = Users::start(fleet.serve.listen, &["/search", "/legacy/#"]);

    let browser = signed_in(&fleet.cli).await;
    let changed = ["GET /legacy/{id} 410, intended", "200, HTML", "changed"];
    browser.shows("#endpoints tbody tr", &changed).await;
    let others = ["GET /search 200, HTML", "/invoices no request", "untried"];
    browser.shows("#endpoints", &others).await;
    browser.shows(".charts", &["Errors peak 0%"]).await;
    browser.shows(".split", &["50% to generation 2"]).await;
    browser.lacks("#endpoints", "saved").await;

    fleet.order("pause").await;
    begin(&browser, "Resume", "Resume generation 2").await;
    fleet.order("resume").await;
    is_broken.store(true, SeqCst);
    browser.shows("#blockers", &["breached"]).await;
    browser.press(&format!("all is well{ENTER}")).await;
    let refusal = ["was refused: the rollout changed after you opened this order"];
    browser.shows("#notices", &refusal).await;
    assert_eq!(fleet.status().await["rollout"]["state"], "PAUSED");

    browser.shows("#traffic", &["cut the candidate off"]).await;
    let share = "parseFloat(document.querySelector('.split b.candidate').innerText)";
    until("the real split", async || {
        browser.eval(share).await.as_f64().unwrap() < 10.0
    })
    .await;
    let evidence = ["saved at least", "quorate explain --request", "breach"];
    browser.shows("#endpoints", &evidence).await;
    browser.lacks(".charts", "peak 0%").await;

    drop(users);
    fleet.order("abort").await;
    browser
        .shows("#endpoints", &["as the rollout ended", "saved at least"])
        .await;
    browser.shows("#blockers", &["Nothing is waiting"]).await;
}
