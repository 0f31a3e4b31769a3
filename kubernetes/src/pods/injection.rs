//! The JSON patch that puts a pod under the agent. It touches only the fields that it must, so
//! fields that this build does not know pass through.

use k8s_openapi::api::core::v1::{Pod, Probe};
use serde_json::{Value, json};

use super::{
    ADOPTED_LABEL, AUDIENCE, UID_LABEL,
    adoption::{AGENT_PORT, Adoption},
};
use crate::{Settings, names::Key};

/// The name of the init container, and of the volume that it fills.
pub const NAME: &str = "quorate";
const FOLDER: &str = "/.quorate";
const IDENTITY_VOLUME: &str = "quorate-identity";
const IDENTITY_FOLDER: &str = "/.quorate-identity";
/// The agent waits up to 3 s for routers and 20 s for requests before it stops the application.
const DRAIN_SECONDS: i64 = 25;
const PUBLIC_PORT: &str = "--allow-public-port";

pub struct Injection<'a> {
    pub pod: &'a Pod,
    pub adoption: Adoption<'a>,
    pub namespace: &'a str,
    pub settings: &'a Settings,
    /// The authority that signed the certificates of the operator and the registry, in PEM.
    pub authority: &'a str,
}

impl Injection<'_> {
    pub fn patch(&self) -> Vec<Value> {
        let Adoption {
            spec,
            container,
            index,
            ..
        } = self.adoption;
        let mut patch = Vec::new();
        let mut set = |path: &str, value: Value| {
            patch.push(json!({ "op": "add", "path": path, "value": value }));
        };
        let own = |field: &str| format!("/spec/containers/{index}/{field}");

        let mut labels = self.pod.metadata.labels.clone().unwrap_or_default();
        labels.insert(ADOPTED_LABEL.to_owned(), "true".to_owned());
        set("/metadata/labels", json!(labels));
        let grace = spec.termination_grace_period_seconds.unwrap_or(30);
        set(
            "/spec/terminationGracePeriodSeconds",
            json!(grace.saturating_add(DRAIN_SECONDS)),
        );
        set(&own("command"), json!(self.agent()));
        set(&own("args"), json!(self.application()));

        // Until a generation is active there is no application, so the pod's own probes must wait.
        let ready = json!({ "path": "/readyz", "port": AGENT_PORT });
        let startup =
            json!({ "httpGet": ready, "periodSeconds": 1, "failureThreshold": 1_000_000 });
        set(&own("startupProbe"), startup);
        // The gate accepts connections whatever the application's state.
        if container
            .readiness_probe
            .as_ref()
            .is_none_or(|probe| probe.tcp_socket.is_some())
        {
            set(
                &own("readinessProbe"),
                json!({ "httpGet": ready, "periodSeconds": 2 }),
            );
        }

        let token = json!({ "audience": AUDIENCE, "expirationSeconds": 600, "path": "token" });
        let identity = json!({ "sources": [{ "serviceAccountToken": token }] });
        let volumes = vec![
            json!({ "name": NAME, "emptyDir": {} }),
            json!({ "name": IDENTITY_VOLUME, "projected": identity }),
        ];
        let uid = json!({ "fieldRef": { "fieldPath": "metadata.uid" } });
        let uid = json!({ "name": "QUORATE_POD_UID", "valueFrom": uid });
        let mount = json!({ "name": NAME, "mountPath": FOLDER });
        for (path, exists, items) in [
            ("/spec/volumes".to_owned(), spec.volumes.is_some(), volumes),
            // It comes last, since a mesh's own init container must first open the network.
            (
                "/spec/initContainers".to_owned(),
                spec.init_containers.is_some(),
                vec![self.init_container()],
            ),
            (
                own("volumeMounts"),
                container.volume_mounts.is_some(),
                vec![mount],
            ),
            (own("env"), container.env.is_some(), vec![uid]),
        ] {
            if !exists {
                set(&path, json!([]));
            }
            items
                .into_iter()
                .for_each(|item| set(&format!("{path}/-"), item));
        }
        patch
    }

    fn agent(&self) -> Vec<String> {
        let Adoption {
            container,
            resource,
            agent_args,
            ..
        } = &self.adoption;
        let mut words = vec![
            format!("{FOLDER}/quorate"),
            "agent".to_owned(),
            Key::new(self.namespace, resource).config().to_string(),
            format!("--settings={FOLDER}/agent.toml"),
            format!("--url={}", self.settings.registry_url()),
            format!("--registry-ca={FOLDER}/ca.crt"),
            format!("--token-file={FOLDER}/token"),
            format!("--label={UID_LABEL}=$(QUORATE_POD_UID)"),
        ];
        let probes = [
            &container.readiness_probe,
            &container.startup_probe,
            &container.liveness_probe,
        ];
        let health = probes
            .into_iter()
            .flatten()
            .find_map(|probe| self.health_path(probe));
        let derived = [
            ("--health", health),
            (
                "--start-timeout",
                container.startup_probe.as_ref().map(start_timeout),
            ),
            ("--command-timeout", self.stop_timeout()),
            ("--program-artifact", container.image.clone()),
        ];
        let is_stated = |flag| {
            agent_args
                .iter()
                .any(|arg| arg.split('=').next() == Some(flag))
        };
        for (flag, value) in derived {
            let value = value.filter(|_| !is_stated(flag));
            words.extend(value.map(|value| format!("{flag}={value}")));
        }
        // An application in a pod listens on every address, or nothing could have reached it before.
        // That opens nothing new, unless the address is the node's or the gate demands certificates.
        let is_guarded =
            self.adoption.spec.host_network == Some(true) || is_stated("--tls-client-ca");
        let allows = self.adoption.port.is_some() && !is_guarded && !is_stated(PUBLIC_PORT);
        words.extend(allows.then(|| PUBLIC_PORT.to_owned()));
        words.extend(self.adoption.is_library.then(|| "--library".to_owned()));
        words.extend(agent_args.iter().map(|arg| (*arg).to_owned()));
        words.push("--".to_owned());
        words
    }

    /// The container's own command. Kubernetes would fill in one `$(PORT)` for all generations, so
    /// that is left to the agent.
    fn application(&self) -> Vec<String> {
        let container = self.adoption.container;
        let words = container.command.iter().chain(&container.args).flatten();
        let defer = |word: &String| {
            word.replace("$(PORT)", "${PORT}")
                .replace("$(QUORATE_CONFIG_DIR)", "${QUORATE_CONFIG_DIR}")
        };
        words.map(defer).collect()
    }

    /// The path of a probe that the agent can make of each generation in the same way.
    fn health_path(&self, probe: &Probe) -> Option<String> {
        let get = probe.http_get.as_ref()?;
        let is_gate = self.adoption.gate().contains(&get.port);
        let is_plain = get.scheme.as_deref() != Some("HTTPS") && get.http_headers.is_none();
        let path = get.path.as_deref().unwrap_or_default();
        (is_gate && is_plain).then(|| format!("/{}", path.trim_start_matches('/')))
    }

    /// The application keeps the time that it had between SIGTERM and SIGKILL.
    fn stop_timeout(&self) -> Option<String> {
        let grace = self.adoption.spec.termination_grace_period_seconds;
        grace
            .filter(|grace| *grace > 30)
            .map(|grace| format!("{grace}s"))
    }

    fn init_container(&self) -> Value {
        let Adoption {
            spec, container, ..
        } = self.adoption;
        let mut security = json!({
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
            "capabilities": { "drop": ["ALL"] },
            "seccompProfile": { "type": "RuntimeDefault" },
        });
        if spec
            .security_context
            .as_ref()
            .and_then(|pod| pod.run_as_user)
            == Some(0)
        {
            security["runAsUser"] = json!(10001);
        }
        let resources = container.resources.clone().unwrap_or_default();
        json!({
            "name": NAME,
            "image": self.settings.image,
            "command": ["/usr/local/bin/quorate", "kubernetes", "join"],
            "args": [
                format!("--operator=https://{}", self.settings.host_of("operator")),
                format!("--identity={IDENTITY_FOLDER}/token"),
                format!("--folder={FOLDER}"),
            ],
            "env": [{ "name": "QUORATE_AUTHORITY", "value": self.authority }],
            // An init container adds nothing to the pod's needs if it asks for no more than this,
            // and a quota may demand that it asks.
            "resources": { "requests": resources.requests, "limits": resources.limits },
            "securityContext": security,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [
                { "name": NAME, "mountPath": FOLDER },
                { "name": IDENTITY_VOLUME, "mountPath": IDENTITY_FOLDER, "readOnly": true },
            ],
        })
    }
}

