//! Answers an API call, passes it on or refuses it, as the node's present duty demands.

use std::sync::{Arc, OnceLock};

use axum::{
    Json,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use futures::FutureExt;
use quorate_api::{Code, Problem};
use tower::ServiceExt;

use super::{
    follower,
    state::{Duty, NodeState, no_leader},
};
use crate::{
    http::{self, Deferred, Refused, unless_cancelled},
    leadership::Leadership,
};

pub fn routes(node: Arc<NodeState>) -> axum::Router {
    static DOCUMENT: OnceLock<utoipa::openapi::OpenApi> = OnceLock::new();
    axum::Router::new()
        .route(
            "/openapi.json",
            get(async || Json(DOCUMENT.get_or_init(|| http::api().1))),
        )
        .fallback(any(dispatch))
        .with_state(node)
}

async fn dispatch(State(node): State<Arc<NodeState>>, request: Request) -> Response {
    if !request.uri().path().starts_with("/v1/") {
        return http::no_such_call(request.uri().clone())
            .await
            .into_response();
    }
    match &*node.duty.load_full() {
        Duty::Leading(leadership) => answer(node, leadership.clone(), request).await,
        Duty::Following { leader, ended } => {
            let call = Box::pin(async {
                follower::pass_on(&node, leader, request)
                    .await
                    .into_response()
            });
            unless_cancelled(ended.clone(), leader_changed, call).await
        }
        Duty::Waiting(reason) => Refused(no_leader(reason)).into_response(),
    }
}

async fn answer(
    node: Arc<NodeState>,
    leadership: Arc<Leadership>,
    mut request: Request,
) -> Response {
    let ended = leadership.ended.clone();
    request.extensions_mut().insert(leadership);
    let call = node.api.clone().oneshot(request).map(|Ok(answer)| answer);
    let mut response = unless_cancelled(ended, leader_changed, call).await;
    match Deferred::take(&mut response) {
        Some(answer) => {
            Deferred::new(answer.map(move |answer| unless_deposed(&node, answer))).into_response()
        }
        None => unless_deposed(&node, response),
    }
}

/// Withholds the response if the lease has run out. A process that was paused can have a response
/// ready before it notices that another node leads.
fn unless_deposed(node: &NodeState, response: Response) -> Response {
    if node.lease_has_ended() {
        return Refused(leader_changed()).into_response();
    }
    response
}

fn leader_changed() -> Problem {
    let detail = "the leader stepped down during the call: repeat it, with the same operation id";
    Problem::new(Code::NoLeader, detail)
}
