//! Active health checks.
//!
//! With a `health_path`, every instance is asked for it at the route's interval. Without one only
//! suspects are checked: those that failed a connection, let a request time out or lost their lease.
//! The kernel accepts connections for a frozen process, so a suspect must answer a request, whose
//! stamp makes its fence refuse it before any application code runs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::StreamExt;
use http::HeaderValue;
use quorate_api::headers::GENERATION;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::{
    Core,
    proxy::Rules,
    relay::{ClientTls, Edit, probe},
    settings::RouteSettings,
    table::Instance,
};

const ROUND: Duration = Duration::from_millis(200);
const SUSPECT_INTERVAL: Duration = Duration::from_millis(500);
const PING_PATH: &str = "/.quorate/ping";
const AT_ONCE: usize = 256;

struct Check {
    instance: Arc<Instance>,
    path: Option<String>,
    timeout: Duration,
    interval: Duration,
    tls: ClientTls,
}

impl Check {
    async fn run(self) {
        let address = self.instance.upstream.address();
        let never_held = HeaderValue::from(0);
        let stamp = [Edit::append(
            GENERATION,
            self.path.is_none().then_some(&never_held),
        )];
        let path = self.path.as_deref().unwrap_or(PING_PATH);
        let probe = probe(address, &self.tls, Some(path), &stamp);
        let fault = match timeout(self.timeout, probe).await {
            Ok(Ok(Some(status))) if self.path.is_some() && status.as_u16() >= 400 => {
                Some(format!("status {status}"))
            }
            Ok(Ok(_)) => None,
            Ok(Err(error)) => Some(error.to_string()),
            Err(_) => Some("no answer in time".to_owned()),
        };
        let next = if fault.is_some() {
            SUSPECT_INTERVAL.min(self.interval)
        } else {
            self.interval
        };
        match fault {
            Some(fault) => self
                .instance
                .mark_down(format_args!("failed a check: {fault}")),
            None => self.instance.mark_up(),
        }
        self.instance.checked.set_for(next);
    }
}

impl Core {
    pub(crate) async fn check_health(self: Arc<Self>) {
        let mut rounds = interval(ROUND);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        futures::stream::poll_fn(|cx| rounds.poll_tick(cx).map(Some))
            .flat_map(|_| futures::stream::iter(self.due_checks(&self.proxy.rules.load())))
            .for_each_concurrent(AT_ONCE, Check::run)
            .await;
    }

    fn due_checks(&self, rules: &Rules) -> Vec<Check> {
        let mut routes = HashMap::<_, Vec<&RouteSettings>>::new();
        for route in &rules.settings.routes {
            routes.entry(route.config.as_ref()).or_default().push(route);
        }
        let mut due = Vec::new();
        for (config, config_table) in &self.table.lock().configs {
            let Some(routes) = routes.get(&Some(config)) else {
                continue;
            };
            let with_path: Vec<_> = routes
                .iter()
                .filter(|one| one.health_path.is_some())
                .collect();
            if !config_table.suspects.take() && !config_table.has_lapsed() && with_path.is_empty() {
                continue;
            }
            for entry in config_table.entries() {
                let (endpoint, instance) = (&entry.endpoint, &entry.instance);
                let route = with_path.iter().find(|route| {
                    route
                        .select
                        .matches(&endpoint.zone, &endpoint.role, &endpoint.labels)
                });
                // One that holds nothing is switching, and its fence would only refuse.
                let route = route.filter(|_| !endpoint.holds.is_empty());
                let suspect = instance.stays_under_watch() || endpoint.lapsed;
                if (route.is_some() || suspect) && !instance.checked.is_set() {
                    let settings = route.map_or(routes[0], |route| **route);
                    let timeout = settings.connect_timeout.duration();
                    instance.checked.set_for(timeout + SUSPECT_INTERVAL);
                    due.push(Check {
                        instance: instance.clone(),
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
