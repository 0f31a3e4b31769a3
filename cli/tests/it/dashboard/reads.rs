//! What the page is served with, and the routes that exist for it.

use quorate_bench::{Fleet, QUICK_PLAN, fetch, get};
use quorate_policies::values::Digest;
use reqwest::Method;
use serde_json::json;

use crate::QUORATE;

#[tokio::test]
async fn the_page_may_load_nothing_from_elsewhere_and_run_nothing_inline() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let page = get(fleet.serve.admin, "/", &[]).await;
    let policy = page.header("content-security-policy").unwrap();
    for directive in [
        "default-src 'none'",
        "frame-ancestors 'none'",
        "trusted-types 'none'",
    ] {
        assert!(policy.contains(directive), "{policy}");
    }
    let sources = policy
        .split("; ")
        .flat_map(|directive| directive.split(' ').skip(1));
    for source in sources {
        assert!(
            ["'none'", "'self'", "'script'"].contains(&source),
            "{source}"
        );
    }
}

#[tokio::test]
async fn only_text_of_a_bounded_size_is_compared_by_line() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let large = "line\n".repeat(300_000);
    let files = [
        ("a", "one\n"),
        ("b", "two\n"),
        ("binary", "\0"),
        ("large", &large),
    ];
    fleet.publish(&fleet.bundle(&files), QUICK_PLAN).await;
    let patch = async |old: &str, new: &str| {
        let [old, new] = [old, new].map(|text| Digest::of(text.as_bytes()));
        let path = format!("/v1/configs/checkout/patch?old={old}&new={new}");
        fetch(fleet.cli.api(Method::GET, &path)).await.unwrap()
    };
    let lines = json!({ "lines": "@@ -1 +1 @@\n-one\n+two\n" });
    assert_eq!(patch("one\n", "two\n").await.json(), lines);
    assert_eq!(patch("\0", "two\n").await.json(), json!({ "lines": null }));
    assert_eq!(
        patch("one\n", &large).await.json(),
        json!({ "lines": null })
    );
    assert_eq!(patch("one\n", "never stored").await.status, 404);
}
