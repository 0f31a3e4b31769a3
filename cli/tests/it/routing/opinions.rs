//! Second opinions: which requests get one, and what their clients see.

use quorate_bench::{CONFIG, Fleet, Puppet, until};
use serde_json::json;

use super::{canary, first_release, holder};
use crate::proxy::{
    SettingsFile,
    raw::{Link, Message, Origin},
    serve,
};

/// `/404/200` gets a 404 from generation 2 and a 200 from generation 1. `drop` closes the connection.
/// Each answer's body is its generation, and an early hint comes before it.
fn origin() -> Origin {
    Origin::start(|request, link| {
        let generation = request.field("x-config-generation").unwrap();
        let mut statuses = request.subject().split('/').skip(1);
        match statuses.nth(usize::from(generation == "1")) {
            Some("drop") => link.close(),
            Some(status) => {
                if request.field("x-hint").is_some() {
                    link.send("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n");
                }
                let lines = "Cache-Control: max-age=600\r\n";
                link.answer(request, &format!("{status} So"), lines, generation);
            }
            None => link.answer(request, "200 OK", "", ""),
        }
    })
}

/// A canary that takes all traffic.
struct Canary {
    origin: Origin,
    fleet: Fleet,
    _rest: (SettingsFile, Puppet),
}

impl Canary {
    async fn start(route: &str) -> Self {
        let (origin, (fleet, settings)) = (origin(), serve("", route).await);
        let puppet = holder(&fleet, "web-1", &origin, json!({}));
        first_release(&fleet, 1).await;
        canary(&fleet, "two", "100%").await;
        Self {
            origin,
            fleet,
            _rest: (settings, puppet),
        }
    }

    /// `rest` is further header lines, a blank line and the body.
    fn ask(&self, request: &str, rest: &str) -> Message {
        let request = format!("{request} HTTP/1.1\r\nHost: shop\r\nX-Canary-Key: one\r\n{rest}");
        Link::connect(self.fleet.serve.listen).ask(&request)
    }

    /// The status, and the generation that both the header and the body name.
    #[track_caller]
    fn outcome(&self, request: &str, rest: &str) -> String {
        let response = self.ask(request, rest);
        assert_eq!(response.field("x-config-generation"), Some(&*response.body));
        format!("{} from {}", response.subject(), response.body)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_get_that_only_the_candidate_fails_gets_the_active_generations_answer() {
    let canary = Canary::start("pin_cookie = 'generation'").await;
    for path in ["/404/200", "/500/200", "/503/200", "/drop/200"] {
        let request = format!("GET {path}");
        assert_eq!(canary.outcome(&request, "X-Hint: 1\r\n\r\n"), "200 from 1");
        let saved = canary.ask(&request, "X-Request-Id: saved\r\n\r\n");
        assert_eq!(saved.all("cache-control"), ["no-store"]);
        assert_eq!(saved.field("set-cookie"), None);
    }
    let (fleet, router) = (&canary.fleet, &canary.fleet.serve);
    assert_eq!(
        router.metric("quorate_saved_requests_total", &[]).await,
        Some(8.0)
    );
    let entry = fleet.cli.json(&["explain", "--request", "saved"]).await;
    assert_eq!(
        (&entry["generation"], &entry["fallback"]),
        (&json!(1), &json!(true))
    );
    assert_eq!(entry["attempts"][0]["outcome"], "upstream_broken");
}

#[tokio::test(flavor = "multi_thread")]
async fn where_both_fail_the_client_gets_the_first_answer_and_the_asking_stops() {
    let canary = Canary::start("").await;
    for (path, outcome) in [("/500/503", "500 from 2"), ("/404/401", "404 from 2")] {
        let rest = "X-Request-Id: both\r\n\r\n";
        assert_eq!(canary.outcome(&format!("GET {path}"), rest), outcome);
        assert_eq!(canary.origin.saw(path), 2);
    }
    let entry = canary
        .fleet
        .cli
        .json(&["explain", "--request", "both"])
        .await;
    assert_eq!(entry["generation"], 2);
    assert_eq!(entry["attempts"][1]["outcome"], "second_opinion");
    assert_eq!(entry["attempts"][1]["status"], 401);
    for _ in 0..200 {
        assert_eq!(canary.outcome("GET /404/404", "\r\n"), "404 from 2");
    }
    assert!((201..220).contains(&canary.origin.saw("/404/404")));
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_else_is_repeated() {
    let canary = Canary::start("").await;
    for (request, rest) in [
        ("GET /401/200", "\r\n"),
        ("GET /403/200", "\r\n"),
        ("GET /429/200", "\r\n"),
        ("POST /500/200", "Content-Length: 0\r\n\r\n"),
        ("DELETE /404/200", "\r\n"),
        ("GET /502/200", "Content-Length: 2\r\n\r\n{}"),
        ("GET /503/200", "X-Config-Require: 2\r\n\r\n"),
        ("GET /504/200", "X-Config-Require: >=1\r\n\r\n"),
    ] {
        let path = request.split_once(' ').unwrap().1;
        assert_eq!(
            canary.outcome(request, rest),
            format!("{} from 2", &path[1..4])
        );
        assert_eq!(canary.origin.saw(path), 1, "{request}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_route_can_opt_out() {
    for route in ["second_opinion = false", "fallback = false"] {
        let canary = Canary::start(route).await;
        assert_eq!(canary.outcome("GET /404/200", "\r\n"), "404 from 2");
        assert_eq!(canary.origin.saw("/404/200"), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_guard_asks_the_predecessor_for_evidence_only_and_nobody_is_asked_after_it() {
    let (origin, (fleet, _settings)) = (origin(), serve("", "").await);
    let _puppet = holder(&fleet, "web-1", &origin, json!({}));
    first_release(&fleet, 1).await;
    let get = |path| Link::connect(fleet.serve.listen).get(path, "");
    assert_eq!((get("/x/404").subject(), origin.saw("/x/404")), ("404", 1));

    let plan = "stage = []\nguard = '1h'\nquorum.health_window = '100ms'";
    fleet.publish(&fleet.app_bundle("two"), plan).await;
    fleet.active(2).await;
    let response = get("/500/200");
    assert_eq!((response.subject(), &*response.body), ("500", "2"));
    assert_eq!(origin.saw("/500/200"), 2);
    let mut user = 0;
    until("the rollback", async || {
        user += 1;
        Link::connect(fleet.serve.listen).get("/500/200", &format!("X-Canary-Key: {user}\r\n"));
        fleet.status().await["rollout"]["state"] == "ROLLED_BACK"
    })
    .await;
    let status = fleet.cli.ok(&["status", CONFIG]).await;
    assert!(status.contains("GET /{id}/{id}: 500 for"), "{status}");
}
