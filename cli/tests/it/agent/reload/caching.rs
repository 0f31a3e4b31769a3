//! A cache validator works within its generation and never matches in another, in any mode.

use axum::http::{HeaderMap, StatusCode};
use quorate_bench::{Fleet, Reply, get, python, until};

use super::recipe::Recipe;
use crate::instances::{scripted::Scripted, settings, start};

/// The ways in which a client that has `reply` asks whether it is still fresh.
fn revalidations(reply: &Reply) -> [Vec<(&str, &str)>; 3] {
    let tag = ("if-none-match", reply.header("etag").unwrap());
    let date = ("if-modified-since", reply.header("last-modified").unwrap());
    [vec![tag], vec![date], vec![tag, date]]
}

/// Generation 1 serves `blue` at `/`, and the bundle `next` serves `pink`, which is just as long.
async fn assert_validators_stay_in_their_generation(fleet: &Fleet, next: &str) -> [Reply; 2] {
    let ask = async |headers: &[(&str, &str)]| get(fleet.serve.listen, "/", headers).await;
    let assert_only_fresh = async |fresh: &Reply, stale: &Reply| {
        for headers in revalidations(fresh) {
            assert_eq!(ask(&headers).await.status, 304, "{headers:?}");
        }
        for headers in revalidations(stale) {
            assert_eq!(ask(&headers).await.body, fresh.body, "{headers:?}");
        }
    };
    let blue = ask(&[]).await;
    fleet.activate(next).await;
    let pink = ask(&[]).await;
    assert!(blue.body.contains("blue") && pink.body.contains("pink"));
    assert_only_fresh(&pink, &blue).await;
    fleet.order("rollback").await;
    fleet.active(1).await;
    until("generation 1 to serve", async || {
        ask(&[]).await.generation() == Some(1)
    })
    .await;
    assert_only_fresh(&blue, &pink).await;
    [blue, pink]
}

#[tokio::test(flavor = "multi_thread")]
async fn nginx_revalidates_and_resumes_only_what_the_same_generation_sent() {
    let recipe = Recipe::follow("nginx").await;
    let next = recipe.bundle(&[("blue", "pink")], &[]);
    let [blue, pink] = assert_validators_stay_in_their_generation(&recipe.fleet, &next).await;
    for validator in ["etag", "last-modified"] {
        for (had, status) in [(&blue, 206), (&pink, 200)] {
            let resume = [
                ("range", "bytes=4-"),
                ("if-range", had.header(validator).unwrap()),
            ];
            assert_eq!(recipe.get("/", &resume).await.status, status, "{resume:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_sends_only_dates_is_kept_apart_in_exec_mode() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let serve = r#"exec "$0" -m http.server -b 127.0.0.1 -d "$QUORATE_CONFIG_DIR" "$PORT""#;
    let _agent = fleet.agent("web-1", "a", &["--", "sh", "-c", serve, &python()]);
    fleet
        .activate(&fleet.bundle(&[("index.html", "blue")]))
        .await;
    let next = fleet.bundle(&[("index.html", "pink")]);
    assert_validators_stay_in_their_generation(&fleet, &next).await;
}

#[tokio::test]
async fn an_sdk_service_with_one_etag_for_all_generations_is_kept_apart() {
    let registry = Scripted::start().await;
    let instance = start(&registry.cli, settings("web-1"));
    let page = async |request: HeaderMap| match request.get("if-none-match") {
        Some(tag) if tag == "\"same\"" => (StatusCode::NOT_MODIFIED, [("etag", "\"same\"")]),
        _ => (StatusCode::OK, [("etag", "\"same\"")]),
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let app = axum::Router::new().fallback(page).layer(instance.fence());
    tokio::spawn(axum::serve(listener, app).into_future());

    registry.activate(&[("app.json", "1")]).await;
    let first = get(address, "/", &[]).await;
    let again = [("if-none-match", first.header("etag").unwrap())];
    assert_eq!(get(address, "/", &again).await.status, 304);
    registry.activate(&[("app.json", "2")]).await;
    assert_eq!(get(address, "/", &again).await.status, 200);
}
