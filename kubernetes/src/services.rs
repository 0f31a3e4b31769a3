//! Finds the Services that lead to a pod's gate past the routers.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::util::intstr::IntOrString};
use kube::ResourceExt;

use crate::{names::is_flaggers, pods::AdoptedPod};

/// What the operator keeps of a Service.
#[derive(Clone, PartialEq)]
pub struct ServiceTargets {
    name: String,
    selector: BTreeMap<String, String>,
    ports: Vec<IntOrString>,
    /// Flagger makes three for each Canary, whether or not anyone calls them.
    is_flaggers: bool,
}

impl ServiceTargets {
    pub fn of(service: Service) -> Self {
        let (name, is_flaggers) = (service.name_any(), is_flaggers(&service.metadata));
        let spec = service.spec.unwrap_or_default();
        let ports = spec.ports.into_iter().flatten();
        Self {
            name,
            selector: spec.selector.unwrap_or_default(),
            ports: ports.filter_map(|port| port.target_port).collect(),
            is_flaggers,
        }
    }

    /// The Service that gives a StatefulSet's pods their names does not count, since it must stay.
    pub fn bypasses_routers(&self, pod: &AdoptedPod) -> bool {
        let mut selector = self.selector.iter();
        !self.selector.is_empty()
            && selector.all(|(label, value)| pod.labels.get(label) == Some(value))
            && self.ports.iter().any(|port| pod.gate.contains(port))
            && pod.subdomain.as_ref() != Some(&self.name)
            && !self.is_flaggers
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn only_a_service_that_reaches_the_gate_and_could_be_moved_is_a_bypass() {
        let pod = AdoptedPod {
            labels: [("app".to_owned(), "cart".to_owned())].into(),
            gate: from_value(json!([8080, "http"])).unwrap(),
            subdomain: Some("peers".to_owned()),
            ..AdoptedPod::default()
        };
        let bypasses = |metadata: &Value, app: &str, target: Value| {
            let ports = json!([{ "port": 80, "targetPort": target }]);
            let spec = json!({ "selector": { "app": app }, "ports": ports });
            let service = from_value(json!({ "metadata": metadata, "spec": spec }));
            ServiceTargets::of(service.unwrap()).bypasses_routers(&pod)
        };
        let plain = json!({ "name": "cart" });
        assert!(bypasses(&plain, "cart", json!(8080)));
        assert!(bypasses(&plain, "cart", json!("http")));
        assert!(!bypasses(&plain, "cart", json!(7002)));
        assert!(!bypasses(&plain, "bank", json!(8080)));
        assert!(!bypasses(&json!({ "name": "peers" }), "cart", json!(8080)));
        let canary = json!({ "apiVersion": "flagger.app/v1beta1", "kind": "Canary" });
        let owned = json!({ "name": "cart", "ownerReferences": [canary] });
        assert!(!bypasses(&owned, "cart", json!(8080)));
    }
}
