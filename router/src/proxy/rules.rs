//! The settings in the form that requests use. A reload replaces them whole.

use std::{collections::HashSet, sync::Arc};

use http::HeaderValue;

use super::caching;
use crate::{
    Settings,
    relay::{ClientTls, Timeouts},
    routes::Routes,
    settings::{RouteSettings, Source},
    table::{Selection, SelectionKey, Table},
};

pub struct Rules {
    pub settings: Settings,
    pub routes: Routes<Route>,
    pub client_tls: ClientTls,
}

pub struct Route {
    pub settings: RouteSettings,
    pub selection: Arc<Selection>,
    pub timeouts: Timeouts,
    pub sources: Arc<Sources>,
}

/// What a route reads from each request. Most routes read the same, and share one copy that stays
/// in the processor's cache however many they are.
#[derive(PartialEq, Eq, Hash)]
pub struct Sources {
    pub key: Vec<Source>,
    /// The pin cookie comes last.
    pub require: Vec<Source>,
    /// The request fields that a response depends on, always and while traffic is split.
    pub vary: [Option<HeaderValue>; 2],
}

impl Rules {
    /// Opens in `table` the selections that the routes need.
    pub fn new(settings: Settings, client_tls: ClientTls, table: &mut Table) -> Self {
        let mut known = HashSet::new();
        let routes = settings.routes.iter().filter_map(|route| {
            let key = SelectionKey {
                select: route.select.clone(),
                prefer_zone: settings.prefer_zone.clone(),
            };
            let selection = table.selection(route.config.as_ref()?, key);
            let own = Arc::new(Sources::of(route));
            let sources = known.get(&own).unwrap_or(&own).clone();
            known.insert(own);
            Some((route.place(), Route::new(route.clone(), selection, sources)))
        });
        Self {
            routes: routes.collect(),
            settings,
            client_tls,
        }
    }

    /// Decides which traces to record, if spans are exported at all.
    pub fn trace_sample(&self) -> Option<crate::trace::Sampler> {
        crate::trace::Sampler::of(&self.settings)
    }
}

impl Route {
    fn new(settings: RouteSettings, selection: Arc<Selection>, sources: Arc<Sources>) -> Self {
        Self {
            timeouts: Timeouts {
                connect: settings.connect_timeout,
                response: settings.response_timeout,
                stream: settings.stream_timeout,
            },
            settings,
            selection,
            sources,
        }
    }
}

impl Sources {
    fn of(settings: &RouteSettings) -> Self {
        let pin = settings.pin_cookie.clone().map(Source::Cookie);
        let pin = pin.filter(|pin| !settings.require.contains(pin));
        let require: Vec<_> = settings.require.iter().cloned().chain(pin).collect();
        Self {
            vary: [
                caching::vary(&require),
                caching::vary(require.iter().chain(&settings.key)),
            ],
            key: settings.key.clone(),
            require,
        }
    }
}
