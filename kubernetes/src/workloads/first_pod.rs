//! Frees a new StatefulSet whose first pod was made before the annotations reached its template.
//!
//! Without the agent that pod has no config, so it may never be ready, and a StatefulSet replaces
//! no pod until all are. Deployments and DaemonSets replace such pods by themselves.

use anyhow::Result;
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Preconditions},
    runtime::events::EventType,
};

use super::Progress;
use crate::{cluster::Cluster, pods::ADOPTED_LABEL};

pub async fn replace(cluster: &Cluster, set: &StatefulSet) -> Result<Progress> {
    let Some(name) = only_pod(set) else {
        return Ok(Progress::Done);
    };
    // Until its controller has seen the new template, it may still make a pod from the old one.
    if set.status.as_ref().and_then(|it| it.observed_generation) < set.metadata.generation {
        return Ok(Progress::Waiting);
    }
    let pods = Api::<Pod>::namespaced(cluster.kube.clone(), &set.namespace().unwrap_or_default());
    let is_in_the_way = |pod: &Pod| {
        let mut owners = pod.owner_references().iter();
        owners.any(|owner| Some(&owner.uid) == set.metadata.uid.as_ref())
            && !pod.labels().contains_key(ADOPTED_LABEL)
            && pod.metadata.deletion_timestamp.is_none()
    };
    if let Some(pod) = pods.get_opt(&name).await?.filter(is_in_the_way) {
        let this_one = DeleteParams::default().preconditions(Preconditions {
            uid: pod.uid(),
            resource_version: None,
        });
        pods.delete(&name, &this_one).await?;
        let note = format!("deleted pod {name}, which was not ready and had no agent");
        let object = set.object_ref(&());
        let event = cluster
            .events
            .record(&object, EventType::Normal, "Replaced", &note);
        event.await;
    }
    Ok(Progress::Done)
}

/// The name of the set's first pod, if it has no other, none is ready, and its strategy would
/// replace that pod once it was.
fn only_pod(set: &StatefulSet) -> Option<String> {
    let (spec, status) = (set.spec.as_ref()?, set.status.clone().unwrap_or_default());
    let strategy = spec.update_strategy.as_ref()?;
    let partition = strategy.rolling_update.as_ref().and_then(|it| it.partition);
    let rolls = strategy.type_.as_deref() == Some("RollingUpdate") && partition.unwrap_or(0) == 0;
    let first = spec.ordinals.as_ref().and_then(|it| it.start).unwrap_or(0);
    (rolls && status.replicas <= 1 && status.ready_replicas.unwrap_or(0) == 0)
        .then(|| format!("{}-{first}", set.name_any()))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn no_pod_is_taken_from_a_set_that_serves_or_whose_owner_holds_updates_back() {
        let rolling = json!({ "type": "RollingUpdate" });
        let held = json!({ "type": "RollingUpdate", "rollingUpdate": { "partition": 1 } });
        for (strategy, replicas, ready, expected) in [
            (&rolling, 1, 0, Some("db-0")),
            (&rolling, 1, 1, None),
            (&rolling, 3, 0, None),
            (&held, 1, 0, None),
            (&json!({ "type": "OnDelete" }), 1, 0, None),
        ] {
            let status = json!({ "replicas": replicas, "readyReplicas": ready });
            let spec = json!({ "updateStrategy": strategy });
            let set = json!({ "metadata": { "name": "db" }, "spec": spec, "status": status });
            assert_eq!(only_pod(&from_value(set).unwrap()).as_deref(), expected);
        }
    }
}
