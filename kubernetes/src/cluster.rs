//! What the operator's tasks share: the clients, the mirrors of the cluster, and the means to
//! wake one another.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, api::PartialObjectMeta, runtime::watcher};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, mpsc};

use crate::{
    Settings,
    events::Events,
    mirror::Mirror,
    names::Key,
    pods::{ADOPTED_LABEL, AdoptedPod, Departures},
    resource::ConfigRollout,
    rollout,
    routes::Routing,
    services::ServiceTargets,
    workloads::Workloads,
};

/// How many resources are worked on at once, which bounds the ConfigMaps in memory.
const AT_ONCE: usize = 16;

pub struct Cluster {
    pub settings: Settings,
    pub kube: kube::Client,
    pub registry: quorate_api::Client,
    /// Releases go out under a publisher's token, so that no resource has an admin's powers.
    pub publisher: quorate_api::Client,
    pub events: Events,
    pub resources: Mirror<Arc<ConfigRollout>>,
    /// The version of each ConfigMap. Only those that a resource names are ever read.
    pub config_maps: Mirror<Option<String>>,
    pub pods: Mirror<Arc<AdoptedPod>>,
    pub services: Mirror<ServiceTargets>,
    pub workloads: Workloads,
    pub routing: Routing,
    pub departures: Departures,
    pub turns: Semaphore,
    /// What wakes the task of each resource.
    alarms: Mutex<BTreeMap<Key, Arc<Notify>>>,
}

impl Cluster {
    pub fn new(
        settings: Settings,
        kube: kube::Client,
        registry: quorate_api::Client,
        publisher: quorate_api::Client,
    ) -> Self {
        Self {
            events: Events::new(kube.clone()),
            settings,
            kube,
            registry,
            publisher,
            resources: Mirror::default(),
            config_maps: Mirror::default(),
            pods: Mirror::default(),
            services: Mirror::default(),
            workloads: Workloads::default(),
            routing: Routing::default(),
            departures: Departures::default(),
            turns: Semaphore::new(AT_ONCE),
            alarms: Mutex::default(),
        }
    }

    /// Has the task of a resource look again.
    pub fn wake(&self, resource: &Key) {
        if let Some(alarm) = self.alarms.lock().get(resource) {
            alarm.notify_one();
        }
    }

    /// Waits until the mirrors are complete. Before that, a missing object means nothing.
    pub async fn listed(&self) {
        self.resources.listed().await;
        self.config_maps.listed().await;
        self.pods.listed().await;
        self.services.listed().await;
    }

    /// The adopted pods that follow a resource and have not ended.
    pub fn pods_of(&self, resource: &Key) -> Vec<(Key, Arc<AdoptedPod>)> {
        let follows = |pod: &Arc<AdoptedPod>| pod.resource == resource.name && !pod.has_ended;
        self.pods.select(&resource.namespace, follows)
    }

    /// Keeps the mirrors current, and a task running for each resource. It ends if one panics.
    pub async fn follow(self: &Arc<Self>) {
        let everything = watcher::Config::default;
        let (news, mut changed) = mpsc::unbounded_channel();
        let resources = self.resources.follow(
            Api::all(self.kube.clone()),
            everything(),
            |mut resource: ConfigRollout| {
                resource.metadata.managed_fields = None;
                Arc::new(resource)
            },
            |key, _| drop(news.send(key.clone())),
        );
        let config_maps = self.config_maps.follow(
            Api::all(self.kube.clone()),
            everything(),
            |map: PartialObjectMeta<ConfigMap>| map.metadata.resource_version,
            |key, _| self.wake_readers_of(key),
        );
        let pods = self.pods.follow(
            Api::all(self.kube.clone()),
            everything().labels(ADOPTED_LABEL),
            |pod: Pod| Arc::new(AdoptedPod::of(&pod)),
            |key, pod| {
                self.departures.note(pod, self.pods.get(key).is_none());
                let resource = key.sibling(&pod.resource);
                // The routes of a deleted resource go with its last pod.
                if self.resources.get(&resource).is_none() {
                    self.routing.review();
                }
                self.wake(&resource);
            },
        );
        let services = self.services.follow(
            Api::all(self.kube.clone()),
            everything(),
            ServiceTargets::of,
            |_, _| {},
        );
        let tasks = async {
            let mut tasks = tokio::task::JoinSet::new();
            self.listed().await;
            loop {
                tokio::select! {
                    Some(key) = changed.recv() => {
                        match self.alarms.lock().entry(key.clone()) {
                            Entry::Occupied(alarm) => alarm.get().notify_one(),
                            Entry::Vacant(place) => {
                                let alarm = place.insert(Arc::default()).clone();
                                tasks.spawn(self.clone().tend(key, alarm));
                            }
                        }
                    }
                    Some(ended) = tasks.join_next() => match ended {
                        // The resource was deleted, and made again under the same name.
                        Ok(key) if self.resources.get(&key).is_some() => drop(news.send(key)),
                        Ok(_) => {}
                        Err(_) => return,
                    },
                }
            }
        };
        let watches = async { tokio::join!(resources, config_maps, pods, services) };
        tokio::select! {
            _ = watches => {}
            () = tasks => {}
        }
    }

    async fn tend(self: Arc<Self>, key: Key, alarm: Arc<Notify>) -> Key {
        rollout::tend(&self, &key, &alarm).await;
        self.alarms.lock().remove(&key);
        self.routing.review();
        key
    }

    fn wake_readers_of(&self, config_map: &Key) {
        let reads = |resource: &Arc<ConfigRollout>| {
            let mut sources = resource.spec.config_maps.iter();
            sources.any(|source| source.name == config_map.name)
        };
        let readers = self.resources.select(&config_map.namespace, reads);
        readers.iter().for_each(|(key, _)| self.wake(key));
    }
}
