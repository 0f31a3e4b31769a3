//! Calls that stall or get lost: a request's body, a heartbeat, and the commit of a token.

use std::time::Duration;

use quorate_api::Credential;
use quorate_bench::{
    CONFIG, Cli, EtcdCluster, Fault, FaultProxy, Fleet, Node, etcd_url, eventually, fetch, until,
};
use quorate_policies::values::Digest;
use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::holder;
use crate::QUORATE;

#[tokio::test]
async fn a_body_that_stalls_is_answered_with_408_and_its_connection_closed() {
    let fleet = Fleet::start(QUORATE, &[]).await;
    let stall = async |method: &str, path: String| {
        let mut stream = TcpStream::connect(fleet.serve.admin).await.unwrap();
        let request = format!(
            "{method} /v1/configs/{CONFIG}/{path} HTTP/1.1\r\nHost: registry\r\n\
             Authorization: Bearer {}\r\nContent-Length: 100\r\n\r\n{{",
            fleet.cli.token
        );
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        let closed = timeout(Duration::from_secs(60), stream.read_to_string(&mut answer));
        closed.await.unwrap().unwrap();
        let is_timeout = answer.starts_with("HTTP/1.1 408") && answer.contains("timed_out");
        assert!(is_timeout, "{path}: {answer}");
    };
    tokio::join!(
        stall("PUT", "instances/web-1".to_owned()),
        stall("POST", "releases".to_owned()),
        stall("PUT", format!("files/{}", Digest::of(b""))),
        stall("GET", "releases/1".to_owned()),
    );
}

/// This runs at the default lease, since the margin is a tenth of it and a loaded machine needs that.
#[tokio::test]
async fn one_lost_heartbeat_does_not_cost_an_instance_its_lease() {
    let mut fleet = Fleet::start(QUORATE, &[]).await;
    let link = FaultProxy::start(fleet.serve.admin).await;
    let direct = fleet.cli.clone();
    fleet.cli = direct.via(&link.url());
    let _agent = fleet.python_agent("web-1", "a", &[]);
    fleet.cli = direct;
    fleet.registered(1).await;

    // The call that is being held gets its answer, and the next one never reaches the registry.
    // The second fault only serves to show that heartbeats have resumed.
    let held = "\"wait\":true";
    for fault in [Fault::LoseNext(held), Fault::MuteNext(held)] {
        link.inject(fault);
        until("the next heartbeat", async || {
            let view = fleet
                .cli
                .api(Method::GET, "/v1/configs/checkout/census/web-1");
            assert_eq!(fetch(view).await.unwrap().json()["live"], true);
            link.fault().is_none()
        })
        .await;
    }
}

#[tokio::test]
async fn a_token_change_whose_commit_goes_unanswered_ends_the_same_in_memory_and_in_the_store() {
    let etcd = EtcdCluster::start(1, &[]).await;
    let link = FaultProxy::start(etcd.members[0].address).await;
    let store = etcd_url([link.address]);
    let cli = Cli::new(QUORATE);
    let node = Node::start(&cli, &["serve", "--route", CONFIG, "--store", &store]).await;
    let admin = cli.via(&node.url()).with_token(&node.admin_token());
    let status = async |cli: &Cli| {
        let caller = fetch(cli.api(Method::GET, "/v1/caller"));
        caller.await.unwrap().status
    };

    // etcd applies the revocation, and the leader does not hear so.
    let reader = holder(&admin, "leaked", "reader", &[]).await;
    link.inject(Fault::MuteNext("tokens/leaked"));
    let revoked = fetch(admin.api(Method::DELETE, "/v1/tokens/leaked")).await;
    assert_eq!(revoked.unwrap().status, 503);
    until("the revocation to hold", async || {
        status(&reader).await == 401
    })
    .await;

    // The same for a creation, which a later revocation must find.
    link.inject(Fault::MuteNext("tokens/unsure"));
    let grant = json!({ "credential": Credential::of("secret"), "role": "reader" });
    let created = fetch(admin.api(Method::PUT, "/v1/tokens/unsure").json(&grant)).await;
    assert_eq!(created.unwrap().status, 503);
    let revoked = eventually("an answer to the revocation", async || {
        let reply = fetch(admin.api(Method::DELETE, "/v1/tokens/unsure")).await;
        let reply = reply.unwrap();
        if reply.status == 503 {
            Err(reply)
        } else {
            Ok(reply.status)
        }
    });
    assert_eq!(revoked.await, 204);
    assert_eq!(status(&admin.with_token("secret")).await, 401);
}
