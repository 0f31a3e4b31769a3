//! Copies quorate's annotations from a Deployment, StatefulSet or DaemonSet to its pod template,
//! so that its controller replaces the pods in its usual way, whenever it was created.

mod first_pod;

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use anyhow::Result;
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::{DaemonSet, Deployment, StatefulSet},
        core::v1::PodTemplateSpec,
    },
};
use kube::{
    Api, Resource,
    api::{PartialObjectMeta, Patch, PatchParams},
    runtime::{events::EventType, watcher},
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::sync::mpsc;

use crate::{
    cluster::Cluster,
    mirror::Mirror,
    names::{Key, MANAGER, is_flaggers},
    pods::{Adoption, Annotations, own_annotations, resource_named_by},
};

const RETRY_AFTER: Duration = Duration::from_secs(5);
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// The workloads that ask to be adopted and cannot be.
#[derive(Default)]
pub struct Workloads {
    /// By kind and workload: the resource that it names, and what it lacks.
    refused: Mutex<BTreeMap<(String, Key), (Key, String)>>,
}

impl Workloads {
    pub fn refusals_of(&self, resource: &Key) -> Vec<String> {
        let refused = self.refused.lock();
        let own = refused.iter().filter(|(_, (named, _))| named == resource);
        own.map(|((kind, key), (_, why))| format!("{kind} {} cannot be adopted: {why}", key.name))
            .collect()
    }
}

/// What decides whether a workload needs another look.
#[derive(Clone, PartialEq)]
struct Summary {
    annotations: Annotations,
    generation: Option<i64>,
}

enum Progress {
    Done,
    /// The workload's own controller has yet to act.
    Waiting,
}

trait Workload:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + 'static
{
    /// Clears what keeps the workload's controller from making pods of the annotated template.
    async fn unblock(&self, _: &Cluster) -> Result<Progress> {
        Ok(Progress::Done)
    }
}

impl Workload for Deployment {}
impl Workload for DaemonSet {}

impl Workload for StatefulSet {
    async fn unblock(&self, cluster: &Cluster) -> Result<Progress> {
        first_pod::replace(cluster, self).await
    }
}

pub async fn follow(cluster: &Cluster) {
    tokio::join!(
        follow_kind::<Deployment>(cluster),
        follow_kind::<StatefulSet>(cluster),
        follow_kind::<DaemonSet>(cluster),
    );
}

async fn follow_kind<K: Workload>(cluster: &Cluster) {
    let (news, mut changed) = mpsc::unbounded_channel();
    // Only workloads that have the annotations, or once had them, are summarized and read.
    let summarize = |workload: PartialObjectMeta<K>| {
        let annotations = own_annotations(&workload.metadata);
        let mut managers = workload.metadata.managed_fields.iter().flatten();
        let was_copied = managers.any(|entry| entry.manager.as_deref() == Some(MANAGER));
        // Flagger's copy of a workload gets its template from the original. It has the original's
        // annotations only until the first promotion, and their loss there is no release.
        let is_ours = was_copied || !annotations.is_empty();
        (is_ours && !is_flaggers(&workload.metadata)).then_some(Summary {
            annotations,
            generation: workload.metadata.generation,
        })
    };
    let mirror = Mirror::default();
    let watch = mirror.follow(
        Api::all(cluster.kube.clone()),
        watcher::Config::default(),
        summarize,
        |key, summary| {
            let place = (K::kind(&()).into_owned(), key.clone());
            if summary.is_some() || cluster.workloads.refused.lock().contains_key(&place) {
                let _ = news.send(key.clone());
            }
        },
    );
    let work = async {
        while let Some(key) = changed.recv().await {
            let pause = match adopt::<K>(cluster, &key).await {
                Ok(Progress::Done) => continue,
                Ok(Progress::Waiting) => LOOK_AGAIN_AFTER,
                Err(error) => {
                    tracing::warn!("cannot adopt {key}: {error:#}");
                    RETRY_AFTER
                }
            };
            let news = news.clone();
            tokio::spawn(async move {
                tokio::time::sleep(pause).await;
                news.send(key)
            });
        }
    };
    tokio::join!(watch, work);
}

async fn adopt<K: Workload>(cluster: &Cluster, key: &Key) -> Result<Progress> {
    let api = Api::<K>::namespaced(cluster.kube.clone(), &key.namespace);
    let place = (K::kind(&()).into_owned(), key.clone());
    let workload = api.get_opt(&key.name).await?;
    if let Some((resource, _)) = cluster.workloads.refused.lock().remove(&place) {
        cluster.wake(&resource);
    }
    let Some(workload) = workload else {
        return Ok(Progress::Done);
    };
    let annotations = own_annotations(workload.meta());
    let template: PodTemplateSpec =
        serde_json::from_value(json!(workload)["spec"]["template"].take())?;
    let spec = template.spec.unwrap_or_default();
    if !annotations.is_empty()
        && let Err(why) = Adoption::read(&annotations, &spec)
    {
        // The template stays as it is, so that the workload can go on replacing its pods.
        let resource = key.sibling(resource_named_by(&annotations).unwrap_or_default());
        let refusal = (resource.clone(), why.clone());
        cluster.workloads.refused.lock().insert(place, refusal);
        cluster.wake(&resource);
        let object = workload.object_ref(&());
        cluster
            .events
            .record(&object, EventType::Warning, "NotAdopted", &why)
            .await;
        return Ok(Progress::Done);
    }
    if annotations == own_annotations(&template.metadata.unwrap_or_default()) {
        return match annotations.is_empty() {
            true => Ok(Progress::Done),
            false => workload.unblock(cluster).await,
        };
    }
    // The API server removes the annotations that this manager applied before and now leaves out.
    // With the uid, it also refuses to create a workload that was deleted meanwhile.
    let mut patch = json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "metadata": { "uid": workload.meta().uid },
    });
    if !annotations.is_empty() {
        patch["spec"]["template"]["metadata"]["annotations"] = json!(annotations);
    }
    let params = PatchParams::apply(MANAGER).force();
    api.patch(&key.name, &params, &Patch::Apply(patch)).await?;
    Ok(Progress::Done)
}
