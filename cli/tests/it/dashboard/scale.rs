//! The page and the metrics over a large fleet.

use futures::{StreamExt, stream};
use quorate_bench::{Fleet, client, fetch};
use serde_json::json;

use super::{browser::ENTER, signed_in};
use crate::QUORATE;

#[tokio::test]
async fn ten_thousand_instances_make_a_small_page_that_finds_each() {
    let fleet = Fleet::start(QUORATE, &["--lease", "100s"]).await;
    let (http, cli) = (client(), &fleet.cli);
    let register = async |number: u32| {
        let url = format!("{}/v1/configs/checkout/instances/web-{number}", cli.url);
        let profile = json!({ "zone": format!("z{}", number % 4) });
        let presence = if number == 7777 {
            "draining"
        } else {
            "serving"
        };
        let status = json!({ "presence": presence });
        let report = json!({ "boot": "1", "sequence": 1, "profile": profile, "status": status });
        let reply = fetch(http.put(url).bearer_auth(&cli.token).json(&report)).await;
        assert_eq!(reply.unwrap().status, 200);
    };
    stream::iter(0..10_000)
        .for_each_concurrent(256, register)
        .await;
    let live = fleet.serve.metric("quorate_instances_live", &[]).await;
    assert_eq!(live, Some(10_000.0));

    let browser = signed_in(cli).await;
    browser
        .shows(
            "#fleet",
            &["10,000 instances in 4 zones", "2,499 draining 1"],
        )
        .await;
    let squares = "[...document.querySelectorAll('.grid path')]
        .flatMap((path) => path.getAttribute('d').match(/M/g)).length";
    assert_eq!(browser.eval(squares).await, 10_000);
    assert!(browser.count("*").await < 500);
    let largest =
        "Math.max(...performance.getEntriesByType('resource').map((it) => it.transferSize))";
    assert!((100_000..150_000).contains(&browser.eval(largest).await.as_u64().unwrap()));

    browser.press(&format!("/web-12{ENTER}")).await;
    browser
        .shows("#drawer", &["111 instances", "web-1299"])
        .await;
    browser.click("#drawer button").await;
    browser.click(".legend a[href$='draining']").await;
    browser
        .shows("#drawer", &["Zone z1: draining 1 instance web-7777"])
        .await;
    browser.assert_quiet().await;
}
