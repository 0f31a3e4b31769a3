//! The life of an adopted pod. The webhook puts it under the agent, its init container trades the
//! service account's token for one of the registry's, and the operator sees it off when it is gone.

mod admission;
mod adoption;
mod departure;
mod injection;
mod joining;
mod trouble;
mod webhook;

use std::collections::BTreeMap;

pub use admission::admit;
pub use adoption::{Adoption, Annotations, own_annotations, resource_named_by};
pub use departure::{Departures, see_off};
pub use joining::join;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::util::intstr::IntOrString};
pub use webhook::{Authority, review};

/// The webhook gives this label to the pods that it adopts, so that the operator watches no others.
pub const ADOPTED_LABEL: &str = "quorate.dev/adopted";
/// The instance's label that holds its pod's uid. A StatefulSet's pods share their names.
const UID_LABEL: &str = "pod";
/// Service account tokens for this audience are of no use at the API server.
const AUDIENCE: &str = "quorate.dev";

/// What the operator keeps of an adopted pod.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AdoptedPod {
    pub uid: String,
    /// The name of the `ConfigRollout` that it follows.
    pub resource: String,
    pub labels: BTreeMap<String, String>,
    /// In seconds since 1970.
    pub created_at: Option<i64>,
    /// The number and the name of the gate's port. A worker has neither.
    pub gate: Vec<IntOrString>,
    /// The Service that gives it a name of its own in DNS.
    pub subdomain: Option<String>,
    /// The ConfigMaps that its application also gets from Kubernetes, as files or variables.
    pub config_maps: Vec<String>,
    /// When its grace period ends, in seconds since 1970, if it has been deleted.
    pub deleted_by: Option<i64>,
    pub has_ended: bool,
    /// How its application's container died, if it is down and nobody asked for that.
    pub death: Option<String>,
    /// Why its init container or its agent does not come up.
    pub start_failure: Option<String>,
    /// Since when its init container has been trying to join, in seconds since 1970.
    pub joining_since: Option<i64>,
}

impl AdoptedPod {
    pub fn of(pod: &Pod) -> Self {
        let annotations = own_annotations(&pod.metadata);
        let (spec, status) = (pod.spec.clone().unwrap_or_default(), pod.status.as_ref());
        let phase = status.and_then(|status| status.phase.as_deref());
        let deletion = pod.metadata.deletion_timestamp.as_ref();
        let adoption = Adoption::read(&annotations, &spec).ok();
        let adoption = adoption.as_ref();
        let application = adoption.map(|adoption| adoption.container.name.as_str());
        Self {
            uid: pod.metadata.uid.clone().unwrap_or_default(),
            resource: resource_named_by(&annotations)
                .unwrap_or_default()
                .to_owned(),
            labels: pod.metadata.labels.clone().unwrap_or_default(),
            created_at: pod
                .metadata
                .creation_timestamp
                .as_ref()
                .map(|time| time.0.as_second()),
            gate: adoption.map(Adoption::gate).unwrap_or_default(),
            subdomain: spec.subdomain.clone(),
            config_maps: adoption.map(Adoption::config_maps).unwrap_or_default(),
            deleted_by: deletion.map(|time| time.0.as_second()),
            has_ended: matches!(phase, Some("Succeeded" | "Failed")),
            death: application.and_then(|name| trouble::death(pod, name)),
            start_failure: application.and_then(|name| trouble::start_failure(pod, name)),
            joining_since: trouble::joining_since(pod),
        }
    }

    /// Whether it has ended, or should have. A pod on a lost node stays listed until that returns.
    fn is_gone(&self) -> bool {
        let now = k8s_openapi::jiff::Timestamp::now().as_second();
        self.has_ended || self.deleted_by.is_some_and(|deadline| deadline < now)
    }
}