/// The time that a startup probe allowed goes to each generation, but no less than the agent's own.
fn start_timeout(probe: &Probe) -> String {
    let number = |field: Option<i32>, default| i64::from(field.unwrap_or(default));
    let tries = number(probe.failure_threshold, 3) * number(probe.period_seconds, 10);
    format!(
        "{}s",
        (number(probe.initial_delay_seconds, 0) + tries).max(60)
    )
}

#[cfg(test)]
mod tests {
    use super::{super::own_annotations, *};

    fn patch_of(pod: Value) -> Vec<Value> {
        let pod: Pod = serde_json::from_value(pod).unwrap();
        let annotations = own_annotations(&pod.metadata);
        let injection = Injection {
            pod: &pod,
            adoption: Adoption::read(&annotations, pod.spec.as_ref().unwrap()).unwrap(),
            namespace: "shop",
            settings: &Settings::default(),
            authority: "",
        };
        injection.patch()
    }

    #[test]
    fn an_application_may_listen_on_every_address_only_where_that_opens_nothing() {
        for (on_host, args, times) in [
            (false, "", 1),
            (false, PUBLIC_PORT, 1),
            (false, "--tls-client-ca=ca.crt", 0),
            (true, "", 0),
        ] {
            let container = json!({ "command": ["web"], "ports": [{ "containerPort": 80 }] });
            let spec = json!({ "containers": [container], "hostNetwork": on_host, "dnsPolicy": "ClusterFirstWithHostNet" });
            let annotations = json!({ "quorate.dev/exec": "cart", "quorate.dev/agent-args": args });
            let patch =
                patch_of(json!({ "metadata": { "annotations": annotations }, "spec": spec }));
            assert_eq!(
                json!(patch).to_string().matches(PUBLIC_PORT).count(),
                times,
                "{args}"
            );
        }
    }

