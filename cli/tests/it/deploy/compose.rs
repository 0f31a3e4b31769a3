//! The Compose file's services, run without containers.

use std::fs;

use quorate_bench::{Cli, Process, until};
use serde_json::Value;

use super::{Host, assert_serves, checkout, each, read, text, token, yaml};
use crate::QUORATE;

fn start(host: &Host, service: &Value) -> Process {
    let build = &service["build"];
    let context = format!("deploy/docker/{}", text(&build["context"]));
    assert!(checkout(&context).join("Cargo.lock").exists());
    let dockerfile = read(&format!("{context}/{}", text(&build["dockerfile"])));
    let (_, stage) = dockerfile
        .split_once(&format!(" AS {}\n", text(&build["target"])))
        .unwrap();
    let entrypoint = stage
        .lines()
        .find_map(|line| line.strip_prefix("ENTRYPOINT "));
    let entrypoint = serde_json::from_str(entrypoint.unwrap()).unwrap();
    let words = each(&entrypoint).chain(each(&service["command"]));
    let mut command = host.command(words.map(|word| text(word).replace("$$", "$")));
    for (name, value) in service["environment"].as_object().into_iter().flatten() {
        command.env(name, host.local(text(value)));
    }
    Process::spawn(text(&service["command"][0]), command)
}

#[tokio::test]
async fn the_compose_services_form_a_fleet() {
    let services = &yaml("deploy/docker/compose.yaml")[0]["services"];
    let server = Host::new(&[8080, 9080]);
    let _serve = start(&server, &services["quorate"]);
    let check = each(&services["quorate"]["healthcheck"]["test"]).skip(1);
    let mut check = server.command(check.map(text));
    until("the health check", async || {
        check.output().unwrap().status.success()
    })
    .await;
    let secret = fs::read_to_string(server.path("/var/lib/quorate/admin.token")).unwrap();
    let url = format!("http://{}", server.port(9080));
    let admin = Cli::new(QUORATE).via(&url).with_token(secret.trim());

    let secret = token(&admin, "instance").await;
    let _instances = ["web-a", "web-b"].map(|name| {
        let host = Host::new(&[7001])
            .swap("quorate:9080", server.port(9080))
            .swap(&format!("{name}:"), "127.0.0.1:")
            .swap("${INSTANCE_TOKEN:-}", &secret);
        (start(&host, &services[name]), host)
    });
    let both = |rows: &Value| each(rows).count() == 2;
    admin
        .read_when("/v1/configs/checkout/instances", "both instances", both)
        .await;
    assert_serves(&admin, &server, 8080).await;
}

#[test]
fn the_image_is_built_by_the_workspaces_rust() {
    let version = env!("CARGO_PKG_RUST_VERSION");
    assert!(read("deploy/docker/Dockerfile").contains(&format!("FROM rust:{version}-")));
}
