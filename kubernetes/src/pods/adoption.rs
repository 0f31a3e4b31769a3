//! Reads a pod's annotations, and checks that it has what the agent needs.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Container, PodSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::api::ObjectMeta;

const EXEC: &str = "quorate.dev/exec";
const LIBRARY: &str = "quorate.dev/library";
const CONTAINER: &str = "quorate.dev/container";
const AGENT_ARGS: &str = "quorate.dev/agent-args";

/// The port of the agent's probes and metrics.
pub const AGENT_PORT: i32 = 7002;

pub type Annotations = BTreeMap<String, String>;

pub fn own_annotations(metadata: &ObjectMeta) -> Annotations {
    let mut annotations = metadata.annotations.clone().unwrap_or_default();
    annotations.retain(|key, _| key.starts_with("quorate.dev/"));
    annotations
}

pub fn resource_named_by(annotations: &Annotations) -> Option<&str> {
    let name = annotations.get(EXEC).or(annotations.get(LIBRARY));
    name.map(String::as_str)
}

/// How a pod is to run under the agent.
pub struct Adoption<'a> {
    /// The name of the `ConfigRollout`.
    pub resource: &'a str,
    pub is_library: bool,
    pub spec: &'a PodSpec,
    pub container: &'a Container,
    /// The container's place in the pod.
    pub index: usize,
    /// The container's first TCP port, which the gate takes over. A worker has none.
    pub port: Option<u16>,
    pub agent_args: Vec<&'a str>,
}

impl<'a> Adoption<'a> {
    /// Fails with everything that is missing, each with its remedy.
    pub fn read(annotations: &'a Annotations, spec: &'a PodSpec) -> Result<Self, String> {
        let mut faults = Vec::new();
        let known = [EXEC, LIBRARY, CONTAINER, AGENT_ARGS];
        for key in annotations
            .keys()
            .filter(|key| !known.contains(&key.as_str()))
        {
            faults.push(format!(
                "{key} is unknown: the annotations are {}",
                known.join(", ")
            ));
        }
        let resource = resource_named_by(annotations).unwrap_or_default();
        let in_name = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-');
        if annotations.contains_key(EXEC) == annotations.contains_key(LIBRARY) {
            faults.push(format!("set exactly one of {EXEC} and {LIBRARY}"));
        } else if !(1..=253).contains(&resource.len()) || !resource.bytes().all(in_name) {
            faults.push(format!(
                "{resource:.80?} is no name: name a ConfigRollout of this namespace"
            ));
        }
        let wanted = annotations.get(CONTAINER);
        let mut containers = spec.containers.iter().enumerate();
        let found = containers.find(|(_, one)| wanted.is_none_or(|name| one.name == *name));
        let Some((index, container)) = found else {
            faults.push(format!(
                "{CONTAINER} names no container of the pod: correct it"
            ));
            return Err(faults.join("; "));
        };
        if container.command.as_ref().is_none_or(Vec::is_empty) {
            faults.push(format!(
                "container {} has no `command`, and the agent cannot see its image's: copy the \
                 image's ENTRYPOINT and CMD into `command` and `args`",
                container.name
            ));
        }
        let mut ports = spec
            .containers
            .iter()
            .flat_map(|one| one.ports.iter().flatten());
        if ports.any(|port| port.container_port == AGENT_PORT) {
            faults.push(format!(
                "port {AGENT_PORT} is the agent's: give the application another"
            ));
        }
        let asks_the_nodes_dns = match spec.dns_policy.as_deref() {
            Some("Default") => true,
            None | Some("ClusterFirst") => spec.host_network == Some(true),
            _ => false,
        };
        if asks_the_nodes_dns {
            faults.push(
                "the pod asks its node's DNS, which does not know quorate's Services: set \
                 `dnsPolicy` to ClusterFirstWithHostNet"
                    .to_owned(),
            );
        }
        let mut ports = container.ports.iter().flatten();
        let port = ports.find(|port| port.protocol.as_deref().is_none_or(|it| it == "TCP"));
        let agent_args = annotations
            .get(AGENT_ARGS)
            .map(|args| args.split_whitespace());
        let adoption = Self {
            resource,
            is_library: annotations.contains_key(LIBRARY),
            spec,
            container,
            index,
            port: port.and_then(|port| port.container_port.try_into().ok()),
            agent_args: agent_args.into_iter().flatten().collect(),
        };
        faults
            .is_empty()
            .then_some(adoption)
            .ok_or_else(|| faults.join("; "))
    }

    /// What a probe or a Service may call the gate's port: its number, and its name.
    pub fn gate(&self) -> Vec<IntOrString> {
        let Some(number) = self.port.map(i32::from) else {
            return Vec::new();
        };
        let ports = self.container.ports.iter().flatten();
        let same = ports.filter(|port| port.container_port == number);
        let names = same.filter_map(|port| port.name.clone().map(IntOrString::String));
        names.chain([IntOrString::Int(number)]).collect()
    }

    /// The ConfigMaps that the container mounts or takes variables from.
    pub fn config_maps(&self) -> Vec<String> {
        let container = self.container;
        let mounts = || container.volume_mounts.iter().flatten();
        let volumes = self.spec.volumes.iter().flatten();
        let mounted = volumes.filter(|volume| mounts().any(|mount| mount.name == volume.name));
        let files = mounted.filter_map(|volume| Some(&volume.config_map.as_ref()?.name));
        let whole = container.env_from.iter().flatten();
        let whole = whole.filter_map(|source| Some(&source.config_map_ref.as_ref()?.name));
        let single = container.env.iter().flatten();
        let single = single.filter_map(|variable| {
            Some(
                &variable
                    .value_from
                    .as_ref()?
                    .config_map_key_ref
                    .as_ref()?
                    .name,
            )
        });
        files.chain(whole).chain(single).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_fault_is_named_at_once() {
        let annotations =
            from_value(json!({ EXEC: "shop/cart", "quorate.dev/mode": "x" })).unwrap();
        let container = json!({ "name": "web", "ports": [{ "containerPort": 7002 }] });
        let spec = from_value(json!({ "containers": [container], "hostNetwork": true })).unwrap();
        let faults = Adoption::read(&annotations, &spec).err().unwrap();
        for part in [
            "quorate.dev/mode is unknown",
            "is no name",
            "has no `command`",
            "port 7002",
            "ClusterFirstWithHostNet",
        ] {
            assert!(faults.contains(part), "{faults}");
        }
    }
}
