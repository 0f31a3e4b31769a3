//! A response that a handler returns as a future, for the connection to await. The layers between
//! the two return at once, so a call that waits for seconds does not keep their memory.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

pub type PendingResponse = BoxFuture<'static, Response>;

/// Use it for a call that a whole fleet makes at once. The handler must have read the whole request,
/// and the response must know its length. It travels as an extension of a placeholder response, and
/// has a lock only because an extension must be `Clone` and `Sync`.
#[derive(Clone)]
pub struct Deferred(Arc<Mutex<Option<PendingResponse>>>);

impl Deferred {
    pub fn new(answer: impl Future<Output = impl IntoResponse + 'static> + Send + 'static) -> Self {
        let answer = answer.map(IntoResponse::into_response).boxed();
        Self(Arc::new(Mutex::new(Some(answer))))
    }

    /// If `response` is a placeholder, takes the future of the real response out of it.
    pub fn take(response: &mut Response) -> Option<PendingResponse> {
        response.extensions_mut().remove::<Self>()?.0.lock().take()
    }
}

impl IntoResponse for Deferred {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}
