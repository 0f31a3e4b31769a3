//! Ends a call under way when its token is revoked or its leader steps down.

use axum::{
    body::{Body, HttpBody},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use quorate_api::Problem;
use tokio_util::sync::CancellationToken;

use super::{deferred::Deferred, extract::Refused};

/// Runs `call` until `cancel` fires. From then on it answers with `problem` if there is no response
/// yet, or breaks off the response's body if that is being streamed.
pub async fn unless_cancelled(
    cancel: CancellationToken,
    problem: fn() -> Problem,
    call: impl Future<Output = Response>,
) -> Response {
    let mut response = cancel.run_until_cancelled(call).await;
    let Some(answer) = response.as_mut().and_then(Deferred::take) else {
        return conclude(cancel, problem, response);
    };
    Deferred::new(async move {
        let response = cancel.run_until_cancelled(answer).await;
        conclude(cancel, problem, response)
    })
    .into_response()
}

fn conclude(
    cancel: CancellationToken,
    problem: fn() -> Problem,
    response: Option<Response>,
) -> Response {
    let Some(response) = response else {
        return Refused(problem()).into_response();
    };
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    response.map(|body| {
        let chunks = body
            .into_data_stream()
            .take_until(cancel.clone().cancelled_owned());
        // The stream must end in an error, or the client would take a part for the whole body.
        let broken = stream::once(async move {
            cancel
                .is_cancelled()
                .then(|| Err(axum::Error::new(problem())))
        });
        Body::from_stream(chunks.chain(broken.filter_map(std::future::ready)))
    })
}