    #[test]
    fn the_containers_own_probes_and_grace_carry_over_to_each_generation() {
        let container = json!({
            "name": "web",
            "command": ["web"],
            "args": ["--port=$(PORT)", "$(OTHER)"],
            "ports": [{ "containerPort": 8080 }],
            "readinessProbe": { "tcpSocket": { "port": 8080 } },
            "startupProbe": { "httpGet": { "port": 8080, "path": "up" }, "failureThreshold": 30 },
        });
        let annotations = json!({ "quorate.dev/exec": "cart", "quorate.dev/container": "web" });
        let spec = json!({ "containers": [{ "name": "proxy" }, container], "terminationGracePeriodSeconds": 90 });
        let pod = json!({ "metadata": { "annotations": annotations }, "spec": spec });
        let patch = patch_of(pod);
        let at = |path: &str| &patch.iter().find(|one| one["path"] == path).unwrap()["value"];
        let command = at("/spec/containers/1/command").as_array().unwrap();
        for word in [
            "shop.cart",
            "--health=/up",
            "--start-timeout=300s",
            "--command-timeout=90s",
        ] {
            assert!(command.contains(&json!(word)), "{command:?}");
        }
        assert_eq!(
            *at("/spec/containers/1/args"),
            json!(["web", "--port=${PORT}", "$(OTHER)"])
        );
        assert_eq!(
            at("/spec/containers/1/readinessProbe")["httpGet"]["path"],
            "/readyz"
        );
        assert_eq!(*at("/spec/terminationGracePeriodSeconds"), 115);
    }
}
