//! Routes, from the resources to the routers. The operator writes those that it grants to one
//! ConfigMap, which routers watch. That is also the record of who holds each host.

mod claims;
mod following;
mod hosts;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
pub use following::follow_routes;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::claims::Grant;
use crate::{cluster::Cluster, names::Key, resource::Route};

const FILE: &str = "routes.json";
/// How soon a ConfigMap that someone deleted is written again.
const REVIEW_EVERY: Duration = Duration::from_secs(10);
/// Changes that come together are reviewed together.
const REVIEW_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Routing {
    due: Notify,
    /// The routes that each resource had when they were last reviewed, and the refusals among them.
    reviewed: Mutex<BTreeMap<Key, Review>>,
}

#[derive(PartialEq)]
struct Review {
    routes: Vec<Route>,
    refusals: Vec<String>,
}

impl Routing {
    pub fn review(&self) {
        self.due.notify_one();
    }

    /// Why any of these routes was refused, or `None` until the review that this then asks for.
    /// A review goes through every resource, so nothing but a change of routes should cause one.
    pub fn refusals_of(&self, resource: &Key, routes: &[Route]) -> Option<Vec<String>> {
        let reviewed = self.reviewed.lock();
        let review = reviewed
            .get(resource)
            .filter(|review| review.routes == routes);
        if review.is_none() {
            self.review();
        }
        review.map(|review| review.refusals.clone())
    }
}

pub async fn keep(cluster: &Cluster) {
    cluster.listed().await;
    let mut granted = Vec::new();
    loop {
        if let Err(error) = review(cluster, &mut granted).await {
            tracing::warn!("cannot write the routes: {error:#}");
            tokio::time::sleep(REVIEW_PAUSE * 10).await;
            continue;
        }
        tokio::time::sleep(REVIEW_PAUSE).await;
        let _ = tokio::time::timeout(REVIEW_EVERY, cluster.routing.due.notified()).await;
    }
}

/// `granted` is what the last review wrote, which stands in for a ConfigMap that has been deleted.
async fn review(cluster: &Cluster, granted: &mut Vec<Grant>) -> Result<()> {
    let api = Api::<ConfigMap>::namespaced(cluster.kube.clone(), &cluster.settings.namespace);
    let name = cluster.settings.name_of("routes");
    let found = api.get_opt(&name).await?;
    if let Some(text) = found.as_ref().and_then(text_of) {
        let parsed = serde_json::from_str(text);
        *granted = parsed.with_context(|| format!("the ConfigMap {name} is damaged: delete it"))?;
    }
    let mut resources = Vec::from_iter(cluster.resources.all());
    resources.sort_by_key(|(_, resource)| resource.metadata.creation_timestamp.clone());
    let wanted = resources
        .iter()
        .map(|(key, resource)| (key, &resource.spec.routes[..]));
    let wanted: Vec<_> = wanted.collect();
    let has_pods = |key: &Key| !cluster.pods_of(key).is_empty();
    let (grants, mut refusals) = claims::settle(granted, &wanted, has_pods);

    let text = serde_json::to_string(&grants)?;
    if found.as_ref().and_then(text_of) != Some(&text) {
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            ..ObjectMeta::default()
        };
        let map = ConfigMap {
            metadata: found
                .as_ref()
                .map_or(metadata, |found| found.metadata.clone()),
            data: Some([(FILE.to_owned(), text)].into()),
            ..ConfigMap::default()
        };
        match found {
            Some(_) => api.replace(&name, &PostParams::default(), &map).await?,
            None => api.create(&PostParams::default(), &map).await?,
        };
    }
    *granted = grants;

    let mut reviewed = cluster.routing.reviewed.lock();
    let before = std::mem::take(&mut *reviewed);
    for (key, routes) in wanted {
        let review = Review {
            routes: routes.to_vec(),
            refusals: refusals.remove(key).unwrap_or_default(),
        };
        if before.get(key) != Some(&review) {
            cluster.wake(key);
        }
        reviewed.insert(key.clone(), review);
    }
    Ok(())
}

fn text_of(map: &ConfigMap) -> Option<&String> {
    map.data.as_ref()?.get(FILE)
}
