//! The nginx preset, on real nginx with the shipped `nginx.conf`.

use std::{
    collections::BTreeSet,
    fs,
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    process::Command,
};

use quorate_bench::{Agent, Fleet, Load, MANUAL_PLAN, Process, free_address, get, until};
use tempfile::TempDir;

use super::{Host, ends, open_folder};
use crate::rollouts::findings::Users;

const CONF: &str = include_str!("../../../../deploy/nginx/nginx.conf");

/// Stops the nginx that an agent started, which outlives that agent by design.
struct Nginx {
    upstream: SocketAddr,
    prefix: PathBuf,
    _folder: Option<TempDir>,
}

impl Nginx {
    fn flags(&self) -> [String; 2] {
        [
            format!("--upstream={}", self.upstream),
            format!("--nginx=nginx -e stderr -p {}", self.prefix.display()),
        ]
    }

    fn stop(&self) -> Option<String> {
        let master = fs::read_to_string(self.prefix.join("nginx.pid"))
            .ok()?
            .trim()
            .to_owned();
        // `nginx -T` leaves the file empty.
        master.parse::<u32>().ok()?;
        Command::new("sh")
            .args(["-c", &format!("kill {master}")])
            .status()
            .ok()
            .map(|_| master)
    }

    /// The workers' process ids, which any reload changes.
    async fn workers(&self) -> BTreeSet<String> {
        let master = fs::read_to_string(self.prefix.join("nginx.pid")).unwrap();
        let children = format!("/proc/{0}/task/{0}/children", master.trim());
        let list = || {
            fs::read_to_string(&children)
                .unwrap()
                .split_whitespace()
                .map(str::to_owned)
                .collect::<BTreeSet<_>>()
        };
        until("old workers to exit", async || list().len() == 2).await;
        list()
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        self.stop();
    }
}

/// `/` shows the marker from the config, and `/page` that from a file under the root.
fn site(marker: &str) -> [(&'static str, String); 3] {
    [
        ("nginx.conf", CONF.to_owned()),
        (
            "locations/root.conf",
            format!("location = / {{ return 200 {marker}; }}"),
        ),
        ("html/page", marker.to_owned()),
    ]
}

fn with<'a>(
    site: &'a [(&'static str, String)],
    more: &[(&'a str, &'a str)],
) -> Vec<(&'a str, &'a str)> {
    let kept = site
        .iter()
        .filter(|(path, _)| more.iter().all(|(other, _)| other != path));
    kept.map(|(path, text)| (*path, text.as_str()))
        .chain(more.iter().copied())
        .collect()
}

/// Declared in the order in which they must end.
struct Single {
    agent: Process,
    nginx: Nginx,
    gate: SocketAddr,
    host: Host,
}

impl Single {
    async fn serving() -> Self {
        let (host, gate) = (Host::new().await, free_address());
        let nginx = Nginx {
            upstream: free_address(),
            prefix: host.path("data"),
            _folder: None,
        };
        let [upstream, command] = nginx.flags();
        let agent = host.agent(&[
            &upstream,
            &command,
            "--listen",
            &gate.to_string(),
            "--start-timeout=4s",
        ]);
        host.registry.activate(&with(&site("v1"), &[])).await;
        Self {
            agent,
            nginx,
            gate,
            host,
        }
    }

    async fn body(&self, path: &str) -> String {
        get(self.gate, path, &[]).await.body
    }
}

/// One nginx with its agent for each of `zones`, all on generation 1.
async fn start_in_zones(fleet: &Fleet, zones: &[&str]) -> Vec<(Agent, Nginx)> {
    let start = |(number, zone): (usize, &&str)| -> (Agent, Nginx) {
        let folder = open_folder();
        let (prefix, current) = (
            folder.path().to_owned(),
            format!("--current={}/current", folder.path().display()),
        );
        let nginx = Nginx {
            upstream: free_address(),
            prefix,
            _folder: Some(folder),
        };
        let [upstream, command] = nginx.flags();
        (
            fleet.agent(
                &format!("edge-{number}"),
                zone,
                &[&upstream, &command, &current],
            ),
            nginx,
        )
    };
    let instances: Vec<_> = zones.iter().enumerate().map(start).collect();
    fleet.registered(instances.len()).await;
    fleet.activate(&fleet.bundle(&with(&site("v1"), &[]))).await;
    fleet.acknowledged(1, instances.len()).await;
    instances
}

async fn rolls_out_and_back_under_load(zones: &[&str]) {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let instances = start_in_zones(&fleet, zones).await;
    let load = Load::start(&[fleet.serve.listen]);
    fleet
        .publish(&fleet.bundle(&with(&site("v2"), &[])), MANUAL_PLAN)
        .await;
    load.served_by(2, 2).await;
    fleet.order("advance").await;
    fleet.active(2).await;
    fleet.acknowledged(2, instances.len()).await;
    fleet.order("rollback").await;
    fleet.acknowledged(1, instances.len()).await;
    load.served_by(1, 10).await;
    for exchange in load.stop_without_failures().await {
        let reply = exchange.reply.unwrap();
        assert_eq!(
            reply.body,
            format!("v{}", reply.generation().unwrap()),
            "a mixed request"
        );
    }
}

