//! Active health checks.
//!
//! With a `health_path`, every instance is asked for it at the route's interval. Besides, an
//! instance is pinged while there is a doubt about it: a connection to it failed, a request to it
//! timed out, or its lease has lapsed. A connection alone would prove nothing, since the kernel
//! accepts those for a frozen process, and another program may have taken the address.
//!
//! A router is stranded when requests wait for a holder and its registry is lost. It then pings
//! every instance, and routes by what their fences say that they run.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use futures::StreamExt;
use quorate_policies::{
    requests::{Current, REGISTRY_LOST_AFTER},
    values::ConfigName,
};
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::{
    Core,
    relay::{ClientTls, Responder, is_out_of_descriptors, ping, probe},
    settings::RouteSettings,
    table::{ConfigTable, Entry, Instance},
};

/// How often the table is searched for instances whose check is due.
const ROUND: Duration = Duration::from_millis(200);
/// The pause after a failed check.
const RECHECK: Duration = Duration::from_millis(500);
const MOST_AT_ONCE: usize = 256;

/// Checks wait in two queues, so that a thousand dead names, each of which takes a timeout to fail,
/// cannot delay the check of an instance that has requests.
#[derive(Clone, Copy, PartialEq)]
enum Queue {
    Routable,
    PresumedDead,
}

struct Check {
    config: ConfigName,
    instance: Arc<Instance>,
    needs_ping: bool,
    has_lapsed: bool,
    is_stranded: bool,
    path: Option<String>,
    timeout: Duration,
    interval: Duration,
    tls: ClientTls,
}

impl Check {
    async fn run(self, core: &Core) {
        let instance = &self.instance;
        let mut pause = RECHECK.min(self.interval);
        match self.ask().await {
            Ok(current) => {
                instance.mark_up();
                if !self.is_stranded {
                    pause = self.interval;
                } else if let Some(current) = current {
                    core.amend_table(&self.config, instance, current);
                }
            }
            // The router's own shortage says nothing about the instance.
            Err(error) if is_out_of_descriptors(&error) => return instance.checked.set_for(pause),
            Err(fault) => {
                instance.mark_down(format_args!("failed a check: {fault}"));
                if self.has_lapsed {
                    instance.back_off();
                }
            }
        }
        instance.checked.set_for(pause);
        if self.has_lapsed
            && let Some(config_table) = core.table.lock().configs.get_mut(&self.config)
        {
            config_table.apply_check(instance);
        }
    }

    /// An error says why the instance fails the check.
    async fn ask(&self) -> io::Result<Option<Current>> {
        let mut current = None;
        let upstream = &self.instance.upstream;
        let too_slow = |_| io::Error::other("no answer in time");
        if self.needs_ping {
            let ping = ping(upstream, &self.tls, upstream.address().http2);
            match timeout(self.timeout, ping).await.map_err(too_slow)?? {
                Responder::OtherInstance => {
                    return Err(io::Error::other(Responder::OTHER_INSTANCE));
                }
                // An instance that keeps its lease may have a login check in front of its fence.
                Responder::NoFence if self.has_lapsed => {
                    return Err(io::Error::other(
                        "a program without a fence has its address",
                    ));
                }
                Responder::Fence(named) => current = named,
                Responder::NoFence => {}
            }
        }
        if let Some(path) = &self.path {
            let probe = probe(upstream.address(), &self.tls, Some(path), &[]);
            let status = timeout(self.timeout, probe).await.map_err(too_slow)??;
            if let Some(status) = status.filter(|status| status.as_u16() >= 400) {
                return Err(io::Error::other(format!("status {status}")));
            }
        }
        Ok(current)
    }
}

impl Core {
    fn amend_table(&self, config: &ConfigName, instance: &Instance, current: Current) {
        if self.table.lock().amend(config, &instance.name, current) {
            let (name, generation) = (&instance.name, current.generation);
            tracing::warn!("without a registry, {name} is believed to run generation {generation}");
            // A delta would not fit the amended table, so this asks for a snapshot.
            self.table_amended.notify_one();
        }
    }

    /// Runs for ever, with at most `descriptors` connections open at once.
    pub(crate) async fn check_health(self: Arc<Self>, descriptors: usize) {
        let at_once = (descriptors / 2).clamp(1, MOST_AT_ONCE);
        tokio::join!(
            self.work_through(Queue::Routable, at_once),
            self.work_through(Queue::PresumedDead, at_once),
        );
    }

    async fn work_through(&self, queue: Queue, at_once: usize) {
        let mut rounds = interval(ROUND);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        futures::stream::poll_fn(|cx| rounds.poll_tick(cx).map(Some))
            .flat_map(|_| futures::stream::iter(self.due_checks(queue)))
            .for_each_concurrent(at_once, |check| check.run(self))
            .await;
    }

    fn due_checks(&self, queue: Queue) -> Vec<Check> {
        let rules = self.proxy.rules.load();
        let mut routes = HashMap::<_, Vec<&RouteSettings>>::new();
        for route in &rules.settings.routes {
            routes.entry(route.config.as_ref()).or_default().push(route);
        }
        let mut due = Vec::new();
        let silence = self.confirmed.lock().elapsed().unwrap_or_default();
        for (config, config_table) in &self.table.lock().configs {
            let Some(routes) = routes.get(&Some(config)) else {
                continue;
            };
            let with_path = routes.iter().filter(|one| one.health_path.is_some());
            let with_path: Vec<_> = with_path.copied().collect();
            let is_stranded = silence >= REGISTRY_LOST_AFTER.duration()
                && config_table.config.meter.waiting.get() > 0;
            for entry in candidates(config_table, queue, is_stranded || !with_path.is_empty()) {
                let (endpoint, instance) = (&entry.endpoint, &entry.instance);
                // An instance that holds nothing is switching, and its fence would refuse the path.
                let route = with_path.iter().find(|route| {
                    let (zone, role) = (&endpoint.zone, &endpoint.role);
                    !endpoint.holds.is_empty() && route.select.matches(zone, role, &endpoint.labels)
                });
                let needs_ping = endpoint.lapsed || instance.stays_under_watch() || is_stranded;
                if (route.is_some() || needs_ping) && !instance.checked.is_set() {
                    let settings = route.unwrap_or(&routes[0]);
                    let timeout = settings.connect_timeout.duration();
                    instance.checked.set_for(timeout * 2 + RECHECK);
                    due.push(Check {
                        config: config.clone(),
                        instance: instance.clone(),
                        needs_ping,
                        has_lapsed: endpoint.lapsed,
                        is_stranded,
                        path: route.and_then(|route| route.health_path.clone()),
                        timeout,
                        interval: settings.health_interval.duration(),
                        tls: rules.client_tls.clone(),
                    });
                }
            }
        }
        due
    }
}

/// The instances of one config that `queue` has to look at in this round.
fn candidates(
    config_table: &ConfigTable,
    queue: Queue,
    checks_all: bool,
) -> impl Iterator<Item = &Entry> {
    let looks_at_all = queue == Queue::Routable && (config_table.suspects.take() || checks_all);
    // While requests wait for a holder, any instance that has come back is worth finding at once.
    let is_urgent = config_table.config.meter.waiting.get() > 0;
    let entries: Box<dyn Iterator<Item = &Entry>> = match looks_at_all {
        true => Box::new(config_table.entries()),
        false => Box::new(config_table.lapsed()),
    };
    entries.filter(move |entry| match queue {
        Queue::Routable => !entry.is_presumed_dead,
        Queue::PresumedDead => {
            entry.is_presumed_dead && (is_urgent || !entry.instance.is_backing_off())
        }
    })
}
