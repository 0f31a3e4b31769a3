//! Exec mode stops the old generation's process after the guard, and a rollback starts it again.

use std::{fs, path::Path};

use quorate_bench::{Agent, CONFIG, Fleet, Load, QUICK_PLAN, get, until};
use serde_json::Value;

use super::{ends, is_running};

/// Runs the bundle's `start.sh`, notes its process id and `$QUORATE_CURRENT_FILE` in the folder
/// `$0`, and becomes the application.
const NOTING: &str = r#". "$QUORATE_CONFIG_DIR/start.sh"
echo "$$ $QUORATE_CURRENT_FILE" > "$0/$QUORATE_GENERATION"; exec "$@""#;

struct Site {
    fleet: Fleet,
    notes: String,
    _agent: Agent,
}

impl Site {
    /// Generation 1 is active. It cannot start while the file `broken` is among the notes.
    async fn start(route: &str, flags: &[&str]) -> Self {
        let fleet = fleet_with_pins(route).await;
        let (notes, app) = (fleet.bundle(&[]), fleet.python_app("web-1"));
        let app = app.each_ref().map(String::as_str);
        let command = [
            flags,
            &["--health-interval=50ms", "--", "sh", "-c", NOTING, &notes],
            &app[1..],
        ];
        let _agent = fleet.agent("web-1", "a", &command.concat());
        let site = Self {
            fleet,
            notes,
            _agent,
        };
        let start = r#"[ ! -e "$0/broken" ] || { echo 'the old database is gone' >&2; exit 1; }"#;
        site.fleet.activate(&site.bundle("v1", start)).await;
        site
    }

    fn bundle(&self, marker: &str, start: &str) -> String {
        let config = format!(r#"{{"marker": "{marker}"}}"#);
        self.fleet
            .bundle(&[("app.json", &config), ("start.sh", start)])
    }

    /// The process id and the current file of a generation that has started.
    fn noted(&self, generation: u64) -> (String, String) {
        let note = fs::read_to_string(format!("{}/{generation}", self.notes)).unwrap();
        let (pid, file) = note.trim().split_once(' ').unwrap();
        (pid.to_owned(), file.to_owned())
    }

    async fn only_current(&self, current: u64, other: u64) {
        let exists = |generation| Path::new(&self.noted(generation).1).exists();
        until("the current file", async || exists(current)).await;
        assert!(!exists(other));
    }
}

/// `route` holds further keys of the route, such as `pin_for`.
pub async fn fleet_with_pins(route: &str) -> Fleet {
    let settings = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &settings,
        format!("[[route]]\nconfig = '{CONFIG}'\n{route}"),
    )
    .unwrap();
    let flags = ["--settings", settings.path().to_str().unwrap()];
    Fleet::start(crate::QUORATE, &flags).await
}

/// Waits until no instance runs `generation`.
pub async fn is_stopped(fleet: &Fleet, generation: u64) {
    let runs = |count: &Value| count["generation"] == generation && count["state"] != "STAGED";
    let is_done = |status: &Value| !status["fleet"].as_array().unwrap().iter().any(runs);
    fleet.status_when("the generation to stop", is_done).await;
}

#[tokio::test]
async fn it_runs_through_the_guard_and_while_required_and_a_rollback_starts_it_again() {
    let site = Site::start("", &["--predecessor-idle=2s"]).await;
    let (fleet, (old, _)) = (&site.fleet, site.noted(1));
    let load = Load::start(&[fleet.serve.listen]);
    let guarded = QUICK_PLAN.replace("guard = \"0s\"", "guard = \"3s\"");
    fleet.publish(&site.bundle("v2", ""), &guarded).await;
    fleet.active(2).await;
    site.only_current(2, 1).await;
    load.require(&["1"]);
    fleet.rollout_is("COMPLETE").await;
    // Four clients with a pause of 20 ms need more than the idle time for these.
    load.served_by(1, 250).await;
    assert!(is_running(&old));

    load.require(&[]);
    ends(&old).await;
    is_stopped(fleet, 1).await;
    let new = site.noted(2).0;
    fleet.order("rollback").await;
    assert_eq!(
        get(fleet.serve.listen, "/", &[]).await.generation(),
        Some(1)
    );
    site.only_current(1, 2).await;
    ends(&new).await;
    load.stop_without_failures().await;
}

