//! Each check passes on a clean record and fails on one that is wrong in just its way.

use std::time::{Duration, Instant};

use reqwest::{Method, header::HeaderMap};
use serde_json::{Value, json};

use super::{Count::*, *};
use crate::{Exchange, Execution, Reply};

fn releases() -> Releases {
    let release = |marker| Release::of(marker, &[("app.json", marker)]);
    [(1, release("old")), (2, release("new"))].into()
}

fn execution(generation: u64) -> Execution {
    Execution {
        exchange: 7,
        instance: "web-1".into(),
        generation,
        marker: releases()[&generation].marker.clone(),
    }
}

fn traffic_violations(spoil: impl FnOnce(&mut Traffic)) -> Vec<Count> {
    let mut headers = HeaderMap::new();
    headers.insert("x-config-generation", 2.into());
    headers.insert("x-request-id", 99.into());
    let body = serde_json::to_string(&execution(2)).unwrap();
    let mut traffic = Traffic {
        exchanges: vec![Exchange {
            number: 7,
            target: ([127, 0, 0, 1], 1).into(),
            method: Method::POST,
            require: Some(">=2".into()),
            sent: Instant::now(),
            ended: Instant::now() + Duration::from_secs(1),
            reply: Ok(Reply {
                status: 200,
                headers,
                body,
            }),
        }],
        executions: vec![execution(2)],
        log: Some(vec![Logged {
            request_id: "99".into(),
            instance: Some("web-1".into()),
            boot: Some("b1".into()),
            generation: Some(2),
            digest: Some(releases()[&2].digest.clone()),
            code: None,
            attempts: vec![requests::Attempt {
                instance: "web-1".into(),
                generation: 2,
                outcome: "served".into(),
            }],
        }]),
        outages: Vec::new(),
    };
    spoil(&mut traffic);
    let mut tally = Tally::default();
    traffic.check(&releases(), &mut tally);
    tally.violations()
}

fn receipt_violations(spoil: impl FnOnce(&mut Value, &mut History)) -> Vec<Count> {
    let digest = &releases()[&1].digest;
    let status =
        json!({ "generation": 1, "digest": digest, "validator": "v", "state": "HEALTHY_ACKED" });
    let ack = |name| json!({ "instance": name, "boot": format!("boot-{name}"), "status": status });
    let member = |zone| json!({ "zone": zone, "role": "web", "weight": 1 });
    let mut receipt = json!({
        "number": 1, "kind": "promotion", "from": null, "to": 1, "digest": digest,
        "grounds": {
            "membership": { "members": { "a1": member("a"), "a2": member("a"), "b1": member("b") } },
            "acks": [ack("a1"), ack("b1")],
        },
    });
    let (mut history, mut tally) = (History::default(), Tally::default());
    spoil(&mut receipt, &mut history);
    history.check(1, &receipt, &json!("v"), &releases(), &mut tally);
    tally.violations()
}

#[test]
fn the_digest_is_that_of_a_sha256sum_listing() {
    let release = Release::of(
        "",
        &[("sub/items.json", "[]\n"), ("app.toml", "timeout = 3\n")],
    );
    let digest = "sha256:c841b4736e4231f3c624bb73ba9c8568144e77ab7f2b022f68e1441b8dfcb9bf";
    assert_eq!(release.digest, digest);
}

#[test]
fn each_fault_in_a_request_is_counted_as_its_own_kind() {
    let found = |spoil: fn(&mut Traffic)| traffic_violations(spoil);
    assert_eq!(found(|_| {}), []);
    assert_eq!(found(|t| t.executions[0] = execution(1)), [Mixed]);
    assert_eq!(found(|t| t.executions[0].generation = 1), [Mixed]);
    assert_eq!(
        found(|t| t.exchanges[0].require = Some("1".into())),
        [Mixed]
    );
    assert_eq!(found(|t| t.executions.push(execution(2))), [ExecutedTwice]);
    assert_eq!(
        found(|t| t.exchanges[0].reply = Err("reset".into())),
        [Failed]
    );
    assert_eq!(
        found(|t| t.executions[0].instance = "web-2".into()),
        [Mixed]
    );
    assert_eq!(found(|t| t.log = Some(Vec::new())), [Untraced]);
    assert_eq!(
        found(|t| t.log.as_mut().unwrap()[0].generation = Some(1)),
        [Untraced]
    );
}

#[test]
fn only_an_unpinned_get_may_have_a_second_opinion() {
    let found = |method, require: Option<&str>| {
        traffic_violations(|traffic| {
            let exchange = &mut traffic.exchanges[0];
            (exchange.method, exchange.require) = (method, require.map(str::to_owned));
            let attempts = &mut traffic.log.as_mut().unwrap()[0].attempts;
            let mut first = attempts[0].clone();
            first.outcome = "replaced".into();
            attempts.insert(0, first);
        })
    };
    assert_eq!(found(Method::GET, None), []);
    assert_eq!(found(Method::POST, None), [WronglyRepeated]);
    assert_eq!(found(Method::GET, Some("2")), [WronglyRepeated]);
}

#[test]
fn a_header_that_differs_from_the_body_is_a_mixed_request() {
    let found = traffic_violations(|traffic| {
        let reply = traffic.exchanges[0].reply.as_mut().unwrap();
        reply.headers.insert("x-config-generation", 1.into());
    });
    assert_eq!(found, [Mixed]);
}

#[test]
fn an_outage_excuses_a_failure_but_not_a_wrong_execution() {
    let found = traffic_violations(|traffic| {
        let exchange = &mut traffic.exchanges[0];
        exchange.reply = Err("reset".into());
        traffic.outages.push(exchange.sent..exchange.ended);
        traffic.executions[0] = execution(1);
    });
    assert_eq!(found, [Mixed]);
}

#[test]
fn each_fault_in_a_promotion_is_counted_as_its_own_kind() {
    let with = |pointer: &str, value: Value| {
        receipt_violations(|receipt, _| *receipt.pointer_mut(pointer).unwrap() = value)
    };
    assert_eq!(with("/number", json!(1)), []);
    assert_eq!(with("/from", json!(2)), [Rewritten]);
    assert_eq!(
        with("/grounds/acks/0/status/digest", json!("x")),
        [WrongDigest]
    );
    assert_eq!(
        with("/grounds/acks/0/status/validator", json!("x")),
        [WrongDigest]
    );
    assert_eq!(
        with("/grounds/acks/0/boot", json!("boot-b1")),
        [DuplicateIdentity]
    );
    assert_eq!(
        with("/grounds/acks/1/instance", json!("a2")),
        [BelowThreshold]
    );
    assert_eq!(
        receipt_violations(|_, history| history.bury("boot-a1", 0)),
        [DeadBoot]
    );
    assert_eq!(
        receipt_violations(|_, history| history.bury("boot-a1", 1)),
        []
    );
    assert_eq!(
        receipt_violations(|_, history| history.zones = ["c".into()].into()),
        [BelowThreshold]
    );
}

#[test]
fn a_receipt_that_reads_differently_the_second_time_is_counted() {
    let found = receipt_violations(|receipt, history| {
        history.check(1, receipt, &json!("v"), &releases(), &mut Tally::default());
        receipt["kind"] = "rollback".into();
    });
    assert_eq!(found, [Rewritten]);
}
