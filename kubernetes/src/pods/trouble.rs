//! Reads from a pod's status why it is down.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};

use super::injection::NAME;

/// The reasons for waiting that say nothing of a cause.
const ORDINARY_WAITS: [&str; 3] = ["ContainerCreating", "PodInitializing", "CrashLoopBackOff"];

/// How the application's container died, if it is down and nobody asked for that.
pub fn death(pod: &Pod, application: &str) -> Option<String> {
    let status = pod.status.as_ref()?;
    let mut conditions = status.conditions.iter().flatten();
    let is_stopped = pod.metadata.deletion_timestamp.is_some()
        || conditions.any(|one| one.type_ == "DisruptionTarget" && one.status == "True");
    let mut containers = status.container_statuses.iter().flatten();
    let container = containers.find(|one| one.name == application)?;
    if container.state.as_ref()?.running.is_some() {
        return None;
    }
    let end = last_end(container)?;
    let reason = end.reason.as_deref().unwrap_or("Error");
    (reason == "OOMKilled" || end.exit_code != 0 && !is_stopped)
        .then(|| format!("{reason}, exit code {}", end.exit_code))
}

/// Why quorate's init container or the agent does not come up, and where to read more.
pub fn start_failure(pod: &Pod, application: &str) -> Option<String> {
    let (name, status) = (pod.metadata.name.as_ref()?, pod.status.as_ref()?);
    let containers = status.container_statuses.iter().flatten();
    let own = containers.filter(|one| one.name == application);
    let containers = init_container(pod).into_iter().chain(own);
    containers.filter(|one| !one.ready).find_map(|one| {
        let (container, waiting) = (&one.name, one.state.as_ref()?.waiting.as_ref());
        if let Some(waiting) = waiting
            && let Some(reason) = waiting.reason.as_deref()
            && !ORDINARY_WAITS.contains(&reason)
        {
            return Some(format!(
                "container {container} of pod {name} waits with {reason} for the image {}: see \
                 `kubectl describe pod {name}`",
                one.image
            ));
        }
        let code = last_end(one)?.exit_code;
        (code != 0).then(|| {
            format!(
                "container {container} of pod {name} has exited with code {code}: see \
                 `kubectl logs {name} -c {container} --previous`"
            )
        })
    })
}

/// Since when the init container has been trying to join, in seconds since 1970.
pub fn joining_since(pod: &Pod) -> Option<i64> {
    let running = init_container(pod)?.state.as_ref()?.running.as_ref()?;
    Some(running.started_at.as_ref()?.0.as_second())
}

fn init_container(pod: &Pod) -> Option<&ContainerStatus> {
    let containers = pod.status.as_ref()?.init_container_statuses.as_ref()?;
    containers.iter().find(|one| one.name == NAME)
}

fn last_end(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    let mut states = container.state.iter().chain(&container.last_state);
    states.find_map(|state| state.terminated.as_ref())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod(init: Value, application: Value) -> Pod {
        let status = json!({ "initContainerStatuses": [init], "containerStatuses": [application] });
        from_value(json!({ "metadata": { "name": "cart-1" }, "status": status })).unwrap()
    }

    fn waiting(name: &str, reason: &str) -> Value {
        json!({ "name": name, "image": "q:1", "state": { "waiting": { "reason": reason } } })
    }

    #[test]
    fn a_pod_that_cannot_start_is_told_from_one_that_is_starting() {
        let held = waiting("web", "PodInitializing");
        let running = json!({ "running": { "startedAt": "1970-01-01T00:01:00Z" } });
        let joining = pod(json!({ "name": NAME, "state": running }), held.clone());
        assert_eq!(start_failure(&joining, "web"), None);
        assert_eq!(joining_since(&joining), Some(60));

        let unpulled = pod(waiting(NAME, "ImagePullBackOff"), held);
        let failure = start_failure(&unpulled, "web").unwrap();
        assert!(failure.contains("ImagePullBackOff for the image q:1"));

        let joined = json!({ "name": NAME, "ready": true });
        let mut looping = waiting("web", "CrashLoopBackOff");
        looping["lastState"] = json!({ "terminated": { "exitCode": 2 } });
        let failure = start_failure(&pod(joined.clone(), looping.clone()), "web").unwrap();
        assert!(failure.contains("code 2: see `kubectl logs cart-1 -c web"));
        (looping["state"], looping["ready"]) = (running, json!(true));
        assert_eq!(start_failure(&pod(joined, looping), "web"), None);
    }
}
