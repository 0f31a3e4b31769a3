//! What a node does after its leader's task has panicked. No input is known to cause a panic, so
//! these tests run nodes in this process and hand the leader a decision that does.

use quorate_api::{Client, ClientSettings, Dialer};
use quorate_bench::{EtcdCluster, free_address, until};
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::{Backing, Duty, Node, listen};
use crate::{
    Settings,
    store::{Embedded, EtcdUrl},
};

const SECRET: &str = "a-secret-that-every-node-has";

async fn start(backing: Backing, folder: &TempDir) -> Node {
    let admin_file = folder.path().join("admin.token");
    std::fs::write(&admin_file, SECRET).unwrap();
    let dialer = Dialer::new(&ClientSettings::default()).unwrap();
    let node = Node::start(backing, Settings::default(), admin_file, dialer);
    let node = node.await.unwrap();
    until("the node to answer", async || answers(&node).await).await;
    node
}

async fn start_on(etcd: &EtcdCluster, folder: &TempDir) -> Node {
    let address = free_address();
    let listener = TcpListener::bind(address).await.unwrap();
    let backing = Backing::Etcd {
        settings: Box::new(etcd.url().parse::<EtcdUrl>().unwrap().into()),
        advertise: format!("http://{address}").parse().unwrap(),
    };
    let node = start(backing, folder).await;
    tokio::spawn(listen(listener, None, node.routes(), node.stop.clone()));
    node
}

async fn answers(node: &Node) -> bool {
    let settings = ClientSettings {
        token: SECRET.to_owned(),
        ..node.client_settings()
    };
    Client::new(settings).unwrap().configs().await.is_ok()
}

fn leads(node: &Node) -> bool {
    matches!(**node.state.duty.load(), Duty::Leading(_))
}

/// Makes the leader's task panic, and waits until the node says so.
async fn break_leader(node: &Node) {
    let Duty::Leading(leadership) = &*node.state.duty.load_full() else {
        panic!("the node does not lead");
    };
    let decided = leadership.leader.decide::<()>(|_, _| panic!("a bug"));
    assert!(decided.await.is_err());
    let monitor = node.monitor();
    let names_cause = async || monitor.failure().is_some_and(|it| it.contains("a bug"));
    until("the node to be unhealthy", names_cause).await;
    assert!(!leads(node));
}

async fn recovers(node: &Node) {
    until("the node to answer again", async || answers(node).await).await;
    assert_eq!(node.monitor().failure(), None);
}

#[tokio::test]
async fn a_lone_node_is_unhealthy_after_a_panic_and_then_leads_again() {
    let folder = TempDir::new().unwrap();
    let store = Embedded::open(folder.path()).unwrap();
    let node = start(Backing::Embedded(store), &folder).await;
    break_leader(&node).await;
    recovers(&node).await;
}

#[tokio::test]
async fn a_leader_on_etcd_hands_over_after_a_panic_and_then_follows() {
    let (etcd, folder) = (EtcdCluster::start(1, &[]).await, TempDir::new().unwrap());
    let (first, second) = (
        start_on(&etcd, &folder).await,
        start_on(&etcd, &folder).await,
    );
    break_leader(&first).await;
    until("the other node to lead", async || leads(&second)).await;
    recovers(&first).await;
    assert!(!leads(&first));
}
