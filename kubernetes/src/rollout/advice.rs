//! Checks what a resource needs of its workloads, and names the remedy for each thing missing.
//! None of it stops a rollout: this is the `Adopted` condition.

use k8s_openapi::jiff::Timestamp;
use quorate_policies::protocol::{BlockerCode, Status};

use super::{candidate_of, standing::Standing};
use crate::{cluster::Cluster, names::Key, pods::AdoptedPod, resource::ConfigRolloutSpec};

/// An init container that has run for this long cannot reach something.
const JOIN_SECONDS: i64 = 30;

pub fn check(
    cluster: &Cluster,
    key: &Key,
    spec: &ConfigRolloutSpec,
    status: Option<&Status>,
) -> Standing {
    let refusals = cluster.workloads.refusals_of(key).into_iter();
    let mut faults: Vec<_> = refusals.map(|why| ("WorkloadRefused", why)).collect();
    let pods = cluster.pods_of(key);
    let stuck = pods.iter().find_map(|(key, pod)| why_stuck(&key.name, pod));
    faults.extend(stuck.map(|why| ("PodNotStarting", why)));
    let pods = || pods.iter().map(|(_, pod)| pod);
    if pods().next().is_none() && faults.is_empty() {
        let message = format!(
            "no pod follows this resource: annotate a workload with quorate.dev/exec={}",
            key.name
        );
        faults.push(("NoPods", message));
    }
    if let Some(error) = status.and_then(start_failure) {
        faults.push((
            "ApplicationNotStarting",
            format!(
                "{error:.500}: the application must listen on $PORT, and read its files from \
             $QUORATE_CONFIG_DIR or through the library"
            ),
        ));
    }
    for source in &spec.config_maps {
        if pods().any(|pod| pod.config_maps.contains(&source.name)) {
            faults.push(("ConfigMapMounted", format!(
                "pods also get ConfigMap {} from Kubernetes, past the rollout: remove that volume or \
                 variable, and read $QUORATE_CONFIG_DIR",
                source.name
            )));
        }
    }
    let has_port = pods().any(|pod| !pod.gate.is_empty());
    if has_port && spec.routes.is_empty() {
        faults.push((
            "NoRoute",
            "no router sends these pods requests, so none can be judged: add spec.routes"
                .to_owned(),
        ));
    } else if !has_port && !spec.routes.is_empty() && pods().next().is_some() {
        faults.push((
            "NoPort",
            "the routes lead to pods without a port: declare the container's port in `ports`"
                .to_owned(),
        ));
    }
    let router = cluster.settings.host_of("router");
    let bypasses = cluster.services.select(&key.namespace, |service| {
        pods().any(|pod| service.bypasses_routers(pod))
    });
    for (service, _) in bypasses {
        faults.push(("RouterBypassed", format!(
            "Service {} leads straight to the pods, so its requests take no part in a canary: point it at {router}",
            service.name
        )));
    }
    if status.is_some_and(is_without_traffic) {
        faults.push(("NoTraffic", format!(
            "the candidate has had no request: send traffic through {router}, or set spec.plan.budget.min_requests to 0"
        )));
    }
    match faults.first() {
        None => Standing::ready("Adopted", "its pods run under the agent"),
        Some((reason, _)) => {
            let messages: Vec<_> = faults.iter().map(|(_, message)| message.as_str()).collect();
            Standing::stalled(reason, messages.join("; "))
        }
    }
}

/// Why a pod does not get as far as the registry, which therefore knows nothing of it.
fn why_stuck(name: &str, pod: &AdoptedPod) -> Option<String> {
    let is_overdue = |since: &i64| Timestamp::now().as_second() - since > JOIN_SECONDS;
    let unjoined = pod.joining_since.filter(is_overdue).map(|_| {
        format!("pod {name} cannot reach the operator or the registry: see `kubectl logs {name} -c quorate`")
    });
    let why = pod.start_failure.clone().or(unjoined);
    why.filter(|_| pod.deleted_by.is_none())
}

/// What went wrong on an instance that cannot run the active generation, or the very first one.
fn start_failure(status: &Status) -> Option<&str> {
    let first = status.rollout.iter().filter(|_| status.active.is_none());
    let blocked = first
        .flat_map(|rollout| &rollout.blockers)
        .flat_map(|blocker| &blocker.instances);
    status
        .troubled
        .iter()
        .chain(blocked)
        .find_map(|concern| concern.last_error.as_deref())
}

fn is_without_traffic(status: &Status) -> bool {
    let mut blockers = candidate_of(status)
        .into_iter()
        .flat_map(|rollout| &rollout.blockers);
    blockers.any(|blocker| blocker.code == BlockerCode::SampleTooSmall && blocker.have == 0)
}
