//! Requests that are open during a switch keep no new request waiting, and are never mixed.

use std::time::Instant;

use quorate_bench::{Fleet, Load, LoadSettings, Signal, until};

use super::recipe::{Backend, LONGEST_GAP, Recipe, begin_download};
use crate::proxy::raw::Link;

const ROOT: &str = "root current/html;";

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_request_ends_on_its_own_generation_or_is_repeated_if_it_read_a_new_file() {
    // nginx opens this location's file only once the backend has answered.
    let guarded = format!("{ROOT} location = /index.html {{ auth_request /api/slow; }}");
    let recipe = Recipe::adapted("nginx", &[(ROOT, &guarded)], &[]).await;
    let [mut order, mut page] = ["POST /api/slow", "GET /index.html"].map(|request| {
        let mut link = Link::connect(recipe.router());
        link.send(format!(
            "{request} HTTP/1.1\r\nHost: shop\r\nContent-Length: 0\r\n\r\n"
        ));
        link
    });
    let origin = &recipe.backend.origin;
    until("both to reach the backend", async || {
        origin.saw("/api/slow") == 2
    })
    .await;
    recipe
        .fleet
        .activate(&recipe.bundle(&[("blue", "green")], &[]))
        .await;
    recipe.backend.release();

    let (order, page) = (order.response(), page.response());
    let labels = ["x-config-generation", "x-variant"];
    assert_eq!(
        labels.map(|name| order.field(name)),
        [Some("1"), Some("blue")]
    );
    assert_eq!(
        labels.map(|name| page.field(name)),
        [Some("2"), Some("green")]
    );
    assert_eq!(page.body, "<h1>green</h1>\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn downloads_on_both_hosts_do_not_keep_a_revoked_generation_answering() {
    let mut recipe = Recipe::follow("nginx").await;
    let gates = [recipe.gate, recipe.add_host().await];
    let green = recipe.bundle(&[("blue", "green")], &[]);
    recipe.fleet.activate(&green).await;
    recipe.fleet.acknowledged(2, 2).await;
    let downloads = gates.map(begin_download);
    let settings = LoadSettings {
        path: "/api/".to_owned(),
        ..LoadSettings::default()
    };
    let load = Load::with(&[recipe.router()], settings);
    load.served_by(2, 5).await;
    recipe.fleet.order("rollback").await;
    let ordered = Instant::now();
    recipe.fleet.acknowledged(1, 2).await;
    load.served_by(1, 10).await;

    let exchanges = load.stop_without_failures().await;
    let revoked = exchanges.iter().filter(|one| one.generation() == Some(2));
    let last = revoked.map(|one| one.sent).max().unwrap() - ordered;
    println!("the revoked generation's last request came after {last:?}");
    assert!(last < LONGEST_GAP, "{last:?}");
    recipe.backend.release();
    for mut download in downloads {
        assert_eq!(download.exactly(5).unwrap(), "-last");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_generations_stream_is_cut_at_the_drain_timeout() {
    let brief = [("--nginx", "--drain-timeout 1s --nginx")];
    let recipe = Recipe::adapted("nginx", &brief, &[]).await;
    let mut download = begin_download(recipe.router());
    recipe
        .fleet
        .activate(&recipe.bundle(&[("blue", "green")], &[]))
        .await;
    download.assert_closed();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopping_agent_waits_for_an_old_generations_stream() {
    let mut recipe = Recipe::follow("nginx").await;
    let mut download = begin_download(recipe.router());
    recipe
        .fleet
        .activate(&recipe.bundle(&[("blue", "green")], &[]))
        .await;
    recipe.processes[0].signal(Signal::SIGTERM);
    // A router waits a second for a holder, which is as long as an idle agent takes to exit.
    for _ in 0..2 {
        until("a refusal", async || {
            recipe.get("/", &[]).await.status == 503
        })
        .await;
    }
    recipe.backend.release();
    assert_eq!(download.exactly(5).unwrap(), "-last");
    assert!(recipe.processes[0].exit().await.success());
}

#[tokio::test(flavor = "multi_thread")]
async fn for_any_other_program_the_drain_ends_before_waiting_requests_are_refused() {
    let (fleet, backend) = (Fleet::start(crate::QUORATE, &[]).await, Backend::start());
    let upstream = format!("--upstream={}", backend.origin.address);
    let _agent = fleet.agent(
        "web-1",
        "a",
        &[&upstream, "--reload=true", "--proof-by-exit-code"],
    );
    fleet.activate(&fleet.app_bundle("one")).await;
    let mut download = begin_download(fleet.serve.listen);
    let load = Load::start(&[fleet.serve.listen]);
    fleet.activate(&fleet.app_bundle("two")).await;
    load.served_by(2, 5).await;
    load.stop_without_failures().await;
    download.assert_closed();
    backend.release();
}