#[tokio::test]
async fn one_instance_rolls_out_and_back_with_no_failed_or_mixed_request() {
    rolls_out_and_back_under_load(&["a"]).await;
}

#[tokio::test]
async fn two_instances_a_zone_roll_out_and_back_with_no_failed_or_mixed_request() {
    rolls_out_and_back_under_load(&["a", "a", "b", "b", "c", "c"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_root_is_stopped_and_fails_no_request() {
    let fleet = Fleet::start(crate::QUORATE, &[]).await;
    let _instances = start_in_zones(&fleet, &["a", "b", "c"]).await;
    let users = Users::start(fleet.serve.listen, &["/page"]);
    let misplaced = ("locations/page.conf", "location = /page { root htlm; }");
    let plan = "quorum.health_window = '100ms'";
    fleet
        .publish(&fleet.bundle(&with(&site("v2"), &[misplaced])), plan)
        .await;
    let failed = fleet.rollout_is("FAILED").await;
    let reason = failed["rollout"]["reason"].as_str().unwrap();
    assert!(reason.contains("GET /page: 404 for"), "{reason}");
    fleet.acknowledged(1, 3).await;
    assert_eq!(users.failures(), 0);
}

#[tokio::test]
async fn no_old_worker_answers_once_a_generation_is_held() {
    let single = Single::serving().await;
    for generation in 2..7 {
        let marker = format!("v{generation}");
        single
            .host
            .registry
            .assign(&[single.host.registry.store(&with(&site(&marker), &[]))]);
        // New connections at full speed, so that the first one after the switch is among them.
        let mut served = 0;
        for path in ["/", "/page"].iter().cycle().take(100_000) {
            let reply = get(single.gate, path, &[]).await;
            if let Some(held) = reply.generation() {
                assert_eq!(reply.body, format!("v{held}"));
                served += u32::from(held == generation);
            }
            if served == 20 {
                break;
            }
        }
        assert_eq!(served, 20);
    }
}

#[tokio::test]
async fn a_config_on_an_occupied_port_is_never_acknowledged_and_nginx_can_restart() {
    let single = Single::serving().await;
    let registry = &single.host.registry;
    let occupied = TcpListener::bind(free_address()).unwrap();
    let listen = format!("listen {};", occupied.local_addr().unwrap());
    registry.convert(registry.store(&with(&site("v2"), &[("locations/port.conf", &listen)])));
    let failure = registry.rejection(2).await;
    assert!(
        failure.code == "not_proved" && failure.message.contains("kept its old config"),
        "{failure}"
    );
    registry.acknowledged(1).await;
    assert_eq!(
        [single.body("/").await, single.body("/page").await],
        ["v1", "v1"]
    );

    ends(&single.nginx.stop().unwrap()).await;
    registry.trouble("proof_lost").await;
    registry.acknowledged(1).await;
    assert_eq!(single.body("/").await, "v1");
}

#[tokio::test]
async fn workers_whose_master_was_killed_make_way_for_the_next_release() {
    let single = Single::serving().await;
    let workers = single.nginx.workers().await;
    let master = fs::read_to_string(single.nginx.prefix.join("nginx.pid")).unwrap();
    super::exits::signal(master.trim(), nix::sys::signal::Signal::SIGKILL);
    ends(master.trim()).await;
    let registry = &single.host.registry;
    registry.convert(registry.store(&with(&site("v2"), &[])));
    registry.acknowledged(2).await;
    assert_eq!(single.body("/").await, "v2");
    for worker in &workers {
        ends(worker).await;
    }
}

#[tokio::test]
async fn an_upstream_port_that_another_program_holds_is_named_as_the_cause() {
    let (_unrelated, host) = (Single::serving().await, Host::new().await);
    let occupied = TcpListener::bind(free_address()).unwrap();
    let nginx = Nginx {
        upstream: occupied.local_addr().unwrap(),
        prefix: host.path("data"),
        _folder: None,
    };
    let [upstream, command] = nginx.flags();
    let _agent = host.agent(&[&upstream, &command]);
    host.registry
        .assign(&[host.registry.store(&with(&site("v1"), &[]))]);
    let failure = host.registry.rejection(1).await;
    let cause = format!("{} is in use", nginx.upstream);
    assert!(failure.message.starts_with(&cause), "{failure}");
}

#[tokio::test]
async fn the_whole_candidate_tree_is_validated_and_removed_files_vanish() {
    let single = Single::serving().await;
    let (registry, base) = (&single.host.registry, site("v1"));
    let broken = registry
        .rejects(&with(&base, &[("locations/new.conf", "retrun 200;")]))
        .await;
    assert!(
        broken.code == "validate_failed" && broken.message.contains("locations/new.conf:1"),
        "{broken}"
    );
    let unprovable = CONF.replace("include .quorate/proof.conf;", "");
    assert_eq!(
        registry
            .rejects(&with(&base, &[("nginx.conf", &unprovable)]))
            .await
            .code,
        "proof_not_included"
    );

    let extra = [
        ("locations/new.conf", "location = /new { return 200; }"),
        ("html/extra", ""),
    ];
    let statuses = async || {
        [
            get(single.gate, "/new", &[]).await.status,
            get(single.gate, "/extra", &[]).await.status,
        ]
    };
    registry.activate(&with(&base, &extra)).await;
    assert_eq!(statuses().await, [200, 200]);
    registry.assign(&[1]);
    registry.acknowledged(1).await;
    assert_eq!(statuses().await, [404, 404]);
}

#[tokio::test]
async fn a_restarted_agent_adopts_the_running_config_without_a_reload() {
    let mut single = Single::serving().await;
    let workers = single.nginx.workers().await;
    single.agent.kill();
    single.host.registry.forget();
    assert_eq!(get(single.nginx.upstream, "/", &[]).await.body, "v1");
    single.agent.restart();
    single.host.registry.acknowledged(1).await;
    assert_eq!(single.nginx.workers().await, workers);
    assert_eq!(single.body("/").await, "v1");
}

#[tokio::test]
async fn a_restarted_agent_reloads_an_nginx_that_has_loaded_another_include() {
    let mut single = Single::serving().await;
    let workers = single.nginx.workers().await;
    single.agent.kill();
    single.host.registry.forget();
    // This is all that an earlier version of the agent wrote.
    let include = single.host.read("data/current/.quorate/proof.conf").await;
    let server = include.lines().next().unwrap();
    single
        .host
        .write("data/current/.quorate/proof.conf", server);
    single.agent.restart();
    single.host.registry.acknowledged(1).await;
    assert!(single.nginx.workers().await.is_disjoint(&workers));
}

/// Starts nginx from a plain folder, without the proof, and then puts an agent in charge of it.
async fn takes_over_with_one_reload(site_at_proof: bool, has_reload_command: bool) {
    let (host, gate) = (Host::new().await, free_address());
    let nginx = Nginx {
        upstream: free_address(),
        prefix: host.folder.path().to_owned(),
        _folder: None,
    };
    let listen = format!("listen {};", nginx.upstream);
    let conf = CONF
        .replace("include .quorate/listen.conf;", &listen)
        .replace("error.log;", "error.log notice;");
    fs::create_dir_all(host.path("current/html")).unwrap();
    host.write("current/html/page", "v1");
    // As a site does that listens on every address.
    let site = format!(
        "server {{ listen 127.0.0.2:{}; return 200 home; }}",
        nginx.upstream.port()
    );
    let instead = if site_at_proof { &site } else { "" };
    host.write(
        "current/nginx.conf",
        &conf.replace("include .quorate/proof.conf;", instead),
    );
    let start = format!(
        "nginx -e stderr -p {0} -c {0}/current/nginx.conf",
        nginx.prefix.display()
    );
    assert!(
        Command::new("sh")
            .args(["-c", &start])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(get(nginx.upstream, "/page", &[]).await.body, "v1");

    host.write("current/nginx.conf", &conf);
    let ([upstream, command], reload) = (nginx.flags(), format!("--reload={start} -s reload"));
    let listen = format!("--listen={gate}");
    let mut flags = vec![&*upstream, &command, &listen, "--current=current"];
    flags.extend(has_reload_command.then_some(&*reload));
    let _agent = host.agent(&flags);
    host.registry
        .activate(&[("nginx.conf", &conf), ("html/page", "v1")])
        .await;
    assert_eq!(get(gate, "/page", &[]).await.body, "v1");
    assert_eq!(
        host.read("error.log")
            .await
            .matches(": reconfiguring")
            .count(),
        1
    );
}

#[tokio::test]
async fn an_nginx_that_runs_without_the_proof_is_taken_over_with_one_reload() {
    takes_over_with_one_reload(false, true).await;
    takes_over_with_one_reload(false, false).await;
}

#[tokio::test]
async fn a_site_that_answers_at_the_proofs_address_is_taken_over_too() {
    takes_over_with_one_reload(true, false).await;
}

#[tokio::test]
async fn a_worker_that_crashes_is_counted() {
    let single = Single::serving().await;
    let worker = single.nginx.workers().await.pop_first().unwrap();
    let entry = fs::metadata(format!("/proc/{worker}")).unwrap();
    let age = || entry.modified().unwrap().elapsed().unwrap_or_default();
    until("the worker to outlive a helper", async || {
        age().as_secs() >= 2
    })
    .await;
    super::exits::signal(&worker, quorate_bench::Signal::SIGKILL);
    let cause = single.host.exits(1).await.last_exit.unwrap();
    assert!(
        cause.starts_with(&format!("worker {worker} (nginx)")),
        "{cause}"
    );
    assert_eq!(single.body("/").await, "v1");
}
