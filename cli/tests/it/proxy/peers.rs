//! Clients and origins that we did not write, each compared direct and proxied.

use std::{fs, net::SocketAddr, path::Path, process::Command};

use quorate_bench::{Process, Puppet, free_address, listening, python, until};
use serde_json::{Value, json};

use super::{Rig, WAYS, Way, curl, raw::Message, run, tls::Authority};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/proxy/peers.py");

fn spawn(function: &str, address: SocketAddr) -> Process {
    let mut command = Command::new(python());
    command.args([SCRIPT, function, &address.to_string()]);
    Process::spawn(function, command)
}

async fn server(function: &str) -> (SocketAddr, Process) {
    let address = free_address();
    let process = spawn(function, address);
    listening(address).await;
    (address, process)
}

/// Starts an nginx that serves `folder` and echoes the stamp, with `server` as further directives.
fn nginx(folder: &Path, server: &str) -> Process {
    let root = folder.display();
    let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {root};"));
    let settings = format!(
        "daemon off; master_process off; pid {root}/pid; error_log stderr; events {{}}
         http {{ access_log off; log_format numbers '$uri $connection'; keepalive_requests 50; {}
           server {{ {server} root {root};
           add_header X-Config-Generation $http_x_config_generation always;
           add_header X-Config-Digest $http_x_config_digest always; }} }}",
        temp_paths.concat()
    );
    fs::write(folder.join("nginx.conf"), settings).unwrap();
    let mut nginx = Command::new("nginx");
    nginx.args(["-e", "stderr", "-p"]).arg(folder);
    nginx.args(["-c", &format!("{root}/nginx.conf")]);
    Process::spawn("nginx", nginx)
}

pub fn client(function: &str, address: SocketAddr) -> String {
    run(&python(), &[SCRIPT, function, &address.to_string()])
}

/// What a client makes of a response, less what differs by design.
fn observe(address: SocketAddr, version: &str, call: &[&str]) -> (Vec<String>, String) {
    let url = format!("http://{address}{}", call[0]);
    let output = curl(&[&[version, "-i", "-H", "Host: shop", &url], &call[1..]].concat());
    let mut rest = &*output;
    let response = loop {
        let (head, body) = rest.split_once("\r\n\r\n").unwrap();
        let response = Message {
            head: head.to_owned(),
            body: body.to_owned(),
        };
        if response.subject() != "100" {
            break response;
        }
        rest = body;
    };
    let names = [
        "content-type",
        "content-encoding",
        "content-range",
        "etag",
        "location",
        "set-cookie",
        "www-authenticate",
    ];
    // A gate marks each `ETag` with its generation.
    let fields = names.map(|name| response.all(name).join("\n").replace("g1:", ""));
    let body = match serde_json::from_str::<Value>(&response.body) {
        Ok(Value::Object(mut mirrored)) => {
            mirrored.remove("headers");
            Value::Object(mirrored).to_string()
        }
        _ => response.body.clone(),
    };
    (
        [&[response.subject().to_owned()], &fields[..]].concat(),
        body,
    )
}

