//! The manifests' pods, run as a kubelet would run them but without containers.
//! `make check-kubernetes` gives the same manifests to an API server.

use std::{fs, net::SocketAddr};

use quorate_bench::{EtcdCluster, Process, Signal, get};
use serde_json::{Value, json};

use super::{
    Host, assert_serves, certificate::Certificate, each, find, read, succeed, text, token, yaml,
};

const ADMIN_TOKEN: &str = "a-token-that-the-operator-chose";

fn workload(path: &str, kind: &str) -> Value {
    find(&yaml(&format!("deploy/kubernetes/{path}")), "/kind", kind)["spec"].clone()
}

struct Pod {
    process: Process,
    container: Value,
    host: Host,
}

impl Pod {
    /// `objects` has the keys of each secret and config map, by its name.
    async fn start(name: &str, workload: &Value, host: Host, objects: &Value) -> Self {
        let spec = &workload["template"]["spec"];
        let fields = json!({ "metadata.name": name, "status.podIP": "127.0.0.1" });
        let prepare = |container: &Value| {
            let image = text(&container["image"]).strip_prefix("quorate:");
            assert!(image.is_none_or(|tag| tag == env!("CARGO_PKG_VERSION")));
            each(&container["volumeMounts"]).for_each(|at| mount(&host, at, spec, objects));
            let variables: Vec<_> = each(&container["env"])
                .map(|variable| (text(&variable["name"]), value(variable, &fields, objects)))
                .collect();
            let expand = |word| {
                variables
                    .iter()
                    .fold(text(word).to_owned(), |word, (name, value)| {
                        word.replace(&format!("$({name})"), value)
                    })
            };
            let words = each(&container["command"]).chain(each(&container["args"]));
            let mut command = host.command(words.map(expand).collect::<Vec<_>>());
            command.envs(
                variables
                    .iter()
                    .map(|(name, value)| (name, host.local(value))),
            );
            command
        };
        for container in each(&spec["initContainers"]) {
            succeed(prepare(container)).await;
        }
        let container = spec["containers"][0].clone();
        let process = Process::spawn(name, prepare(&container));
        Self {
            process,
            container,
            host,
        }
    }

    fn port(&self, name: &str) -> SocketAddr {
        let port = &find(each(&self.container["ports"]), "/name", name)["containerPort"];
        self.host
            .port(serde_json::from_value(port.clone()).unwrap())
    }

    fn probe(&self, name: &str) -> String {
        let get = &self.container[name]["httpGet"];
        let scheme = get["scheme"].as_str().unwrap_or("HTTP");
        format!(
            "{scheme}://{}{}",
            self.port(text(&get["port"])),
            text(&get["path"])
        )
    }

    async fn passes_probes(&self, certificate: &Certificate) {
        for probe in ["livenessProbe", "readinessProbe"] {
            certificate.sees(&self.probe(probe), 200).await;
        }
    }
}

fn value(variable: &Value, fields: &Value, objects: &Value) -> String {
    let source = &variable["valueFrom"];
    let value = match (&source["fieldRef"], &source["secretKeyRef"]) {
        (Value::Null, Value::Null) => &variable["value"],
        (field, Value::Null) => &fields[text(&field["fieldPath"])],
        (_, secret) => &objects[text(&secret["name"])][text(&secret["key"])],
    };
    text(value).to_owned()
}

fn mount(host: &Host, mount: &Value, spec: &Value, objects: &Value) {
    let path = text(&mount["mountPath"]);
    let volume = each(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]);
    let object = volume.and_then(|volume| {
        volume
            .pointer("/secret/secretName")
            .or(volume.pointer("/configMap/name"))
    });
    match (
        object.map(|name| &objects[text(name)]),
        mount["subPath"].as_str(),
    ) {
        (None, _) => fs::create_dir_all(host.path(path)).unwrap(),
        (Some(keys), Some(key)) => drop(host.write(path, text(&keys[key]))),
        (Some(keys), None) => {
            for (key, content) in keys.as_object().unwrap() {
                host.write(&format!("{path}/{key}"), text(content));
            }
        }
    }
}

