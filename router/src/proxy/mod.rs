//! The router's handler: finds the route, then tries instances until one answers under its stamp.

mod answer;
mod attempts;
mod caching;
mod exchange;
mod needs;
mod observing;
mod origin;
mod placement;
mod rules;
mod second_opinion;

use std::sync::Arc;

use arc_swap::ArcSwap;
use http::{HeaderValue, StatusCode};
pub use placement::refusal_for;
use quorate_api::headers::REQUEST_ID;
pub use rules::{Route, Rules};

use self::{attempts::RoutedRequest, needs::Needs, origin::Origin};
use crate::{
    hops::answer_as_last_hop,
    metrics::Metrics,
    relay::{Call, Edit, Handler, Peer, Refusal},
    trace::{Record, RequestRecorder},
};

pub struct Proxy {
    pub rules: ArcSwap<Rules>,
    pub metrics: Arc<Metrics>,
    pub recorder: RequestRecorder,
}

pub fn no_route() -> Refusal {
    let detail = "no route matches this host and path; add one to the router's settings";
    Refusal::new(StatusCode::NOT_FOUND, "no_route", detail)
}

impl Handler for Proxy {
    async fn handle(&self, call: &mut Call) {
        let rules = self.rules.load_full();
        let request = call.request();
        let origin = Origin::of(call, &rules.settings);
        let host = call.host().map_or(&[][..], HeaderValue::as_bytes);
        let route = rules.routes.find(host, request.uri.path());
        let record = Record::new(&origin.request_id, origin.client);
        let mut record = self.recorder.open(call.peer().thread, record);
        record.describe(request, host, rules.trace_sample());
        record.config = route.map(|route| route.selection.config.name.clone());
        if origin.hop.is_last {
            return Box::pin(answer_as_last_hop(call, &origin.request_id, &mut record)).await;
        }
        let found = route.ok_or_else(no_route).and_then(|route| {
            let needs = Needs::of(route, request).map_err(|error| {
                Refusal::new(
                    StatusCode::BAD_REQUEST,
                    "malformed_requirement",
                    error.to_string(),
                )
            })?;
            Ok((route, needs))
        });
        let (refusal, cookies) = match found {
            Ok((route, needs)) => {
                let mut request =
                    RoutedRequest::new(call, &rules, route, &origin, needs, &mut record);
                let refusal = request.run().await.err();
                (refusal, request.needs.cookies(route, None, origin.secure))
            }
            Err(refusal) => (Some(refusal), Vec::new()),
        };
        if let Some(refusal) = refusal {
            self.metrics.refused(record.config.as_ref(), refusal.code);
            record.conclude(refusal.status, Some(refusal.code));
            let cookies = cookies
                .iter()
                .map(|one| Edit::append(http::header::SET_COOKIE, one));
            let edits: Vec<_> = cookies
                .chain([Edit::set(REQUEST_ID, &origin.request_id)])
                .collect();
            Box::pin(call.refuse(&refusal, &edits)).await;
        }
        record.body_bytes = call.body_bytes();
    }

    fn turned_away(&self, peer: &Peer, request_id: &HeaderValue, refusal: &Refusal) {
        self.metrics.refused(None, refusal.code);
        let record = Record::new(request_id, peer.address.ip());
        let mut record = self.recorder.open(peer.thread, record);
        record.conclude(refusal.status, Some(refusal.code));
    }
}