fn assert_alike(origin: SocketAddr, rig: &Rig, calls: &[&[&str]]) {
    for call in calls {
        let direct = observe(origin, "--http1.1", call);
        for version in ["--http1.1", "--http2-prior-knowledge"] {
            assert!(
                observe(rig.address(), version, call) == direct,
                "{version} {call:?}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn curl_sees_the_same_httpbin_direct_and_proxied() {
    let (origin, _process) = server("httpbin_server").await;
    let upload = format!("file=@{SCRIPT}");
    let calls: &[&[&str]] = &[
        &["/get?a=1&a=%20é"],
        &["/post", "-d", "a=1&b=2"],
        &["/post", "-F", &upload],
        &["/put", "-T", SCRIPT],
        &["/patch", "-X", "PATCH", "--json", "[1]"],
        &["/delete", "-X", "DELETE"],
        &["/html", "-I"],
        &["/gzip", "--compressed"],
        &["/stream-bytes/100000?seed=1&chunk_size=777"],
        &["/range/1000", "-r", "10-19"],
        &["/drip?numbytes=3&duration=0"],
        &["/cookies/set?a=1&b=2"],
        &["/cookies", "-b", "a=1; b=2"],
        &["/basic-auth/user/pass"],
        &["/basic-auth/user/pass", "-u", "user:pass"],
        &["/etag/x", "-H", "If-None-Match: *"],
        &["/status/204"],
        &["/status/421"],
        &["/status/503"],
    ];
    for way in WAYS {
        assert_alike(origin, &Rig::start(way, origin).await, calls);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn curl_and_h2load_get_from_nginx_what_it_serves_over_either_protocol() {
    let (folder, http1, http2) = (tempfile::tempdir().unwrap(), free_address(), free_address());
    let numbers: String = (0..150_000).map(|number| format!("{number}\n")).collect();
    fs::write(folder.path().join("large"), numbers).unwrap();
    fs::write(folder.path().join("small"), "0123456789").unwrap();
    let _nginx = nginx(
        folder.path(),
        &format!("listen {http1}; listen {http2} http2; gzip on; gzip_types *; gzip_proxied any;"),
    );
    listening(http2).await;
    let calls: &[&[&str]] = &[
        &["/large"],
        &["/large", "--compressed"],
        &["/large", "-r", "5-99999"],
        &["/small", "-I"],
        &["/absent"],
    ];
    for way in WAYS {
        for origin in [http1.to_string(), format!("h2c://{http2}")] {
            let rig = Rig::start(way, origin).await;
            assert_alike(http1, &rig, calls);
            // nginx ends each connection after 50 requests, which must fail none.
            for protocol in ["--h1", "-m16"] {
                let url = format!("http://{}/small", rig.address());
                let report = run("h2load", &["-n400", "-c4", protocol, &url]);
                assert!(
                    report.contains("400 2xx") && report.contains("(4000) data"),
                    "{report}"
                );
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_websocket_conversation_is_the_same_direct_and_proxied() {
    let (origin, _process) = server("websocket_server").await;
    let direct = client("websocket_client", origin);
    assert_eq!(
        direct,
        "chat True\nTrue\nTrue\nTrue\n4000 (private use) as asked\n"
    );
    for way in WAYS {
        let rig = Rig::start(way, origin).await;
        assert_eq!(client("websocket_client", rig.address()), direct);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn all_four_grpc_call_shapes_and_their_trailers_are_the_same_direct_and_proxied() {
    let ((origin, _process), authority) = (server("grpc_server").await, Authority::new());
    let direct = client("grpc_client", origin);
    assert!(
        direct.contains("INTERNAL näh") && direct.matches("x-sum").count() == 2,
        "{direct}"
    );
    let (pair, ca) = (
        authority.issue("host", "127.0.0.1"),
        authority.path("ca.pem"),
    );
    let gate_tls = [
        "--tls-cert",
        &authority.path("host.pem"),
        "--tls-key",
        &authority.path("host.key"),
    ];
    for (way, gate_flags) in [
        (Way::Router, &[][..]),
        (Way::RouterAndGate, &[]),
        (Way::RouterAndGate, &gate_tls),
    ] {
        let secure = free_address().to_string();
        let settings = format!(
            "instance_tls.ca = '{ca}'\ntls = {{ listen = '{secure}', certificates = [{pair}] }}"
        );
        let rig = Rig::with_gate(way, origin, &settings, "wait = '0s'", gate_flags).await;
        assert_eq!(client("grpc_client", rig.address()), direct);
        assert_eq!(
            run(&python(), &[SCRIPT, "grpc_client", &secure, &ca]),
            direct
        );
        assert_eq!(
            client("grpc_refused", rig.address()),
            "StatusCode.INVALID_ARGUMENT malformed_requirement\nStatusCode.UNAVAILABLE generation_unknown\n"
        );
        let errors = rig.total("quorate_attempt_errors_total").await;
        assert_eq!(
            errors,
            Some(2.0),
            "an error in the trailers counts against the generation"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grpc_stream_survives_a_table_update_and_ends_at_the_drain_deadline() {
    let (origin, _process) = server("grpc_server").await;
    for way in WAYS {
        let mut rig = Rig::with(way, origin, "drain = '300ms'", "").await;
        let stream = spawn("grpc_until_cut", rig.address());
        stream.says("alive").await;
        let _second = Puppet::start(&rig.fleet.cli, "web-2", json!({ "address": origin }));
        rig.fleet.acknowledged(1, 2).await;
        rig.fleet.active(1).await;
        let heard = || stream.stdout().matches("alive").count();
        let before = heard();
        until("more messages", async || heard() > before + 1).await;
        assert!(rig.fleet.serve.process.terminate().await.success());
        stream.says("cut").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_requests_to_an_http_2_instance_shares_one_new_connection() {
    let (folder, origin) = (tempfile::tempdir().unwrap(), free_address());
    let _nginx = nginx(
        folder.path(),
        &format!("listen {origin} http2; access_log connections numbers; return 200;"),
    );
    listening(origin).await;
    let rig = Rig::start(Way::Router, format!("h2c://{origin}")).await;
    let url = format!("http://{}/burst", rig.address());
    let report = run("h2load", &["-n32", "-m32", &url]);
    assert!(report.contains("32 2xx"), "{report}");
    let burst = || {
        let log = fs::read_to_string(folder.path().join("connections")).unwrap();
        let numbers = log.lines().filter_map(|line| line.strip_prefix("/burst "));
        numbers.map(str::to_owned).collect::<Vec<_>>()
    };
    until("nginx to log the burst", async || burst().len() == 32).await;
    let mut connections = burst();
    connections.dedup();
    assert_eq!(connections.len(), 1, "{connections:?}");
}