#[tokio::test]
async fn an_idle_one_stops_only_once_the_guard_has_passed() {
    let site = Site::start("", &["--predecessor-idle=1ms"]).await;
    let (fleet, (old, _)) = (&site.fleet, site.noted(1));
    let guarded = QUICK_PLAN.replace("guard = \"0s\"", "guard = \"2s\"");
    fleet.publish(&site.bundle("v2", ""), &guarded).await;
    ends(&old).await;
    assert_eq!(fleet.status().await["rollout"]["state"], "COMPLETE");
}

#[tokio::test]
async fn it_stops_when_pins_have_expired_though_a_client_still_requires_it() {
    let site = Site::start("pin_for = '1s'\nfallback = false", &[]).await;
    let (fleet, (old, _)) = (&site.fleet, site.noted(1));
    let pinned = Load::start(&[fleet.serve.listen]);
    pinned.require(&["1"]);
    fleet.activate(&site.bundle("v2", "")).await;
    ends(&old).await;
    drop(pinned);

    // Without a fallback, requests wait for the old generation to start.
    let load = Load::start(&[fleet.serve.listen]);
    fleet.order("rollback").await;
    load.served_by(1, 5).await;
    load.stop_without_failures().await;
}

#[tokio::test]
async fn a_rollback_fails_loudly_if_the_old_generation_cannot_start() {
    let site = Site::start("pin_for = '1ms'", &[]).await;
    let fleet = &site.fleet;
    fleet.activate(&site.bundle("v2", "")).await;
    is_stopped(fleet, 1).await;
    let broken = format!("{}/broken", site.notes);
    fs::write(&broken, "").unwrap();
    let load = Load::start(&[fleet.serve.listen]);
    let output = fleet.cli.run(&["rollback", CONFIG]).await;
    assert_eq!(output.code, Some(3), "{output:#?}");
    for text in [
        "cannot start on 1 instance",
        "web-1",
        "the old database is gone",
    ] {
        assert!(output.stderr.contains(text), "{output:#?}");
    }
    load.served_by(2, 5).await;
    fs::remove_file(broken).unwrap();
    load.served_by(1, 5).await;
    load.stop_without_failures().await;
}

#[tokio::test]
async fn a_rollback_warns_of_an_instance_that_it_cannot_reach() {
    let fleet = Fleet::start(crate::QUORATE, &["--lease=2s"]).await;
    let app = fleet.python_app("web-1");
    let mut agent = fleet.agent_of("web-1", &[], &app[1..]);
    fleet.activate(&fleet.app_bundle("v1")).await;
    fleet.activate(&fleet.app_bundle("v2")).await;
    agent.process.kill();
    let is_silent = |status: &Value| status["silent"] == 1;
    fleet.status_when("the lease to lapse", is_silent).await;
    let output = fleet.cli.run(&["rollback", CONFIG]).await;
    assert_eq!(output.code, Some(0), "{output:#?}");
    let warning = "has not reached 1 silent instance";
    assert!(output.stderr.contains(warning), "{output:#?}");
}

#[tokio::test]
async fn an_option_keeps_it_running_for_an_instant_rollback() {
    let site = Site::start("pin_for = '1ms'", &["--keep-predecessor"]).await;
    let (fleet, (old, _)) = (&site.fleet, site.noted(1));
    fleet.activate(&site.bundle("v2", "")).await;
    fleet.rollout_is("COMPLETE").await;
    let load = Load::start(&[fleet.serve.listen]);
    load.served_by(2, 100).await;
    fleet.order("rollback").await;
    load.served_by(1, 5).await;
    assert_eq!(site.noted(1).0, old);
    load.stop_without_failures().await;
}