fn node_objects(certificate: &Certificate) -> Value {
    json!({
        "quorate": { "quorate.toml": read("deploy/kubernetes/one-node/quorate.toml") },
        "quorate-admin": { "token": ADMIN_TOKEN },
        "quorate-tls": certificate.files(),
        "quorate-etcd": certificate.files(),
    })
}

/// Starts the application's pod against one node, and sends it a request through another.
async fn adopt_the_app(certificate: &Certificate, registry: &Pod, router: &Pod) -> Pod {
    let admin = certificate.cli(registry.port("admin"), ADMIN_TOKEN);
    let secret =
        json!({ "token": token(&admin, "instance").await, "ca.crt": certificate.text("ca.crt") });
    let host = Host::new(&[7001, 7002]).swap("quorate.quorate.svc:9080", registry.port("admin"));
    let workload = workload("app/checkout.yaml", "Deployment");
    let app = Pod::start(
        "checkout-a-1",
        &workload,
        host,
        &json!({ "checkout-quorate": secret }),
    )
    .await;
    certificate.sees(&app.probe("readinessProbe"), 503).await;
    assert_serves(&admin, &router.host, 8080).await;
    app.passes_probes(certificate).await;
    app
}

#[tokio::test]
async fn one_node_serves_the_apps_pod_and_goes_unready_before_it_stops_accepting() {
    let certificate = Certificate::make().await;
    let workload = workload("one-node/quorate.yaml", "StatefulSet");
    let host = Host::new(&[8080, 9080]);
    let node = Pod::start("quorate-0", &workload, host, &node_objects(&certificate)).await;
    node.passes_probes(&certificate).await;
    let mut app = adopt_the_app(&certificate, &node, &node).await;

    node.process.signal(Signal::SIGTERM);
    certificate.sees(&node.probe("readinessProbe"), 503).await;
    assert_eq!(get(node.port("http"), "/", &[]).await.status, 200);
    assert!(app.process.terminate().await.success());
}

/// The one node's StatefulSet under the patch for etcd, merged as kustomize merges these fields.
fn patched_for_etcd() -> Value {
    let mut set = workload("one-node/quorate.yaml", "StatefulSet");
    let patch = workload("etcd/nodes.yaml", "StatefulSet");
    for replaced in ["/replicas", "/template/spec/containers/0/args"] {
        *set.pointer_mut(replaced).unwrap() = patch.pointer(replaced).unwrap().clone();
    }
    for joined in [
        "/template/spec/volumes",
        "/template/spec/containers/0/volumeMounts",
    ] {
        let list = set.pointer_mut(joined).unwrap().as_array_mut().unwrap();
        list.extend(each(patch.pointer(joined).unwrap()).cloned());
    }
    set
}

#[tokio::test]
async fn nodes_on_etcd_share_one_registry_and_its_admin_token() {
    let certificate = Certificate::make().await;
    let [ca, cert, key] = ["ca.crt", "tls.crt", "tls.key"].map(|name| certificate.path(name));
    let tls = [
        "--cert-file",
        &cert,
        "--key-file",
        &key,
        "--trusted-ca-file",
        &ca,
    ];
    let etcd = EtcdCluster::start(1, &tls).await;
    let (set, objects) = (patched_for_etcd(), node_objects(&certificate));
    let mut nodes = Vec::new();
    for number in 0..set["replicas"].as_u64().unwrap() {
        let name = format!("quorate-{number}");
        let host = Host::new(&[8080, 9080])
            .swap(
                &format!("{name}.{}.quorate.svc", text(&set["serviceName"])),
                "localhost",
            )
            .swap(
                "etcd://etcd-0.etcd:2379,etcd-1.etcd:2379,etcd-2.etcd:2379",
                etcd.url(),
            );
        nodes.push(Pod::start(&name, &set, host, &objects).await);
    }
    for node in &nodes {
        node.passes_probes(&certificate).await;
    }
    adopt_the_app(&certificate, &nodes[1], &nodes[2]).await;
}
